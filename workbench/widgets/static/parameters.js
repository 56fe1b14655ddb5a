import { button, decimal, html, percent, readings, whole } from "./dom.js";
import { canvas, unpack, write } from "./canvas.js";
import { panel } from "./panel.js";

// As in analysis/tensors.py.
const [FULL_LEVEL, GAP, NOT_FINITE] = [126, 127, -128];

const LARGEST_CELL = 48;

const QUANTITIES = {
  values: ["Values", "The tensor as it is now"],
  gradients: ["Gradients", "Of the last batch"],
  change: ["Change", "The values minus the initial ones"],
};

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

function paintHeatMap({ pen, width, height, colour }, content) {
  const { heat_map, as_images, absence, statistics } = content;
  pen.fillStyle = colour("quiet");
  if (!heat_map) return write(pen, absence ?? "", width / 2, height / 2);
  if (statistics.zeros === 1 && !statistics.not_finite) {
    return write(pen, "All zeros.", width / 2, height / 2);
  }
  const [rows, columns] = heat_map.shape;
  if (!rows || !columns) return;
  const colours = palette(colour);
  const pixels = new Uint32Array(unpack(Uint8Array, heat_map.levels)).map((byte) => colours[byte]);
  const sheet = new OffscreenCanvas(columns, rows);
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), columns, rows);
  sheet.getContext("2d").putImageData(image, 0, 0);

  const cell = as_images ? Math.min(width / columns, height / rows) : LARGEST_CELL;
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

export default panel("parameters", "Parameters", ({ model, send, signal }) => {
  const tensor = html(
    "select",
    { "aria-label": "Parameter", onchange: () => send("select", { name: tensor.value }) },
    ...model.get("choices").map(([value, shape]) => html("option", { value }, `${value} ${shape}`)),
  );
  const quantities = Object.entries(QUANTITIES).map(([quantity, [label, title]]) =>
    button(label, () => send("show", { quantity }), { title, value: quantity }),
  );
  const fold = html("input", {
    type: "checkbox",
    onchange: () => send("fold", { as_images: fold.checked }),
  });
  const folding = html("label", {}, fold, "As images");
  const painting = (paint) => (surface) => paint(surface, model.get("content"));
  const [heatMap, repaintHeatMap] = canvas("Heat map", signal, painting(paintHeatMap));
  const [histogram, repaintHistogram] = canvas("Histogram", signal, painting(paintHistogram));
  const [caption, least, most] = [html("span"), html("span"), html("span")];
  const legend = html("span", { class: "wb-row" }, folding, caption);
  const key = html("span", { class: "wb-row" }, least, html("i", { class: "wb-ramp" }), most);
  const [numbers, setNumbers] = readings("wb-statistics", ["Mean", "Std", "Zeros", "NaN, ∞"]);

  let shown = {};
  function update(content) {
    // Only on news, or each frame would undo a choice that is still on its way to Python.
    if (content.selected !== shown.selected) tensor.value = content.selected;
    if (content.as_images !== shown.as_images) fold.checked = content.as_images;
    shown = content;
    folding.hidden = content.as_images == null;
    for (const choice of quantities) {
      choice.setAttribute("aria-pressed", choice.value === content.quantity);
      choice.disabled = !content.trains && choice.value !== "values";
    }
    const { heat_map: map, statistics: { mean, deviation, zeros, not_finite } = {} } = content;
    caption.textContent = map?.caption ?? "";
    key.hidden = !map?.limit;
    [least.textContent, most.textContent] = [-1, 1].map((sign) => decimal(sign * map?.limit, 2));
    setNumbers([decimal(mean, 3), decimal(deviation, 3), percent(zeros), whole(not_finite)]);
    repaintHeatMap();
    repaintHistogram();
  }

  return {
    tools: [tensor, html("div", { class: "wb-joined" }, ...quantities)],
    body: [
      heatMap,
      html("div", { class: "wb-bar wb-caption" }, legend, key),
      html("div", { class: "wb-distribution" }, histogram, numbers),
    ],
    update,
  };
});
