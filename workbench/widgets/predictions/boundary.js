// What a model with two inputs predicts all over the plane, and what its hidden units see.

import { decimal, html, whole } from "../shared/dom.js";
import { canvas, trace, unpack } from "../shared/charts/canvas.js";
import { choice } from "../shared/inputs.js";
import { bitmap, channelsOf, fraction, signedInk } from "./pixels.js";
import { axes, key, series } from "../shared/charts/plot.js";
import { extent, ring, scatter } from "./scatter.js";

const UNITS_ACROSS = 3;

const pairsOf = (flat) => Array.from({ length: flat.length / 2 }, (_, i) => [flat[2 * i], flat[2 * i + 1]]);

/** A grid's first row lies at the bottom. */
function drawGrid(pen, sheet, left, top, width, height) {
  pen.save();
  pen.translate(left, top + height);
  pen.scale(1, -1);
  // The outermost points lie on the edges, and so in the middle of their pixels.
  pen.drawImage(sheet, 0.5, 0.5, sheet.width - 1, sheet.height - 1, 0, 0, width, height);
  pen.restore();
}

/** Gives the colour and the opacity of a prediction or a label. */
function inkFor(colour, { certainty, labels, grid }) {
  if (certainty) {
    const inks = Array.from({ length: 10 }, (_, i) => channelsOf(colour, series(i)));
    const unknown = channelsOf(colour, "edge");
    return (number, strength) => [inks[number % inks.length] ?? unknown, strength];
  }
  const [{ low, high }, ink] = [extent(labels ?? grid), signedInk(colour)];
  return (value, strength) => ink((2 * value - low - high) / (high - low || 1), strength);
}

function paintPlane(on, plane, selected) {
  const { pen, colour } = on;
  const [across, up] = plane.ranges.map(([low, high], i) => ({ low, high, label: plane.names[i], tight: true }));
  const area = axes(on, across, up, { right: 2, top: 2 });
  const box = [area.left, area.top, area.right - area.left, area.bottom - area.top];
  const place = ([x, y]) => [area.x.at(x), area.y.at(y)];
  const ink = inkFor(colour, plane);
  const strength = (i) => (plane.certainty ? 0.04 + 0.34 * plane.certainty[i] : 0.6);
  pen.fillStyle = colour("paper");
  pen.fillRect(...box);
  const shape = [plane.resolution, plane.resolution];
  drawGrid(pen, bitmap(shape, (i, put) => put(...ink(plane.grid[i], strength(i)))), ...box);
  Object.assign(pen, { strokeStyle: colour("quiet"), lineWidth: 1, lineJoin: "round" });
  for (const points of plane.lines) {
    trace(pen, pairsOf(unpack(Float32Array, points)).map(place));
    pen.stroke();
  }

  const places = pairsOf(plane.points).map(place);
  const [paper, text, radius] = [colour("paper"), colour("text"), places.length > 800 ? 2.4 : 3.4];
  plane.labels?.forEach((label, i) => {
    const wrong = plane.certainty && label >= 0 && label !== plane.predicted[i];
    const [channels, opacity] = ink(label, 1);
    pen.beginPath();
    pen.arc(...places[i], radius, 0, 2 * Math.PI);
    pen.fillStyle = `rgb(${channels.join(" ")} / ${opacity})`;
    pen.strokeStyle = wrong ? text : paper;
    pen.fill();
    pen.stroke();
  });
  ring(on, places[selected]);
  plane.area = area;
  return places;
}

function describePoint(plane, index, x, y) {
  const name = (value) => (plane.certainty ? (plane.classes?.[value] ?? value) : decimal(value, 3));
  if (index >= 0 && plane.labels) {
    return `label ${name(plane.labels[index])}\npredicted ${name(plane.predicted[index])}`;
  }
  const { left, right, top, bottom } = plane.area;
  const shares = [(x - left) / (right - left), (bottom - y) / (bottom - top)];
  if (shares.some((share) => share < 0 || share > 1)) return null;
  const [column, row] = shares.map((share) => Math.round(share * (plane.resolution - 1)));
  const at = [plane.area.x.value(x), plane.area.y.value(y)].map((value) => decimal(value, 3));
  return `at ${at.join(", ")}\npredicted ${name(plane.grid[row * plane.resolution + column])}`;
}

function paintUnits({ pen, width, height, colour }, units) {
  if (!units) return;
  const rows = Math.ceil(units.levels.length / UNITS_ACROSS);
  const [pitch, ink] = [Math.min((width + 4) / UNITS_ACROSS, (height + 4) / rows), signedInk(colour)];
  units.levels.forEach((bytes, unit) => {
    const levels = unpack(Int8Array, bytes);
    const corner = [unit % UNITS_ACROSS, Math.floor(unit / UNITS_ACROSS)].map((i) => i * pitch);
    const shape = [units.resolution, units.resolution];
    pen.fillStyle = colour("tint");
    pen.fillRect(...corner, pitch - 4, pitch - 4);
    const sheet = bitmap(shape, (i, put) => put(...ink(fraction(levels[i]), 0.85)));
    drawGrid(pen, sheet, ...corner, pitch - 4, pitch - 4);
  });
}

export function planeView(send, signal) {
  let [plane, selected] = [null, 0];
  const paint = (on) => plane && paintPlane(on, plane, selected);
  const [map, repaint] = scatter("Predictions over the plane", send, signal, paint, (...at) =>
    plane?.area && describePoint(plane, ...at),
  );
  const [tiles, repaintUnits] = canvas("Hidden units", signal, (on) => paintUnits(on, plane?.units));
  const [layer, setLayer] = choice("Hidden layer", (node) => send("layer", { node }));
  const [count, legend] = [html("span", { class: "wb-caption" }), html("div", { class: "wb-legend" })];
  const side = html("div", { class: "wb-units" }, layer, count, tiles);

  function show(picture, content) {
    plane = { ...picture };
    selected = content.selected.index;
    for (const name of ["grid", "certainty", "points", "labels", "predicted"]) {
      plane[name] &&= unpack(Float32Array, plane[name]);
    }
    const { units, classes = [], certainty, labels, grid } = plane;
    side.hidden = !units;
    if (units) {
      setLayer(units.layer, units.layers.map((name) => [name, name]));
      const some = units.levels.length < units.count ? `${units.levels.length} of ` : "";
      count.textContent = `${some}${whole(units.count)} hidden units`;
    }
    const { low, high } = extent(labels ?? grid);
    const ramp = [decimal(low, 3), html("i", { class: "wb-ramp" }), decimal(high, 3)];
    const keys = classes.map((name, i) => key(name, series(i)));
    const wrong = content.accuracy === null ? [] : [html("span", { class: "wb-key wb-outlined" }, "wrong")];
    legend.replaceChildren(...(certainty ? [...keys, ...wrong] : [html("span", { class: "wb-row wb-caption" }, ...ramp)]));
    repaint();
    repaintUnits();
  }
  const element = html("div", { class: "wb-plane" }, html("div", { class: "wb-map" }, legend, map), side);
  return { element, show };
}
