import { button, html, svg } from "./dom.js";
import { panel } from "./panel.js";

const BORDER = 8;
const SMALLEST_LEGIBLE = 0.7;

function drawArrow({ curve: [start, ...rest], tip, label, shape }) {
  const [x, y] = rest.at(-1);
  const [across, down] = [(tip[1] - y) / 2, (x - tip[0]) / 2];
  return svg(
    "g",
    { class: "wb-arrow" },
    svg("path", { d: `M${start} C${rest.join(" ")}` }),
    svg("polygon", { points: `${tip} ${x + across},${y + down} ${x - across},${y - down}` }),
    svg("text", { x: label[0], y: label[1] }, shape),
  );
}

function drawBox({ kind, name, heading, rows, parameters, size, centre }, spacing) {
  const [width, height] = size;
  const line = ([main, aside], y) => [
    svg("text", { x: spacing.padding, y }, main),
    svg("text", { x: width - spacing.padding, y, class: "wb-aside" }, aside),
  ];
  const drawRow = (row, index) => {
    const y = spacing.heading + index * spacing.row - 3;
    return svg(
      "g",
      { class: "wb-tensor", "data-parameter": parameters[index] },
      svg("title", {}, parameters[index]),
      svg("rect", { x: 3, y, width: width - 6, height: spacing.row, rx: 3 }),
      ...line(row, y + spacing.row / 2),
    );
  };
  return svg(
    "g",
    {
      class: `wb-box wb-box-${kind}`,
      transform: `translate(${centre[0] - width / 2} ${centre[1] - height / 2})`,
      ...(parameters.length && { "data-parameter": parameters[0] }),
    },
    svg("title", {}, name),
    svg("rect", { width, height, rx: kind === "node" ? 5 : height / 2 }),
    ...line(heading, spacing.heading / 2),
    ...rows.map(drawRow),
  );
}

export default panel("graph", "Graph", ({ model, send, signal }) => {
  const { size, boxes, arrows, spacing } = model.get("drawing");
  if (!size) return { body: [], update() {} }; // the notice says why
  const [width, height] = size.map((length) => length + 2 * BORDER);
  const picture = svg("svg", {
    viewBox: `${-BORDER} ${-BORDER} ${width} ${height}`,
    onclick: ({ target }) => {
      const name = target.closest("[data-parameter]")?.dataset.parameter;
      if (name !== undefined) send("select", { name });
    },
  });
  for (const arrow of arrows) picture.append(drawArrow(arrow));
  for (const box of boxes) picture.append(drawBox(box, spacing));
  const tensors = [...picture.querySelectorAll(".wb-tensor")];
  const view = html("div", { class: "wb-view", tabindex: 0, "aria-label": "The nodes" }, picture);

  let scale = 1;
  const fitting = () => Math.min(view.clientWidth / width, view.clientHeight / height, 1);
  function zoomTo(wanted) {
    const [x, y] = [view.clientWidth / 2, view.clientHeight / 2];
    const before = picture.getBoundingClientRect();
    const frame = view.getBoundingClientRect();
    const ratio = Math.max(Math.min(wanted, 2), fitting()) / scale;
    scale *= ratio;
    picture.style.width = `${Math.floor(width * scale)}px`;
    picture.style.height = `${Math.floor(height * scale)}px`;
    view.scrollTo((frame.x + x - before.x) * ratio - x, (frame.y + y - before.y) * ratio - y);
  }
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // which a pinch on a touchpad also sets
    event.preventDefault();
    zoomTo(scale * Math.exp(-event.deltaY / 300));
  });

  // The view has no size until it is on the page.
  const appearance = new ResizeObserver(() => {
    if (!view.clientWidth) return;
    appearance.disconnect();
    zoomTo(fitting() < SMALLEST_LEGIBLE ? 1 : fitting());
    view.scrollTo((boxes[0].centre[0] + BORDER) * scale - view.clientWidth / 2, 0);
  });
  appearance.observe(view);
  signal.addEventListener("abort", () => appearance.disconnect());

  function reveal(element) {
    const [box, frame] = [element, view].map((each) => each.getBoundingClientRect());
    const [x, y] = [box.x + box.width / 2 - frame.x, box.y + box.height / 2 - frame.y];
    if (x < 0 || x > frame.width || y < 0 || y > frame.height) {
      view.scrollBy(x - frame.width / 2, y - frame.height / 2);
    }
  }

  function update({ selected }) {
    const chosen = tensors.filter((row) => row.dataset.parameter === selected);
    for (const row of tensors) row.classList.toggle("wb-selected", chosen.includes(row));
    if (chosen.length === 1) reveal(chosen[0]);
  }

  const tools = html(
    "div",
    { class: "wb-joined" },
    button("−", () => zoomTo(scale / 1.4), { "aria-label": "Zoom out" }),
    button("+", () => zoomTo(scale * 1.4), { "aria-label": "Zoom in" }),
    button("Fit", () => zoomTo(fitting())),
  );
  return { tools: [tools], body: [html("div", { class: "wb-frame" }, view)], update };
});
