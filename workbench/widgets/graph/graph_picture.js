// The graph's drawing as SVG. widgets/graph.py describes it.

import { svg } from "../shared/dom.js";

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

function drawFrame({ place: [x, y, width, height] }) {
  return svg("rect", { x, y, width, height, rx: 8 });
}

function drawHeading({ key, name, heading: [title, aside], place: [x, y, width] }, spacing) {
  const label = svg("text", { x: spacing.padding + spacing.mark, y: spacing.heading / 2 }, title);
  label.append(svg("tspan", { class: "wb-aside", dx: 12 }, aside));
  return svg(
    "g",
    { class: "wb-heading", transform: `translate(${x} ${y})`, "data-frame": key },
    svg("title", {}, `Fold ${name}`),
    svg("rect", { width, height: spacing.heading, rx: 8 }),
    drawMark("−", spacing),
    label,
  );
}

function drawBox({ kind, name, lines, parameters, place, radius, unsupported }, index, spacing) {
  const { padding, heading, row, mark } = spacing;
  const [x, y, width, height] = place;
  const folded = kind === "scope" || kind === "body";
  const drawLine = ([main, aside], line) => {
    const [top, parameter] = [heading / 2 + line * row, parameters[line - 1]];
    const texts = [svg("text", { x: padding + (folded && !line ? mark : 0), y: top }, main)];
    if (unsupported && line === lines.length - 1) texts[0].classList.add("wb-alarming");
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
    {
      class: `wb-box wb-box-${kind}${unsupported ? " wb-unsupported" : ""}`,
      transform: `translate(${x} ${y})`,
      "data-box": index,
    },
    svg("title", {}, name),
    ...(folded ? [svg("path", { d: `M6,${height} v3 h${width - 12} v-3` })] : []),
    svg("rect", { width, height, rx: radius }),
    ...lines.flatMap(drawLine),
    ...(folded ? [drawMark("+", spacing)] : []),
  );
}

/**
 * Elements are made when `extend` first comes near them, so a tall graph shows as soon as a short
 * one. `elements` has those of the boxes so far, by index.
 */
export function graphPicture({ boxes, frames, arrows, spacing }) {
  const layers = ["groups", "arrows", "headings", "boxes"].map((name) =>
    svg("g", { class: `wb-${name}` }),
  );
  layers[0].append(...frames.map(drawFrame));
  layers[2].append(...frames.map((frame) => drawHeading(frame, spacing)));
  const [elements, drawnArrows] = [[], new Set()];

  /** Says whether any box was added. */
  function extend(top, bottom) {
    for (const arrow of arrows) {
      if (drawnArrows.has(arrow) || arrow.curve[0][1] > bottom || arrow.head[0][1] < top) continue;
      drawnArrows.add(arrow);
      layers[1].append(...drawArrow(arrow));
    }
    const before = layers[3].childElementCount;
    boxes.forEach((box, index) => {
      if (elements[index] || box.place[1] > bottom || box.place[1] + box.place[3] < top) return;
      elements[index] = layers[3].appendChild(drawBox(box, index, spacing));
    });
    return layers[3].childElementCount > before;
  }

  // Only what has changed is touched, so that a new frame of colours repaints little.
  const [shown, figures] = [[], []];
  function colour(legend) {
    elements.forEach((element, index) => {
      const [level, text] = legend ? [legend.levels[index], legend.texts[index]] : [0, ""];
      if ((shown[index] ?? "0 ") === `${level} ${text}`) return;
      shown[index] = `${level} ${text}`;
      element.style.setProperty("--level", typeof level === "number" ? level : 0);
      element.classList.toggle("wb-not-finite", typeof level !== "number");
      const width = boxes[index].place[2]; // the figure keeps clear of an arrow in the middle
      figures[index] ??= element.appendChild(
        svg("text", { class: "wb-figure", x: Math.max(width - 4, width / 2 + 50), y: -2 }),
      );
      figures[index].textContent = text;
    });
  }
  return { layers, elements, extend, colour };
}
