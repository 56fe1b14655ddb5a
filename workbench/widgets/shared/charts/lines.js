// Several curves over steps, with marks, values under the pointer, and zoom. Python summarises the
// curves (analysis/curves.py), so zooming only asks it for another range.

import { decimal, html, percent, whole } from "../dom.js";
import { canvas, trace, unpack, write } from "./canvas.js";
import { axes, dots, hover, line } from "./plot.js";
import { STEP_MARGINS, stepAxis } from "./steps.js";

const ZOOM_KEYS = {
  "+": { scale: 0.5 },
  "=": { scale: 0.5 },
  "-": { scale: 2 },
  ArrowLeft: { shift: -0.25 },
  ArrowRight: { shift: 0.25 },
};
const NEAR = 6; // pixels

/** From the bytes of an `Envelope`'s points. */
export function pointsOf(bytes) {
  const numbers = unpack(Float64Array, bytes);
  return Array.from({ length: numbers.length / 4 }, (_, i) => {
    const [step, low, mean, high] = numbers.subarray(4 * i, 4 * i + 4);
    return { step, low, mean, high };
  });
}

function extentOf(curves, { window, log }) {
  let [low, high] = [Infinity, -Infinity];
  for (const { points, band } of curves) {
    const seen = points.filter(({ step }) => !window || (step >= window[0] && step <= window[1]));
    const passes = window && points[0]?.step < window[0] && points.at(-1).step > window[0];
    for (const point of seen.length || !passes ? seen : points) {
      for (const value of band ? [point.low, point.mean, point.high] : [point.mean]) {
        if (log && value <= 0) continue;
        [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
  }
  return [low, high];
}

function valueAxis(picture) {
  const { curves, title, share, log, fromZero } = picture;
  let [low, high] = extentOf(curves, picture);
  if (low > high && log) return valueAxis({ ...picture, log: false });
  if (low > high) return { low: 0, high: 1, label: title };
  if (picture.ceiling > low) high = Math.min(high, picture.ceiling);
  if (fromZero && !log) low = Math.min(low, 0);
  if (low === high && low) [low, high] = [low - Math.abs(low) / 10, high + Math.abs(high) / 10];
  const format = share ? (tick) => `${+(100 * tick).toPrecision(6)}%` : undefined;
  return { low, high, log, label: title, format };
}

function paintCurve(surface, plot, { points, ink, band, dashed, behind, ring, dotSpacing = 30 }) {
  const { pen, colour } = surface;
  const edge = (key) => points.map((point) => [point.step, point[key]]);
  if (band) {
    const outline = [...edge("high"), ...edge("low").reverse()];
    pen.globalAlpha = 0.2;
    pen.fillStyle = colour(ink);
    trace(pen, outline.map(([step, value]) => [plot.x.at(step), plot.y.at(value)]));
    pen.fill();
    // Single steps have no spread, so a line shows them as they were before smoothing.
    if (points.every(({ low, high }) => low === high)) line(surface, plot, edge("low"), ink, 1);
  }
  pen.globalAlpha = behind ? 0.8 : 1;
  pen.setLineDash(dashed ? [5, 3] : []);
  line(surface, plot, edge("mean"), ink, behind ? 1.1 : 1.5);
  pen.setLineDash([]);
  const at = (index) => plot.x.at(points.at(index).step);
  const sparse = points.length < 2 || (at(-1) - at(0)) / points.length >= dotSpacing;
  if (sparse && !behind) dots(surface, plot, edge("mean"), ink, ring ? 4.5 : 2.5);
  if (ring) dots(surface, plot, edge("mean"), "paper", 3);
}

/** Newest first, so that where labels would collide the older one gives way. */
function paintMarks({ pen, colour, width }, { x, left, right, top, bottom }, marks) {
  const shorten = (text) => (text.length > 48 ? `${text.slice(0, 47)}…` : text);
  const column = ([step]) => Math.round(x.at(step));
  let freeUpTo = width;
  pen.fillStyle = pen.strokeStyle = colour("quiet");
  pen.lineWidth = 1;
  pen.setLineDash([3, 3]);
  for (const [at, here] of Map.groupBy(marks.toReversed(), column)) {
    if (at < left || at > right) continue;
    trace(pen, [[at + 0.5, top - 3], [at + 0.5, bottom]]);
    pen.stroke();
    const text = shorten(here.reverse().map(([, label]) => label).join(", "));
    const half = pen.measureText(text).width / 2;
    const centre = Math.max(Math.min(at, width - half), half);
    if (centre + half > freeUpTo) continue;
    write(pen, text, centre, 1, "center", "top");
    freeUpTo = centre - half - 10;
  }
  pen.setLineDash([]);
}

/** Says how high each curve goes that leaves the plot, the highest first where labels collide. */
function paintPeaks({ pen, colour }, { x, y, left, right, top }, curves) {
  const peaks = curves.flatMap(({ points, ink, band, label }) => {
    const beyond = points
      .map(({ step, mean, high }) => ({ at: x.at(step), value: band ? high : mean, ink }))
      .filter(({ at, value }) => at >= left && at <= right && y.at(value) < top - 5);
    return label && beyond.length ? [beyond.reduce((a, b) => (b.value > a.value ? b : a))] : [];
  });
  const taken = [];
  for (const { at, value, ink } of peaks.sort((a, b) => b.value - a.value)) {
    const text = `↑ ${decimal(value, 3)}`;
    const width = pen.measureText(text).width + 6;
    const start = at + 4 + width > right ? at - 4 - width : at + 4;
    if (taken.some(([from, to]) => start < to && start + width > from)) continue;
    taken.push([start, start + width]);
    pen.globalAlpha = 1;
    pen.fillStyle = colour("paper");
    pen.fillRect(start, top + 2, width, 14);
    pen.fillStyle = colour(ink);
    write(pen, text, start + 3, top + 9, "left");
  }
}

function paintLines(surface, picture) {
  const { pen } = surface;
  const plot = axes(surface, stepAxis(picture), valueAxis(picture), { ...STEP_MARGINS, top: 20 });
  const { y, left, right, top, bottom } = plot;
  if (!picture.curves.some(({ points, ring }) => points.length && !ring)) {
    const middle = Math.ceil(y.ticks.length / 2);
    const betweenLines = (y.at(y.ticks[middle - 1]) + y.at(y.ticks[middle])) / 2;
    write(pen, picture.absence, (left + right) / 2, betweenLines);
  }
  paintMarks(surface, plot, picture.marks ?? []);
  const bleed = picture.window ? 0 : 5;
  pen.beginPath();
  pen.rect(left - bleed, top - 5, right - left + 2 * bleed, bottom - top + 10);
  pen.clip();
  picture.curves.forEach((curve) => paintCurve(surface, plot, curve));
  paintPeaks(surface, plot, picture.curves);
  return plot;
}

/** The value of each curve that passes there, and the marks that are near. */
function valuesAt({ curves, marks = [], share }, { x, left, right }, position) {
  if (position < left - NEAR || position > right + NEAR) return null;
  const away = (step) => Math.abs(x.at(step) - position);
  const format = share ? percent : decimal;
  const values = curves.toReversed().flatMap(({ label, points, band }) => {
    const within = (step, side) => side * (position - x.at(step)) >= -NEAR;
    if (!label || !points.length || !within(points[0].step, 1) || !within(points.at(-1).step, -1)) return [];
    const nearest = points.reduce((a, b) => (away(b.step) < away(a.step) ? b : a));
    const { step, low, mean, high } = nearest;
    const raw = low < high ? ` (${format(low)} to ${format(high)})` : ` (raw ${format(low)})`;
    const spread = band && (low !== mean || high !== mean) ? raw : "";
    return `${label} ${format(mean)}${spread} at step ${whole(step)}`;
  });
  const near = marks.filter(([step]) => away(step) < NEAR).slice(-6);
  return [...values, ...near.map(([step, label]) => `${label} at step ${whole(step)}`)].join("\n");
}

/** Dragging chooses a range. So do the keys, for those who cannot. */
function zoomable(frame, scaleNow, zoom, move) {
  const [brush, cursor] = ["wb-brush", "wb-cursor"].map((name) => html("div", { class: name }));
  const place = ({ clientX }) => clientX - frame.getBoundingClientRect().left;
  let anchor = null;
  const release = () => ((anchor = null), (brush.style.width = 0));
  const listeners = {
    pointerdown(event) {
      if (event.button) return;
      anchor = place(event);
      frame.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      cursor.style.left = `${Math.min(Math.max(place(event), 0), frame.clientWidth - 1)}px`;
      if (anchor === null) return;
      brush.style.left = `${Math.min(anchor, cursor.offsetLeft)}px`;
      brush.style.width = `${Math.abs(cursor.offsetLeft - anchor)}px`;
    },
    pointerup(event) {
      const ends = [anchor ?? place(event), place(event)].sort((a, b) => a - b);
      release();
      const [first, last] = ends.map((end) => Math.max(scaleNow().value(end), 0));
      if (ends[1] - ends[0] > NEAR) zoom({ first, last });
    },
    pointercancel: release,
    dblclick: () => zoom({}),
    keydown(event) {
      const all = ["0", "Escape"].includes(event.key);
      if (event.ctrlKey || event.metaKey || !(all || event.key in ZOOM_KEYS)) return;
      event.preventDefault();
      if (all) zoom({});
      else move(ZOOM_KEYS[event.key]);
    },
  };
  for (const [name, listener] of Object.entries(listeners)) frame.addEventListener(name, listener);
  frame.append(brush, cursor);
}

/**
 * Returns the element, and a function that shows a picture: {curves, steps, title, absence} and
 * perhaps {window, marks, log, share, fromZero, ceiling}. A curve is {label, points, ink} and perhaps {band,
 * dashed, behind, ring, dotSpacing}; the last is on top. `zoom({first, last})` and
 * `move({scale, shift})` are to ask Python for another window. Its styles are in lines.css.
 */
export function linePlot(label, signal, { zoom, move }) {
  let [picture, plot] = [null, null];
  const [frame, repaint] = canvas(label, signal, (surface) => {
    if (picture) plot = paintLines(surface, picture);
  });
  frame.classList.add("wb-lines");
  Object.assign(frame.firstChild, { tabIndex: 0 });
  frame.firstChild.setAttribute("aria-description", "Plus and minus zoom, arrows pan, 0 shows all");
  zoomable(frame, () => plot.x, zoom, move);
  hover(frame, (position) => plot && valuesAt(picture, plot, position));
  return [frame, (next) => ((picture = next), repaint())];
}
