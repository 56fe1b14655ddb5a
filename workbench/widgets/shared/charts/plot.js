// What all plots share: labelled axes, lines, dots, a legend, and values under the pointer.

import { decimal, html, whole } from "../dom.js";
import { trace, write } from "./canvas.js";
import { linearScale, logScale } from "./scales.js";

const MARGIN = { left: 54, right: 16, top: 10, bottom: 34 };
const SERIES = 10;

/** The name of the nth colour, for `colour(name)` and `key`. */
export const series = (index) => `series-${index % SERIES}`;

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 });

function tickText(tick) {
  if (Math.abs(tick) >= 1e5 && Math.abs(tick) < 1e15) return COMPACT.format(tick).replace("-", "−");
  const plain = Math.abs(tick) >= 1e-4 && Math.abs(tick) < 1e5;
  return plain ? String(+tick.toPrecision(6)).replace("-", "−") : decimal(tick, 2);
}

export function scaleOf({ low, high, log, integer, tight }, range, spacing) {
  const count = Math.max(Math.abs(range[1] - range[0]) / spacing, 2);
  if (log && low > 0) return logScale(low, high, range, { count });
  return linearScale(low, high, range, { count, tight, finest: integer ? 1 : 0 });
}

/**
 * Paints two axes, each given as {low, high, label} and perhaps {log, integer, tight, format}.
 * Returns the scales `x` and `y`, and the edges of the area between them.
 */
export function axes({ pen, colour, width, height }, across, up, margins = {}) {
  const margin = { ...MARGIN, ...margins };
  const { left, top } = margin;
  const [right, bottom] = [width - margin.right, height - margin.bottom];
  const [x, y] = [scaleOf(across, [left, right], 80), scaleOf(up, [bottom, top], 32)];
  const format = (axis) => axis.format ?? (axis.integer ? whole : tickText);

  for (const tick of y.ticks) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y.at(tick)), right - left, 1);
    pen.fillStyle = colour("quiet");
    write(pen, format(up)(tick), left - 8, y.at(tick), "right");
  }
  for (const tick of x.ticks) {
    const text = format(across)(tick);
    write(pen, text, Math.min(x.at(tick), width - pen.measureText(text).width / 2), bottom + 12);
  }
  write(pen, across.label, (left + right) / 2, height, "center", "bottom");
  pen.save();
  pen.rotate(-Math.PI / 2);
  write(pen, up.label, -(top + bottom) / 2, 1, "center", "top");
  pen.restore();
  return { x, y, left, right, top, bottom };
}

/** `points` are pairs of values, as in `dots`. */
export function line({ pen, colour }, { x, y }, points, ink, width = 1.5) {
  pen.strokeStyle = colour(ink);
  pen.lineWidth = width;
  pen.lineJoin = "bevel"; // at these widths it looks as round, and paints faster
  trace(pen, points.map(([across, up]) => [x.at(across), y.at(up)]));
  pen.stroke();
}

export function dots({ pen, colour }, { x, y }, points, ink, radius = 2.5) {
  pen.fillStyle = colour(ink);
  for (const [across, up] of points) {
    pen.beginPath();
    pen.arc(x.at(across), y.at(up), radius, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** An entry of a legend. */
export function key(label, ink) {
  return html("span", { class: "wb-key", style: `--ink: var(--wb-${ink})` }, label);
}

/** Shows `describe(x, y)`, if it gives a text, beside the pointer. `frame` is from `canvas`. */
export function hover(frame, describe) {
  const tip = html("div", { class: "wb-tip", hidden: "" });
  frame.append(tip);
  frame.addEventListener("pointerleave", () => (tip.hidden = true));
  frame.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top];
    tip.textContent = describe(x, y) ?? "";
    tip.hidden = !tip.textContent;
    const beside = x + 14 + tip.offsetWidth < width ? x + 14 : x - 14 - tip.offsetWidth;
    tip.style.left = `${Math.max(beside, 0)}px`;
    tip.style.top = `${Math.max(Math.min(y + 10, height - tip.offsetHeight), 0)}px`;
  });
}
