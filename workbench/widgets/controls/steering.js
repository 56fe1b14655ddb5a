// The controls that are a click away: single steps, the optimizer, the batch size, and layers.

import { canvas } from "../shared/charts/canvas.js";
import { axes, line } from "../shared/charts/plot.js";
import { button, html, textField, whole } from "../shared/dom.js";
import { choice, entry } from "../shared/inputs.js";

const group = (caption, ...parts) =>
  html(
    "div",
    { class: "wb-field" },
    html("div", { class: "wb-caption" }, caption),
    html("div", { class: "wb-row" }, ...parts),
  );

/** A checkbox for each layer, which is ticked while it trains. */
function layerBoxes(send) {
  const named = { role: "group", "aria-label": "Layers that train" };
  const list = html("div", { class: "wb-trained", ...named });
  let [listed, waiting, known] = ["", 0, []];
  function show() {
    if (waiting) return;
    list.querySelectorAll("input").forEach((box, i) => {
      const [, share] = known[i];
      Object.assign(box, { checked: share === 1, indeterminate: share > 0 && share < 1 });
    });
  }
  function labelled([name]) {
    async function onchange({ target }) {
      waiting++;
      await send("set_layer", { name, trainable: target.checked });
      waiting--;
      show();
    }
    const box = html("input", { type: "checkbox", onchange, "aria-label": `Train ${name}` });
    return html("label", { title: name }, box, html("span", {}, name));
  }
  function set(layers) {
    known = layers;
    const names = JSON.stringify(layers.map(([name]) => name));
    if (names !== listed) list.replaceChildren(...layers.map(labelled));
    listed = names;
    show();
  }
  return [list, set];
}

function paintRates(surface, { points, range, limits, suggestion }) {
  const across = { low: range[0], high: range[1] * 0.99, log: true, label: "Learning rate" };
  const plot = axes(surface, across, { low: limits[0], high: limits[1], label: "Loss" });
  const { pen } = surface;
  pen.beginPath();
  pen.rect(plot.left, plot.top, plot.right - plot.left, plot.bottom - plot.top);
  pen.clip();
  pen.globalAlpha = 0.3;
  line(surface, plot, points, "series-0", 1);
  pen.globalAlpha = 1;
  line(surface, plot, points.map(([rate, , smoothed]) => [rate, smoothed]), "series-0");
  pen.setLineDash([3, 3]);
  if (suggestion) line(surface, plot, [plot.top, plot.bottom].map((y) => [suggestion, plot.y.value(y)]), "quiet", 1);
}

/** The range test's plot and verdict, and a function that takes `content.rates`. */
export function rateCard(send, signal) {
  let shown = null;
  const [frame, repaint] = canvas("Loss by learning rate", signal, (surface) => shown?.points.length && paintRates(surface, shown));
  const verdict = html("span");
  const use = button("", () => send("set_learning_rate", { text: String(shown.suggestion) }));
  const close = button("", () => send("close_rates"));
  const card = html("div", { class: "wb-rates" }, html("div", { class: "wb-bar" }, verdict, use, close), frame);
  function show(rates) {
    card.hidden = !(shown = rates);
    if (!rates) return;
    const { testing, suggestion } = rates;
    const found = suggestion ? "A good rate is about a tenth of the one with the lowest loss." : "No rate lowered the loss clearly.";
    verdict.textContent = testing ? "Trying rates on a copy of the session…" : found;
    [use.hidden, use.textContent] = [!suggestion, `Use ${suggestion}`];
    close.textContent = testing ? "Cancel" : "Close";
    repaint();
  }
  return [card, show];
}

/** Returns the element, and a function that takes `content.more` and whether there is data. */
export function steering(send) {
  const run = () => send("run", { text: count.value });
  const count = textField({ "aria-label": "Number of steps", value: "100" }, run);
  const [runner, backward, update, reset, evaluate] = [
    button("Run", run),
    button("Forward and backward", () => send("train_step"), { title: "Adds to the gradients" }),
    button("Optimizer step", () => send("optimizer_step")),
    button("Reset gradients", () => send("reset_grad")),
    button("Evaluate", () => send("evaluate")),
  ];
  const findRate = button("Find a rate", () => send("test_rates"), { title: "Tries rising learning rates on a copy of the session" });
  const [optimizer, setOptimizer] = choice("Optimizer", (name) => send("set_optimizer", { name }));
  const [batch, setBatch] = entry("Batch size", (text) => send("set_batch_size", { text }));
  const [layers, setLayers] = layerBoxes(send);
  const hidden = html("span", { class: "wb-caption" });
  const pattern = textField({ "aria-label": "Pattern of parameters", placeholder: "encoder.*" });
  const choose = (trainable) => () => send("set_pattern", { patterns: pattern.value, trainable });
  const matching = [pattern, button("Freeze", choose(false)), button("Unfreeze", choose(true))];

  const element = html(
    "div",
    { class: "wb-more" },
    group("Number of steps", count, runner),
    group("Single steps", html("div", { class: "wb-joined" }, backward, update, reset), evaluate),
    html("hr"),
    group("Optimizer", optimizer, findRate),
    group("Batch size", batch),
    group("Parameters by name or pattern", ...matching),
    group("Layers that train", layers, hidden),
  );

  function set(more, hasData) {
    for (const part of [count, runner, backward, evaluate, findRate]) part.disabled = !hasData;
    const names = [...new Set([...more.optimizers, more.optimizer])];
    setOptimizer(more.optimizer, names.map((name) => [name, name]));
    optimizer.title = more.settings;
    setBatch(more.batch_size);
    batch.disabled = more.batch_size === null;
    setLayers(more.layers);
    hidden.textContent = `and ${whole(more.layer_count - more.layers.length)} more`;
    hidden.hidden = more.layer_count === more.layers.length;
  }
  return [element, set];
}
