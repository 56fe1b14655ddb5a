// How far a regression is off: its residuals, and for one input feature its curve.

import { decimal, html, readings } from "../shared/dom.js";
import { unpack } from "../shared/charts/canvas.js";
import { choice } from "../shared/inputs.js";
import { axes, dots, key, line } from "../shared/charts/plot.js";
import { extent, ring, scatter } from "./scatter.js";

const zipped = (xs, ys) => Array.from(xs, (x, i) => [x, ys[i]]);

/** `plot()` gives the samples' `x` and `y`, a `guide` line, and the axes' `labels`. */
function samplePlot(label, send, signal, plot) {
  function paint(on) {
    if (!plot()) return;
    const { x, y, guide, ink, labels, selected } = plot();
    const [across, up] = [{ ...extent(x), tight: true }, extent(y, guide.map(([, y]) => y))];
    const margin = (across.high - across.low) / 40;
    [across.low, across.high] = [across.low - margin, across.high + margin];
    const area = axes(on, { ...across, label: labels[0] }, { ...up, label: labels[1] });
    on.pen.globalAlpha = 0.55;
    dots(on, area, zipped(x, y), "accent", x.length > 800 ? 1.8 : 2.5);
    on.pen.globalAlpha = 1;
    const within = guide.filter(([x]) => x >= across.low && x <= across.high);
    line(on, area, within, ink, ink === "warm" ? 2.5 : 1);
    const places = zipped(x, y).map(([x, y]) => [area.x.at(x), area.y.at(y)]);
    ring(on, places[selected]);
    return places;
  }
  return scatter(label, send, signal, paint, (i) => {
    if (i < 0) return null;
    const { x, y, labels } = plot();
    return `${labels[0]} ${decimal(x[i])}\n${labels[1]} ${decimal(y[i])}`;
  });
}

export function residualsView(send, signal) {
  let plots = [];
  const frames = ["Residuals", "Labels against predictions"].map((label, i) =>
    samplePlot(label, send, signal, () => plots[i]),
  );
  const [numbers, setNumbers] = readings("wb-errors", ["Mean absolute error", "Root mean square", "R²"]);
  const [output, setOutput] = choice("Output", (text) => send("output", { output: Number(text) }));

  function show(picture, { selected: { index: selected } }) {
    const [x, residuals] = [picture.predicted, picture.values].map((bytes) => unpack(Float32Array, bytes));
    const { low, high } = extent(x);
    const shared = { x, selected, ink: "quiet" };
    plots = [
      { ...shared, y: residuals, guide: [[low, 0], [high, 0]], labels: ["Predicted", "Label − predicted"] },
      { ...shared, y: x.map((x, i) => x + residuals[i]), guide: [[low, low], [high, high]], labels: ["Predicted", "Label"] },
    ];
    setNumbers([picture.mean_absolute, picture.root_mean_square, picture.r_squared].map((x) => decimal(x, 3)));
    output.hidden = picture.outputs < 2;
    setOutput(String(picture.output), Array.from({ length: picture.outputs }, (_, i) => [i, `Output ${i}`]));
    frames.forEach(([, repaint]) => repaint());
  }
  const bar = html("div", { class: "wb-bar" }, numbers, output);
  return { element: html("div", { class: "wb-residuals" }, bar, ...frames.map(([frame]) => frame)), show };
}

export function fitView(send, signal) {
  let plot = null;
  const [frame, repaint] = samplePlot("The model's curve", send, signal, () => plot);
  function show({ name, x, y, curve }, { selected }) {
    const [xs, ys, ...guide] = [x, y, curve.x, curve.y].map((bytes) => unpack(Float32Array, bytes));
    plot = { x: xs, y: ys, guide: zipped(...guide), ink: "warm", labels: [name, "Output"], selected: selected.index };
    repaint();
  }
  const legend = html("div", { class: "wb-legend" }, key("samples", "accent"), key("model", "warm"));
  return { element: html("div", { class: "wb-map" }, legend, frame), show };
}
