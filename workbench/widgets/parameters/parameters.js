import { button, decimal, html, percent, textField, whole } from "../shared/dom.js";
import { choice, segments, toggle } from "../shared/inputs.js";
import { meters } from "../shared/charts/meters.js";
import { pagesOf } from "../shared/pages.js";
import { panel } from "../shared/panel.js";
import { parameterMap } from "./parameter_map.js";
import { tensorView } from "../shared/charts/tensor.js";

// The label of each, the words around its amount, and the amount to begin with.
const EDITS = {
  prune: ["Prune", "the smallest", "%", "50"],
  scale: ["Scale", "by", "", "0.5"],
  add_noise: ["Add noise", "of deviation", "", "0.01"],
  fill: ["Fill", "with", "", "0"],
  reinitialize: ["Reinitialise"],
};
const RATIO_SCALE = {
  at: (ratio) => (Math.log10(ratio) + 6) / 6,
  ticks: [1e-6, 1e-3, 1],
  tickText: (tick) => (tick < 1e-3 ? "1e−6" : tick),
};
const SHARE_SCALE = { at: (share) => share, ticks: [0, 0.5, 1], tickText: (x) => `${100 * x}%` };

const capitalised = (words) => words[0].toUpperCase() + words.slice(1).replaceAll("_", " ");

function editRow(send) {
  let name;
  const options = Object.entries(EDITS).map(([value, [text]]) => html("option", { value }, text));
  const apply = () => send("edit", { how: how.value, name, amount: amount.value });
  const how = html("select", { "aria-label": "Edit", onchange: () => reword() }, ...options);
  const amount = textField({ "aria-label": "Amount", inputmode: "decimal" }, apply);
  const [before, after] = [html("span"), html("span")];
  let trainedOn = false;
  const undo = button("Undo", () => send(trainedOn ? "before_edit" : "undo"), { class: "wb-last" });
  function reword() {
    [, before.textContent, after.textContent, amount.value] = [...EDITS[how.value], "", "", ""];
    for (const part of [before, amount, after]) part.hidden = !(part.textContent || part.value);
  }
  reword();
  const parts = [how, before, amount, after, button("Apply", apply), undo];
  const row = html("div", { class: "wb-row wb-edit" }, ...parts);
  function show({ selected, editable, undoable: [last], edited_at: step }) {
    name = selected;
    row.hidden = !editable;
    trainedOn = !last && typeof step === "number";
    undo.disabled = !last && !trainedOn;
    undo.textContent = trainedOn ? `Back to step ${whole(step)}` : "Undo";
    undo.title = last ? `Undo: ${last}` : trainedOn ? "To before the edit. The training since stays on the timeline" : "";
  }
  return [row, show];
}

function pruningRow(send) {
  let name;
  const text = html("span");
  const lift = button("Lift", () => send("unprune", { names: name }), { title: "Let training move the zeros again" });
  const liftAll = button("Lift all", () => send("unprune", { names: "*" }));
  const row = html("div", { class: "wb-row wb-pruning" }, text, lift, liftAll);
  function show({ selected, pruned, pruned_tensors: count }) {
    name = selected;
    const others = count - (pruned ? 1 : 0);
    const own = pruned ? `Pruning holds ${percent(pruned)} of this tensor at zero.` : "";
    const rest = `${whole(others)} other ${others === 1 ? "tensor is" : "tensors are"} pruned.`;
    text.textContent = others ? `${own} ${rest}`.trim() : own;
    [row.hidden, lift.hidden, liftAll.hidden] = [!count, !pruned, !others];
  }
  return [row, show];
}

function tensorPage(tensors, send, signal) {
  const choices = tensors.map(([name, shape, , label, storage]) => [name, `${label} ${shape} ${storage}`.trim()]);
  const [tensor, setTensor] = choice("Parameter", (name) => send("select", { name }));
  const [quantity, setQuantity] = choice("Quantity", (quantity) => send("show", { quantity }));
  const [folding, setFolded] = toggle("As images", (folded) => send("fold", { folded }));
  const [view, showPicture] = tensorView(signal);
  const [edits, showEdits] = editRow(send);
  const [pruning, showPruning] = pruningRow(send);
  function show(content) {
    setTensor(content.selected, choices);
    setQuantity(content.quantity, content.quantities.map((each) => [each, capitalised(each)]));
    setFolded(content.folded);
    folding.hidden = !content.folds_into;
    folding.lastChild.textContent = `As ${content.folds_into}`;
    showPicture(content.picture);
    showEdits(content);
    showPruning(content);
  }
  return [[html("div", { class: "wb-row wb-pick" }, tensor, quantity, folding), view, edits, pruning], show];
}

function updatesPage(send) {
  const [table, showRows] = meters(
    ["Parameter", "Ratio", "Weight", "Gradient"],
    (...numbers) => numbers.slice(0, 3).map((number) => decimal(number, 2)),
    (name) => send("select", { name }),
  );
  const caption = html("p", { class: "wb-caption" });
  function show(content) {
    showRows(content, RATIO_SCALE, content.selected);
    const basis = content.sampled ? ", of a sample" : "";
    caption.textContent =
      "The size of one optimizer step from the last gradients, over the size of the weight. " +
      `Around 0.001 is usual. Sizes are root mean squares${basis}.`;
  }
  return [[caption, table], show];
}

function unitsPage(send) {
  const [table, showRows] = meters(
    ["Activation", "Share", "Dead", "Units"],
    (share, dead, units) => [percent(share), whole(dead), whole(units)],
    (node) => send("select_node", { node }),
  );
  const caption = html("p", { class: "wb-caption" });
  function show(content) {
    showRows(content, SHARE_SCALE, content.node);
    caption.textContent =
      `Units or channels that are never positive on ${whole(content.samples)} samples, ` +
      "or that keep a tanh or a sigmoid at one end.";
  }
  return [[caption, table], show];
}

export default panel("parameters", "Parameters", ({ model, send, signal }) => {
  const tensors = model.get("_tensors");
  const titles = { tensor: "Tensor", updates: "Update ratios", units: "Dead units" };
  const [views, setView] = segments("View", titles, (view) => send("view", { view }));
  const [map, showMap] = parameterMap(tensors, signal, (name) => send("select", { name }));
  const [pages, showPage] = pagesOf({
    tensor: tensorPage(tensors, send, signal),
    updates: updatesPage(send),
    units: unitsPage(send),
  });
  const hint = html("p", { class: "wb-hint" });

  function update(content) {
    hint.textContent = content.hint ?? "";
    views.hidden = map.hidden = !content.view;
    setView(content.view);
    if (content.view) showMap(content.selected, content.kinds);
    showPage(content.hint ? null : content.view, content);
  }
  return { tools: [views], body: [map, ...pages, hint], update };
});
