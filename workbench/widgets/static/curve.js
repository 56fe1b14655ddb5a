import { decimal, html, whole } from "./dom.js";
import { canvas, trace, unpack, write } from "./canvas.js";
import { panel } from "./panel.js";
import { linearScale, logScale } from "./scales.js";

const MARGIN = { left: 56, right: 22, top: 18, bottom: 34 };

function pointsOf(bytes) {
  const numbers = unpack(Float32Array, bytes);
  return Array.from({ length: numbers.length / 4 }, (_, i) => {
    const [step, low, mean, high] = numbers.subarray(4 * i, 4 * i + 4);
    return { step, low, mean, high };
  });
}

function lossScale(losses, range, logarithmic) {
  const positive = losses.filter((loss) => loss > 0);
  if (logarithmic && positive.length) {
    return logScale(Math.min(...positive), Math.max(...positive), range, { count: 5 });
  }
  const high = losses.length ? Math.max(...losses) : 1;
  return linearScale(Math.min(0, ...losses), high, range, { count: 5 });
}

function paintAxes({ pen, colour, height }, { x, y, left, right, top, bottom }) {
  const label = (tick) => (tick >= 1e-4 && tick < 1e5 ? +tick.toPrecision(6) : decimal(tick, 2));
  for (const tick of y.ticks) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y.at(tick)), right - left, 1);
    pen.fillStyle = colour("quiet");
    write(pen, label(tick), left - 8, y.at(tick), "right");
  }
  for (const tick of x.ticks) write(pen, whole(tick), x.at(tick), bottom + 12);
  write(pen, "Step", (left + right) / 2, height, "center", "bottom");
  pen.save();
  pen.rotate(-Math.PI / 2);
  write(pen, "Loss", -(top + bottom) / 2, 0, "center", "top");
  pen.restore();
}

function paintDot(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

/** The mean as a line, in a band from the lowest to the highest value. */
function paintSeries({ pen }, { x, y }, points, ink, { dotsUpTo }) {
  const edge = (key) => points.map((point) => [x.at(point.step), y.at(point[key])]);
  pen.fillStyle = pen.strokeStyle = ink;
  pen.globalAlpha = 0.18;
  trace(pen, [...edge("high"), ...edge("low").reverse()]);
  pen.fill();
  pen.globalAlpha = 1;
  pen.lineWidth = 1.5;
  pen.lineJoin = "round";
  trace(pen, edge("mean"));
  pen.stroke();
  if (points.length <= dotsUpTo) edge("mean").forEach((at) => paintDot(pen, ...at, 2.5));
}

/** Newest first, so that where labels would collide the older one gives way. */
function paintMarks({ pen, colour, width }, { x, top, bottom }, marks) {
  const shorten = ({ label }) => (label.length > 32 ? `${label.slice(0, 31)}…` : label);
  let freeUpTo = width;
  pen.fillStyle = pen.strokeStyle = colour("quiet");
  pen.lineWidth = 1;
  pen.setLineDash([3, 3]);
  for (const [step, here] of Map.groupBy(marks.toReversed(), (mark) => mark.step)) {
    const at = Math.round(x.at(step)) + 0.5;
    trace(pen, [[at, top - 3], [at, bottom]]);
    pen.stroke();
    const text = here.reverse().map(shorten).join(", ");
    const half = pen.measureText(text).width / 2;
    const centre = Math.max(Math.min(at, width - half), half);
    if (centre + half > freeUpTo) continue;
    write(pen, text, centre, 1, "center", "top");
    freeUpTo = centre - half - 8;
  }
  pen.setLineDash([]);
}

function paintCurve(surface, content, logarithmic) {
  const { pen, colour, width, height } = surface;
  const [training, validation] = [content.training, content.validation].map(pointsOf);
  const now = typeof content.validation_now === "number" ? [content.validation_now] : [];
  const losses = [...training, ...validation].flatMap(({ low, high }) => [low, high]).concat(now);
  const { left, top } = MARGIN;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const count = Math.max(width / 80, 2);
  const x = linearScale(0, Math.max(content.step, 10), [left, right], { count, finest: 1 });
  const y = lossScale(losses, [bottom, top], logarithmic);
  const plot = { x, y, left, right, top, bottom };

  paintAxes(surface, plot);
  if (!content.step) {
    const betweenLines = (y.at(y.ticks[0]) + y.at(y.ticks[1])) / 2;
    write(pen, "Press Train, and the loss appears here.", (left + right) / 2, betweenLines);
  }
  paintMarks(surface, plot, content.marks);
  paintSeries(surface, plot, training, colour("accent"), { dotsUpTo: 30 });
  paintSeries(surface, plot, validation, colour("warm"), { dotsUpTo: width / 9 });
  for (const loss of now) {
    pen.fillStyle = colour("paper");
    paintDot(pen, x.at(content.step), y.at(loss), 4);
    pen.stroke();
  }
}

export default panel("curve", "Loss", ({ model, signal }) => {
  const logarithmic = html("input", { type: "checkbox", onchange: () => repaint() });
  const [plot, repaint] = canvas("The loss at each step", signal, (surface) =>
    paintCurve(surface, model.get("content"), logarithmic.checked),
  );
  const keys = ["training", "validation", "now"].map((name) =>
    html("span", { class: `wb-key wb-key-${name}` }, name),
  );
  function update(content) {
    keys[2].hidden = content.validation_now === null;
    keys[1].hidden = keys[2].hidden && !content.validation.byteLength;
    repaint();
  }
  return { tools: [...keys, html("label", {}, logarithmic, "Log scale")], body: [plot], update };
});
