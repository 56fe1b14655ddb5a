import { button, decimal, html, percent, readings, whole } from "../shared/dom.js";
import { keptPage } from "./buffer_list.js";
import { canvas } from "../shared/charts/canvas.js";
import { choice, segments, slider } from "../shared/inputs.js";
import { landscapeView } from "./landscape.js";
import { meters } from "../shared/charts/meters.js";
import { pagesOf } from "../shared/pages.js";
import { panel } from "../shared/panel.js";
import { axes, dots, hover, line } from "../shared/charts/plot.js";
import { linearScale } from "../shared/charts/scales.js";

const titleOf = (name) => name || "current";

/** A labelled list of the buffers for each role. */
function bufferChoices(labels, send) {
  const lists = Object.entries(labels).map(([role, label]) => {
    const [list, set] = choice(label, (name) => send("choose", { role, name }));
    return { role, set, element: html("label", {}, label, list) };
  });
  function show({ names, choices }) {
    const options = ["", ...names].map((name) => [name, titleOf(name)]);
    for (const { role, set } of lists) set(choices[role], options);
  }
  return [html("div", { class: "wb-row wb-ends" }, ...lists.map((list) => list.element)), show];
}

function blendPage(send, signal) {
  let [shown, area] = [{ points: [], choices: {} }, null];
  const [ends, showEnds] = bufferChoices({ first: "From", second: "To" }, send);
  const limits = { min: 0, max: 1, step: 0.01 };
  const [range, setShare] = slider("Blend", (share) => send("slide", { share }), limits);
  const [numbers, setNumbers] = readings("wb-blend-readings", ["Share", "Blend loss", "Accuracy"]);

  function paint(surface) {
    const here = shown.here ? [[shown.share, shown.here[0]]] : [];
    const finite = (points) => points.filter(([, loss]) => typeof loss === "number");
    const losses = finite([...shown.points, ...here]).map(([, loss]) => loss);
    const [low, high] = losses.length ? [Math.min(0, ...losses), Math.max(...losses)] : [0, 1];
    const label = `Share of ${titleOf(shown.choices.second)}`;
    const format = (share) => `${Math.round(100 * share)}%`;
    area = axes(surface, { low: 0, high: 1, label, format }, { low, high, label: "Loss" });
    surface.pen.fillStyle = surface.colour("warm");
    surface.pen.fillRect(area.x.at(range.value) - 0.5, area.top, 1, area.bottom - area.top);
    line(surface, area, finite(shown.points), "accent");
    dots(surface, area, finite(shown.points), "accent");
    dots(surface, area, finite(here), "warm", 5);
  }
  const [plot, repaint] = canvas("Loss between the two buffers", signal, paint);
  range.addEventListener("input", repaint);
  hover(plot, (x) => {
    const distance = ([share]) => Math.abs(area.x.at(share) - x);
    const [nearest] = area ? shown.points.toSorted((a, b) => distance(a) - distance(b)) : [];
    return nearest && `Loss ${decimal(nearest[1])} at ${percent(nearest[0])}`;
  });

  function show(content) {
    shown = { points: [], ...content };
    plot.hidden = !content.points;
    showEnds(content);
    setShare(content.share);
    const [loss, accuracy] = content.here ?? [];
    setNumbers([`${Math.round(100 * content.share)}%`, decimal(loss), percent(accuracy)]);
    repaint();
  }
  const apply = button("Apply blend", () => send("apply"), { class: "wb-primary" });
  const result = html("div", { class: "wb-bar" }, numbers, apply);
  return [[ends, html("div", { class: "wb-blend" }, plot, range), result], show];
}

function differencePage(send) {
  const [ends, showEnds] = bufferChoices({ first: "From", second: "To" }, send);
  const [table, showRows] = meters(
    ["Layer", "Relative", "Largest", "Cosine"],
    (relative, _, largest, cosine) => [percent(relative), decimal(largest, 2), decimal(cosine, 3)],
  );
  function show(content) {
    const lengths = content.rows.map(([, value]) => (typeof value === "number" ? value : 0));
    const scale = linearScale(0, Math.max(0, ...lengths), [0, 1], { count: 3 });
    const tickText = (tick) => `${+(100 * tick).toPrecision(3)}%`;
    showEnds(content);
    showRows(content, { ...scale, tickText });
  }
  const meaning = "The length of each layer's difference, over its length in the first buffer.";
  return [[ends, html("p", { class: "wb-caption" }, meaning), table], show];
}

function landscapePage(send, signal) {
  const spans = { one: "Around one", three: "Through three" };
  const [span, setSpan] = segments("Plane", spans, (value) =>
    send("span", { through_three: value === "three" }),
  );
  const [centre, showCentre] = bufferChoices({ centre: "Centre" }, send);
  const corners = { first: "First", second: "Second", third: "Third" };
  const [three, showThree] = bufferChoices(corners, send);
  const [view, showView] = landscapeView(signal);
  centre.append(button("Other directions", () => send("redirect")));
  function show(content) {
    setSpan(content.through_three ? "three" : "one");
    [centre.hidden, three.hidden] = [content.through_three, !content.through_three];
    view.hidden = Boolean(content.hint);
    for (const update of [showCentre, showThree, showView]) update(content);
  }
  return [[span, centre, three, view], show];
}

export default panel("buffers", "Buffers", ({ send, signal }) => {
  const titles = { kept: "Kept", blend: "Blend", difference: "Difference", landscape: "Landscape" };
  const [views, setView] = segments("View", titles, (view) => send("view", { view }));
  const [pages, showPage] = pagesOf({
    kept: keptPage(send),
    blend: blendPage(send, signal),
    difference: differencePage(send),
    landscape: landscapePage(send, signal),
  });
  const [hint, basis] = [html("p", { class: "wb-hint" }), html("span", { class: "wb-caption" })];
  const lag = html("p", { class: "wb-caption" });

  function update(content) {
    hint.textContent = content.hint ?? "";
    basis.textContent = content.basis ?? "";
    lag.hidden = content.copied_at == null;
    lag.textContent = `During training, “current” stays at step ${whole(content.copied_at)}.`;
    views.hidden = !content.view;
    setView(content.view);
    showPage(content.view, content);
  }
  return { tools: [views, basis], body: [...pages, lag, hint], update };
});
