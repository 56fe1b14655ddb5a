// The graph's drawing as SVG. widgets/graph.py describes it.

import { svg } from "./dom.js";

function drawArrow({ curve: [start, ...rest], head, text, at }) {
  return [
    svg("path", { d: `M${start} C${rest.join(" ")}` }),
    svg("polygon", { points: head.join(" ") }),
    ...(text ? [svg("text", { x: at[0], y: at[1] }, text)] : []),
  ];
}

/** The sign before the heading of a group, with room around it for the pointer. */
function drawMark(sign, { padding, heading, mark }) {
  return svg(
    "g",
    { class: "wb-mark" },
    svg("rect", { width: padding + mark, height: heading }),
    svg("text", { x: padding, y: heading / 2 }, sign),
  );
}

function drawFrame({ key, name, heading: [title, aside], place: [x, y, width, height] }, spacing) {
  const label = svg("text", { x: spacing.padding + spacing.mark, y: spacing.heading / 2 }, title);
  label.append(svg("tspan", { class: "wb-aside", dx: 12 }, aside));
  return svg(
    "g",
    { class: "wb-group", transform: `translate(${x} ${y})` },
    svg("rect", { width, height, rx: 8 }),
    svg(
      "g",
      { class: "wb-heading", "data-frame": key },
      svg("title", {}, `Fold ${name}`),
      svg("rect", { width, height: spacing.heading }),
      drawMark("−", spacing),
      label,
    ),
  );
}

function drawBox({ kind, name, lines, parameters, place, radius }, index, spacing) {
  const { padding, heading, row, mark } = spacing;
  const [x, y, width, height] = place;
  const folded = kind === "scope" || kind === "body";
  const drawLine = ([main, aside], line) => {
    const [top, parameter] = [heading / 2 + line * row, parameters[line - 1]];
    const texts = [svg("text", { x: padding + (folded && !line ? mark : 0), y: top }, main)];
    if (aside) texts.push(svg("text", { x: width - padding, y: top, class: "wb-aside" }, aside));
    if (parameter === undefined) return texts;
    return svg(
      "g",
      { class: "wb-tensor", "data-parameter": parameter },
      svg("title", {}, parameter),
      svg("rect", { x: 3, y: top - row / 2, width: width - 6, height: row, rx: 3 }),
      ...texts,
    );
  };
  return svg(
    "g",
    { class: `wb-box wb-box-${kind}`, transform: `translate(${x} ${y})`, "data-box": index },
    svg("title", {}, name),
    ...(folded ? [svg("path", { d: `M6,${height} v3 h${width - 12} v-3` })] : []),
    svg("rect", { width, height, rx: radius }),
    ...lines.flatMap(drawLine),
    ...(folded ? [drawMark("+", spacing)] : []),
  );
}

/** Returns the layers, the element of each box, and a function that colours the boxes. */
export function graphPicture({ boxes, frames, arrows, spacing }) {
  const layer = (name, items, draw) => {
    const group = svg("g", { class: name });
    items.forEach((item, index) => group.append(...[draw(item, index)].flat()));
    return group;
  };
  const layers = [
    layer("wb-groups", frames, (frame) => drawFrame(frame, spacing)),
    layer("wb-arrows", arrows, drawArrow),
    layer("wb-boxes", boxes, (box, index) => drawBox(box, index, spacing)),
  ];
  const elements = [...layers[2].children];

  // Only what has changed is touched, so that a new frame of colours repaints little.
  const [shown, figures] = [[], []];
  function colour(legend) {
    elements.forEach((element, index) => {
      const [level, text] = legend ? [legend.levels[index], legend.texts[index]] : [0, ""];
      if ((shown[index] ?? "0 ") === `${level} ${text}`) return;
      shown[index] = `${level} ${text}`;
      element.style.setProperty("--level", typeof level === "number" ? level : 0);
      element.classList.toggle("wb-not-finite", typeof level !== "number");
      figures[index] ??= element.appendChild(
        svg("text", { class: "wb-figure", x: boxes[index].place[2] / 2 - 7, y: -8 }),
      );
      figures[index].textContent = text;
    });
  }
  return { layers, elements, colour };
}
