// The flat buffer as a strip of tensors, which wraps if there are many.

import { html, percent, whole } from "../shared/dom.js";
import { canvas, unpack, write } from "../shared/charts/canvas.js";
import { hover, key } from "../shared/charts/plot.js";

// In the order of KINDS in analysis/parameters/overview.py. Quantised weights lie in no buffer, and come last.
const KINDS = [
  ["Trainable", "accent"],
  ["Frozen", "series-8"],
  ["Running statistic", "series-2"],
  ["Quantised", "series-3"],
];
const [TENSORS_PER_LINE, MOST_LINES, LINE_GAP, NARROWEST] = [70, 4, 3, 9];

/** Where each ends along `length`. So that a bias can be clicked, none is very narrow. */
function tensorEnds(sizes, length) {
  const least = Math.min(NARROWEST, length / sizes.length / 2);
  const pixels = (length - least * sizes.length) / sizes.reduce((sum, size) => sum + size, 0);
  let end = 0;
  return sizes.map((size) => (end += least + size * pixels));
}

/** Each of `tensors` is a name, shape, size, label and storage. Returns the element, and its setter. */
export function parameterMap(tensors, signal, chosen) {
  const sizes = tensors.map(([, , size]) => size);
  const total = sizes.reduce((sum, size) => sum + size, 0);
  const lines = Math.min(Math.ceil(tensors.length / TENSORS_PER_LINE), MOST_LINES);
  const pitch = lines > 1 ? 16 : 30;
  let [kinds, selected, waiting, known] = [[], 0, 0, 0];

  function paint({ pen, width, colour }) {
    const ends = tensorEnds(sizes, width * lines);
    kinds.forEach((kind, index) => {
      const [start, end] = [ends[index - 1] ?? 0, ends[index]];
      for (let line = Math.floor(start / width); line * width < end; line++) {
        const [left, top] = [Math.max(start - line * width, 0), line * pitch];
        const room = Math.min(end - line * width, width) - left;
        pen.fillStyle = colour(KINDS[kind][1]);
        pen.globalAlpha = index === selected ? 1 : 0.35;
        pen.fillRect(left, top, room > 3 ? room - 1 : room, pitch - LINE_GAP);
        pen.globalAlpha = 1;
        pen.fillStyle = colour(index === selected ? "paper" : "text");
        const [name] = tensors[index];
        if (pen.measureText(name).width + 10 > room) continue;
        write(pen, name, left + room / 2, top + (pitch - LINE_GAP) / 2 + 1);
      }
    });
  }

  function indexAt(x, y) {
    const line = Math.min(Math.floor(y / pitch), lines - 1);
    const place = line * strip.clientWidth + x;
    return tensorEnds(sizes, strip.clientWidth * lines).findIndex((end) => end >= place);
  }

  function mark(index) {
    selected = index;
    strip.setAttribute("aria-valuenow", index + 1);
    strip.setAttribute("aria-valuetext", `${tensors[index][0]}, ${KINDS[kinds[index]][0]}`);
    repaint();
  }

  async function choose(index) {
    if (!tensors[index]) return;
    mark(index);
    waiting++;
    await chosen(tensors[index][0]);
    if (!--waiting) mark(known);
  }

  const [strip, repaint] = canvas("The flat buffer", signal, paint);
  strip.style.height = `${lines * pitch - LINE_GAP}px`;
  const attributes = { role: "slider", tabindex: 0, "aria-label": "Map of the parameters" };
  Object.entries({ ...attributes, "aria-valuemin": 1, "aria-valuemax": tensors.length }).forEach(
    (pair) => strip.setAttribute(...pair),
  );
  strip.onclick = ({ offsetX, offsetY }) => choose(indexAt(offsetX, offsetY));
  strip.onkeydown = (event) => {
    const [before, after] = [selected - 1, selected + 1];
    const arrows = { ArrowLeft: before, ArrowUp: before, ArrowRight: after, ArrowDown: after };
    const index = { ...arrows, Home: 0, End: tensors.length - 1 }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  };
  hover(strip, (x, y) => {
    const index = indexAt(x, y);
    if (kinds[index] === undefined) return null;
    const [name, shape, size, , storage] = tensors[index];
    const start = sizes.slice(0, index).reduce((sum, size) => sum + size, 0);
    const span = `${storage || `${whole(start)} to ${whole(start + size)}`}, ${percent(size / total)}`;
    return `${name} ${shape}\n${KINDS[kinds[index]][0]}, ${span}`;
  });

  const legend = html("div", { class: "wb-row" });
  function show(name, bytes) {
    const next = unpack(Uint8Array, bytes);
    const index = tensors.findIndex(([each]) => each === name);
    if (index === known && String(next) === String(kinds)) return;
    [kinds, known] = [next, index];
    const entries = KINDS.flatMap(([label, ink], kind) => {
      const count = sizes.reduce((sum, size, i) => sum + (kinds[i] === kind ? size : 0), 0);
      return count ? [key(`${label} ${whole(count)}`, ink)] : [];
    });
    legend.replaceChildren(...entries);
    mark(waiting ? selected : known);
  }
  return [html("div", { class: "wb-parameter-map" }, strip, legend), show];
}
