// One tensor as a heat map, a histogram and statistics. widgets/pictures.py describes it.

import { decimal, html, percent, readings, whole } from "../dom.js";
import { canvas, unpack, write } from "./canvas.js";

// As in analysis/heat_maps.py.
const [FULL_LEVEL, GAP, NOT_FINITE] = [126, 127, -128];

const LARGEST_CELL = 48;

/** A pixel for each level, indexed by the level's byte. */
function palette(colour) {
  const strip = new OffscreenCanvas(256, 1).getContext("2d", { willReadFrequently: true });
  const put = (level, name, opacity) => {
    strip.fillStyle = colour(name);
    strip.globalAlpha = opacity;
    strip.fillRect(level & 255, 0, 1, 1);
  };
  for (let level = -FULL_LEVEL; level <= FULL_LEVEL; level++) {
    put(level, "tint", 1);
    put(level, level < 0 ? "accent" : "warm", Math.abs(level) / FULL_LEVEL);
  }
  put(GAP, "paper", 1);
  put(NOT_FINITE, "text", 1);
  return new Uint32Array(strip.getImageData(0, 0, 256, 1).data.buffer);
}

/** Zero is a middle grey. */
function rgbPixels(levels, colours) {
  const shade = (level) => Math.round(127.5 + (127.5 * level) / FULL_LEVEL);
  return Uint32Array.from({ length: levels.length / 3 }, (_, i) => {
    const channels = levels.subarray(3 * i, 3 * i + 3);
    const special = channels.find((level) => level === GAP || level === NOT_FINITE);
    if (special !== undefined) return colours[special & 255];
    return channels.reduce((pixel, level, c) => pixel | (shade(level) << (8 * c)), 255 << 24);
  });
}

function paintHeatMap({ pen, width, height, colour }, content) {
  const { heat_map, absence, statistics } = content;
  pen.fillStyle = colour("quiet");
  if (!heat_map) return write(pen, absence ?? "", width / 2, height / 2);
  if (statistics.zeros === 1 && !statistics.not_finite && !statistics.sampled) {
    return write(pen, "All zeros.", width / 2, height / 2);
  }
  const [rows, columns, rgb] = heat_map.shape;
  if (!rows || !columns) return;
  const colours = palette(colour);
  const levels = unpack(Int8Array, heat_map.levels);
  const pixels = rgb ? rgbPixels(levels, colours) : new Uint32Array(levels.length);
  if (!rgb) for (let i = 0; i < levels.length; i++) pixels[i] = colours[levels[i] & 255];
  const sheet = new OffscreenCanvas(columns, rows);
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), columns, rows);
  sheet.getContext("2d").putImageData(image, 0, 0);

  const fitting = Math.min(width / columns, height / rows, LARGEST_CELL);
  const cell = heat_map.square ? fitting : LARGEST_CELL;
  const [across, down] = [Math.min(columns * cell, width), Math.min(rows * cell, height)];
  pen.imageSmoothingEnabled = false;
  pen.drawImage(sheet, (width - across) / 2, (height - down) / 2, across, down);
}

function paintHistogram({ pen, width, height, colour }, { histogram }) {
  if (!histogram) return;
  const { low, high, counts } = histogram;
  const [floor, pitch, tallest] = [height - 16, width / counts.length, Math.max(...counts)];
  counts.forEach((count, i) => {
    const middle = low + ((i + 0.5) / counts.length) * (high - low);
    const bar = count && Math.max((count / tallest) * floor, 1);
    pen.fillStyle = colour(middle < 0 ? "accent" : "warm");
    pen.fillRect(i * pitch, floor - bar, pitch - 1, bar);
  });
  pen.fillStyle = colour("line");
  pen.fillRect(0, floor, width, 1);
  pen.fillStyle = colour("quiet");
  write(pen, decimal(low, 3), 0, height, "left", "bottom");
  write(pen, decimal(high, 3), width, height, "right", "bottom");
  const zero = (-low / (high - low)) * width;
  if (zero > 64 && zero < width - 64) write(pen, "0", zero, height, "center", "bottom");
}

/** Returns the element, and a function that shows a picture, or an {absence} in its place. */
export function tensorView(signal) {
  let picture = {};
  const [heatMap, repaintHeatMap] = canvas("Heat map", signal, (on) => paintHeatMap(on, picture));
  const [bars, repaintBars] = canvas("Histogram", signal, (on) => paintHistogram(on, picture));
  const [caption, least, most] = [html("span"), html("span"), html("span")];
  const ramp = html("i", { class: "wb-ramp" });
  const key = html("span", { class: "wb-row" }, least, ramp, most);
  const [numbers, setNumbers] = readings("wb-statistics", ["Min", "Max", "Mean", "Std", "Zeros", "NaN, ∞"]);

  function show(next) {
    picture = next;
    const { heat_map: map, statistics: { minimum, maximum, mean, deviation, zeros, not_finite, sampled } = {} } =
      picture;
    const basis = sampled ? `; numbers from a sample of ${whole(sampled)}` : "";
    caption.textContent = (map?.caption ?? "") + basis;
    ramp.classList.toggle("wb-grey", map?.shape.length === 3);
    key.hidden = !map?.limit;
    [least.textContent, most.textContent] = [-1, 1].map((sign) => decimal(sign * map?.limit, map?.limit < 99 ? 2 : 3));
    const spread = [minimum, maximum, mean, deviation].map((number) => decimal(number, 3));
    setNumbers([...spread, percent(zeros), `${whole(not_finite)}${sampled ? " seen" : ""}`]);
    repaintHeatMap();
    repaintBars();
  }

  const legend = html("div", { class: "wb-bar wb-caption" }, caption, key);
  const distribution = html("div", { class: "wb-distribution" }, bars, numbers);
  return [html("div", { class: "wb-tensor-view" }, heatMap, legend, distribution), show];
}
