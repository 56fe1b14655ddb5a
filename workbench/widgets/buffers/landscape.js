// The loss over a plane, in bands of colour.

import { decimal, html } from "../shared/dom.js";
import { canvas, write } from "../shared/charts/canvas.js";
import { axes, dots, hover } from "../shared/charts/plot.js";

const [BANDS, RELIEF_PIXELS] = [14, 384];

/** A colour for each band, from the lowest loss to the highest, and then that for NaN. */
function bandColours(colour) {
  const strip = new OffscreenCanvas(BANDS + 1, 1).getContext("2d", { willReadFrequently: true });
  const ramp = strip.createLinearGradient(0, 0, BANDS, 0);
  ["accent", "tint", "warm"].forEach((name, i) => ramp.addColorStop(i / 2, colour(name)));
  strip.fillStyle = ramp;
  strip.fillRect(0, 0, BANDS, 1);
  strip.fillStyle = colour("quiet");
  strip.fillRect(BANDS, 0, 1, 1);
  return new Uint32Array(strip.getImageData(0, 0, BANDS + 1, 1).data.buffer);
}

/** Heights from 0 to 1, by the logarithm of the loss if it is positive throughout. */
function relief(losses) {
  const finite = losses.filter((loss) => typeof loss === "number");
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const scaled = low > 0 ? Math.log : (loss) => loss;
  const height = (loss) => (scaled(loss) - scaled(low)) / (scaled(high) - scaled(low) || 1);
  const heights = losses.map((loss) => (typeof loss === "number" ? height(loss) : NaN));
  return { heights, range: finite.length ? [low, high] : [null, null] };
}

function bandImage(heights, colours) {
  const [side, pixels] = [Math.sqrt(heights.length), new Uint32Array(RELIEF_PIXELS ** 2)];
  const between = (a, b, share) => a + (b - a) * share;
  for (let index = 0; index < pixels.length; index++) {
    const x = (((index % RELIEF_PIXELS) + 0.5) / RELIEF_PIXELS) * (side - 1);
    const y = (1 - (Math.floor(index / RELIEF_PIXELS) + 0.5) / RELIEF_PIXELS) * (side - 1);
    const corner = Math.floor(y) * side + Math.floor(x);
    const lower = between(heights[corner], heights[corner + 1], x % 1);
    const upper = between(heights[corner + side], heights[corner + side + 1], x % 1);
    const band = Math.min(Math.floor(between(lower, upper, y % 1) * BANDS), BANDS - 1);
    pixels[index] = colours[Number.isNaN(band) ? BANDS : band];
  }
  const sheet = new OffscreenCanvas(RELIEF_PIXELS, RELIEF_PIXELS);
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), RELIEF_PIXELS);
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

/** Returns the elements, and a function that shows a content of the view "landscape". */
export function landscapeView(signal) {
  let [shown, area] = [{}, null];

  function paint(surface) {
    const { pen, colour } = surface;
    const { losses, across, up, places, through_three: three } = shown;
    if (!losses) return;
    const labels = three
      ? [`Distance from ${places[0][0]} towards ${places[1][0]}`, "Distance from that line"]
      : ["First random direction", "Second random direction"];
    const axis = ([low, high], label) => ({ low, high, label, tight: true });
    area = axes(surface, axis(across, labels[0]), axis(up, labels[1]));
    const { left, top, right, bottom } = area;
    const image = bandImage(relief(losses).heights, bandColours(colour));
    pen.drawImage(image, left, top, right - left, bottom - top + 1);
    for (const [name, x, y] of places) {
      dots(surface, area, [[x, y]], "paper", 5.5);
      dots(surface, area, [[x, y]], "text", 3.5);
      const [middle, line] = [area.x.at(x), area.y.at(y) - 17];
      const half = pen.measureText(name).width / 2 + 5;
      pen.fillStyle = colour("paper");
      pen.beginPath();
      pen.roundRect(middle - half, line - 9, 2 * half, 17, 4);
      pen.fill();
      pen.fillStyle = colour("text");
      write(pen, name, middle, line);
    }
  }

  const [picture, repaint] = canvas("Loss landscape", signal, paint);
  hover(picture, (x, y) => {
    if (!shown.losses || !area) return null;
    const { left, top, right, bottom } = area;
    const shares = [(x - left) / (right - left), (bottom - y) / (bottom - top)];
    if (shares.some((share) => share < 0 || share > 1)) return null;
    const last = Math.sqrt(shown.losses.length) - 1;
    const [column, row] = shares.map((share) => Math.round(share * last));
    const at = ([low, high], index) => decimal(low + ((high - low) * index) / last, 3);
    const loss = decimal(shown.losses[row * (last + 1) + column]);
    return `Loss ${loss}\nat ${at(shown.across, column)}, ${at(shown.up, row)}`;
  });

  const state = html("span", { "data-reading": "Grid" });
  const [least, shades, most] = [html("span"), html("i", { class: "wb-ramp" }), html("span")];
  const ramp = html("span", { class: "wb-row" }, "Loss", least, shades, most);
  function show(content) {
    const changed = ["losses", "places"].some((key) => String(content[key]) !== String(shown[key]));
    const { losses, progress } = (shown = content);
    const side = Math.sqrt(losses?.length);
    const rest = progress < 1 ? `Measuring, ${Math.floor(100 * progress)}% done` : "";
    state.textContent = rest || `${side} × ${side} points`;
    ramp.hidden = !losses;
    [least.textContent, most.textContent] = relief(losses ?? []).range.map((x) => decimal(x, 3));
    if (changed) repaint();
  }
  const legend = html("div", { class: "wb-bar wb-caption" }, state, ramp);
  return [html("div", { class: "wb-landscape" }, picture, legend), show];
}
