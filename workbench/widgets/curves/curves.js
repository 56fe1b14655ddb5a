import { button, html } from "../shared/dom.js";
import { segments, slider, toggle } from "../shared/inputs.js";
import { linePlot, pointsOf } from "../shared/charts/lines.js";
import { panel } from "../shared/panel.js";
import { key } from "../shared/charts/plot.js";
import { branchInk } from "../shared/charts/steps.js";

function branchCurves({ training, validation, ...branch }) {
  const look = { ink: branchInk(branch), behind: true };
  return [
    { ...look, label: `${branch.name}, validation`, points: pointsOf(validation), dashed: true },
    { ...look, label: branch.name, points: pointsOf(training) },
  ];
}

function ownCurves({ training, validation, now, step, quantity }) {
  const ring = typeof now === "number" ? [{ step, low: now, mean: now, high: now }] : [];
  const label = quantity === "learning_rate" ? "learning rate" : "training";
  return [
    { label, ink: "accent", points: pointsOf(training), band: true },
    { label: "validation", ink: "warm", points: pointsOf(validation), band: true, dotSpacing: 9 },
    { label: "now", ink: "warm", points: ring, ring: true },
  ];
}

export default panel("curves", "Curves", ({ model, send, signal }) => {
  const zoom = (range) => send("zoom", range);
  const move = (how) => send("move", how);
  const [plot, show] = linePlot("The curves, by step", signal, { zoom, move });
  const [smoothing, setSmoothing] = slider(
    "Smoothing",
    (smoothing) => send("smooth", { smoothing }),
    { min: 0, max: 0.98, step: 0.02 },
  );
  const [log, setLog] = toggle("Log scale", (log) => send("set_log", { log }));
  const zooms = html(
    "div",
    { class: "wb-joined", role: "group", "aria-label": "Zoom of the curves" },
    button("−", () => move({ scale: 2 }), { "aria-label": "More steps", title: "Zoom out" }),
    button("+", () => move({ scale: 0.5 }), {
      "aria-label": "Fewer steps",
      title: "Zoom in, or drag across the curves",
    }),
    button("All", () => zoom({}), { "aria-label": "All steps" }),
  );
  const chooser = html("div", { class: "wb-quantities" });
  const legend = html("div", { class: "wb-curve-keys" });
  const hint = html("p", { class: "wb-hint" });
  let [listed, setQuantity, keyed, behind] = ["", null, "", []];

  function listQuantities(quantities) {
    if (JSON.stringify(quantities) === listed) return;
    listed = JSON.stringify(quantities);
    const focused = chooser.contains(document.activeElement) && document.activeElement.value;
    const brief = (title) => title.replace(/^Validation (.)/, (_, first) => first.toUpperCase());
    const options = Object.fromEntries(Object.entries(quantities).map(([k, v]) => [k, brief(v)]));
    let buttons;
    [buttons, setQuantity] = segments("Curve", options, (quantity) => send("show", { quantity }));
    chooser.replaceChildren(buttons);
    [...buttons.children].find(({ value }) => value === focused)?.focus({ preventScroll: true });
  }

  function listKeys(own, branches) {
    const keys = [
      ...own.filter(({ points }) => points.length).map(({ label, ink }) => [label, ink]),
      ...branches.map((branch) => [branch.name, branchInk(branch)]),
    ];
    if (JSON.stringify(keys) === keyed) return;
    keyed = JSON.stringify(keys);
    legend.replaceChildren(...keys.map(([label, ink]) => key(label, ink)));
    keys.forEach(([label], i) => legend.children[i].classList.toggle("wb-now", label === "now"));
  }

  function update(content) {
    hint.textContent = content.obstacle ?? "";
    plot.hidden = Boolean(content.obstacle);
    plot.classList.toggle("wb-idle", Boolean(content.idle || content.obstacle));
    if (content.obstacle) return;
    const { marks = [], branches = [] } = model.get("backdrop");
    const { steps, window, quantity, share, ceiling } = content;
    const own = ownCurves(content);
    listQuantities(content.quantities);
    setQuantity(quantity);
    setSmoothing(content.smoothing);
    setLog(content.log);
    smoothing.disabled = quantity !== "loss";
    log.firstChild.disabled = share;
    listKeys(own, branches);
    show({
      curves: [...behind, ...own],
      title: content.quantities[quantity],
      absence: steps ? "There are no values here." : "Press Train, and the curves appear here.",
      fromZero: quantity === "learning_rate" || (quantity === "loss" && !window),
      log: content.log,
      ...{ steps, window, marks, share, ceiling },
    });
  }

  function takeBackdrop() {
    behind = (model.get("backdrop").branches ?? []).flatMap(branchCurves);
    if (setQuantity) update(model.get("content"));
  }
  takeBackdrop();
  model.on("change:backdrop", takeBackdrop);
  signal.addEventListener("abort", () => model.off("change:backdrop", takeBackdrop));

  const tools = [chooser, html("label", {}, "Smoothing", smoothing), log, zooms];
  return { tools, body: [hint, plot, legend], update };
});
