// A canvas with a dot for each sample, which can be pointed at and chosen.

import { canvas } from "../shared/charts/canvas.js";
import { hover } from "../shared/charts/plot.js";

const REACH = 12;

export function extent(...arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const array of arrays) {
    for (const value of array) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? { low, high } : { low: 0, high: 1 };
}

export function ring({ pen, colour }, place) {
  if (!place) return;
  for (const [ink, width] of [["paper", 4], ["text", 1.5]]) {
    pen.beginPath();
    pen.arc(...place, 7, 0, 2 * Math.PI);
    Object.assign(pen, { strokeStyle: colour(ink), lineWidth: width }).stroke();
  }
}

/** `paint` returns each sample's place. `describe(index, x, y)` gets -1 where there is none. */
export function scatter(label, send, signal, paint, describe) {
  let places = [];
  const [frame, repaint] = canvas(label, signal, (on) => (places = paint(on) ?? []));
  function nearest(x, y) {
    let [best, distance] = [-1, REACH];
    places.forEach(([across, down], index) => {
      const here = Math.hypot(across - x, down - y);
      if (here < distance) [best, distance] = [index, here];
    });
    return best;
  }
  hover(frame, (x, y) => {
    const index = nearest(x, y);
    frame.style.cursor = index < 0 ? "" : "pointer";
    return describe(index, x, y);
  });
  frame.addEventListener("click", ({ offsetX, offsetY }) => {
    const index = nearest(offsetX, offsetY);
    if (index >= 0) send("select", { index });
  });
  return [frame, repaint];
}
