// Moving about in the graph: by pointer and by keys, and keeping one's place when it folds.

import { html } from "../shared/dom.js";
import { graphPicture } from "./graph_picture.js";
import { viewport } from "./viewport.js";

const [SMALLEST_LEGIBLE, ZOOM_STEP] = [0.7, 1.4];
const KEYS = "Arrow keys move, Enter unfolds, Backspace folds, plus and minus zoom, and 0 fits.";

const topOf = ({ place: [x, y, width] }) => [x + width / 2, y];

export function graphView(send, signal) {
  const described = { role: "application", "aria-label": "Nodes", "aria-description": KEYS };
  const port = viewport(described, extend);
  const status = html("span", { class: "wb-unseen", "aria-live": "polite" });
  let drawing = { boxes: [], frames: [], arrows: [] };
  let picture, content, toggled, cursor; // the last two are keys
  let [placed, reveals] = [false, 0];

  const indexOf = (key) => drawing.boxes.findIndex((box) => box.key === key && box.kind !== "stub");
  const find = (key) => drawing.boxes[indexOf(key)] ?? drawing.frames.find((f) => f.key === key);
  const zoom = (steps) => port.zoomTo(port.scale() * ZOOM_STEP ** steps);
  const fit = () => port.zoomTo(port.fitting());

  function mark() {
    picture.colour(content.legend);
    const matches = new Set(content.matches);
    picture.elements.forEach(({ classList }, index) => {
      const { key, kind } = drawing.boxes[index];
      const real = kind !== "stub";
      classList.toggle("wb-selected", real && key === content.selected);
      classList.toggle("wb-cursor", real && key === cursor);
      classList.toggle("wb-match", real && matches.has(key));
    });
    port.view.querySelector(".wb-chosen")?.classList.remove("wb-chosen");
    const rows = picture.elements[indexOf(content.selected)]?.querySelectorAll(".wb-tensor") ?? [];
    [...rows]
      .find((row) => row.dataset.parameter === content.parameter)
      ?.classList.add("wb-chosen");
  }

  function extend() {
    if (placed && picture.extend(...port.surroundings())) mark();
  }

  function moveTo(index, parameter = null) {
    const box = drawing.boxes[index];
    if (!box) return;
    if (box.kind === "stub") return moveTo(indexOf(box.key));
    cursor = box.key;
    status.textContent = `${box.lines[0][0]} ${box.name}`;
    if (!port.inSight(box.place)) port.centre(box.place);
    if (box.kind !== "scope") send("select", { key: box.key, parameter });
    mark();
  }

  function toggle(key) {
    cursor = toggled = key;
    send("toggle", { key });
  }

  /** Along an arrow, or sideways, to the nearest box. */
  function neighbour(index, key) {
    const [x, y] = topOf(drawing.boxes[index]);
    const [from, to] = key === "ArrowDown" ? [0, 1] : [1, 0];
    const side = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const distance = (other) => {
      const [across, down] = topOf(drawing.boxes[other]);
      return Math.abs(across - x) + 3 * Math.abs(down - y);
    };
    const beside = (i) => (topOf(drawing.boxes[i])[0] - x) * side > 20 && distance(i) < 1500;
    const candidates = side
      ? [...drawing.boxes.keys()].filter((i) => drawing.boxes[i].kind !== "stub" && beside(i))
      : drawing.arrows.filter(({ ends }) => ends[from] === index).map(({ ends }) => ends[to]);
    return candidates.sort((a, b) => distance(a) - distance(b))[0];
  }

  port.view.addEventListener("click", ({ target }) => {
    const [frame, box] = [target.closest("[data-frame]"), target.closest("[data-box]")];
    if (frame) return toggle(Number(frame.dataset.frame));
    if (!box) return;
    const { kind, key } = drawing.boxes[box.dataset.box];
    if (kind === "scope" || target.closest(".wb-mark")) return toggle(key);
    moveTo(Number(box.dataset.box), target.closest(".wb-tensor")?.dataset.parameter);
  });

  port.view.addEventListener("keydown", (event) => {
    const index = Math.max(indexOf(cursor ?? content?.selected), 0);
    const box = drawing.boxes[index];
    if (!box || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = () => moveTo(neighbour(index, event.key));
    const open = () => (["scope", "body"].includes(box.kind) ? toggle(box.key) : moveTo(index));
    const action = {
      ArrowUp: step,
      ArrowDown: step,
      ArrowLeft: step,
      ArrowRight: step,
      Home: () => moveTo(0),
      End: () => moveTo(drawing.boxes.length - 1),
      Enter: open,
      " ": open,
      Backspace: () => box.parent === null || toggle(box.parent),
      "+": () => zoom(1),
      "=": () => zoom(1),
      "-": () => zoom(-1),
      0: fit,
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });

  /** What was toggled stays where it is on the screen, or else what is nearest to the middle. */
  function redraw(next) {
    const [[x, y], [left, top]] = [port.middle(), port.spotOf([0, 0])];
    const spot = (item) => topOf(item).map((at, axis) => [left, top][axis] + at * port.scale());
    const away = (item) => Math.hypot(spot(item)[0] - x, spot(item)[1] - y);
    const nearest = drawing.boxes
      .filter(({ kind }) => kind !== "stub")
      .sort((a, b) => away(a) - away(b));
    const anchors = [find(toggled), ...nearest]
      .filter(Boolean)
      .map((item) => [item.key, spot(item)]);
    [drawing, toggled] = [next, undefined];
    picture = graphPicture(drawing);
    port.show(drawing.size, picture.layers);
    const kept = new Set(
      [...drawing.frames, ...drawing.boxes.filter((b) => b.kind !== "stub")].map(
        (item) => item.key,
      ),
    );
    const [key, at] = anchors.find(([key]) => kept.has(key)) ?? [];
    if (placed && at) port.put(topOf(find(key)), at);
    if (port.scale() < port.fitting()) fit();
    if (indexOf(cursor) < 0)
      cursor = drawing.boxes.find((box) => box.parent === cursor && box.kind !== "stub")?.key;
  }

  // The view has no size until it is on the page.
  function place() {
    if (!port.view.clientWidth || !drawing.boxes.length) return;
    if (!placed) {
      const across = port.view.clientWidth / (drawing.size[0] + 40);
      const legible = Math.min(Math.max(across, SMALLEST_LEGIBLE), 1);
      port.zoomTo(port.fitting() < SMALLEST_LEGIBLE ? legible : port.fitting());
      port.put(topOf(drawing.boxes.find(({ kind }) => kind === "input") ?? drawing.boxes[0]), [
        port.middle()[0],
        40,
      ]);
      placed = true;
    }
    if (content.reveals !== reveals && find(content.selected)) {
      [reveals, cursor] = [content.reveals, content.selected];
      if (port.scale() < SMALLEST_LEGIBLE && port.fitting() < SMALLEST_LEGIBLE) port.zoomTo(1);
      port.centre(find(content.selected).place);
    }
    extend();
  }
  const appearance = new ResizeObserver(place);
  appearance.observe(port.view);
  signal.addEventListener("abort", () => appearance.disconnect());

  function show(nextDrawing, nextContent) {
    content = nextContent;
    if (nextDrawing.number !== drawing.number) redraw(nextDrawing);
    place();
    mark();
  }
  return { element: html("div", { class: "wb-frame" }, port.view, status), show, zoom, fit };
}
