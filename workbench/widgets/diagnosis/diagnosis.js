import { button, decimal, html, percent, textField, whole } from "../shared/dom.js";
import { entry, segments } from "../shared/inputs.js";
import { logShares, nodeRows } from "./node_rows.js";
import { panel } from "../shared/panel.js";

const VIEWS = { numbers: "NaN and infinity", compare: "Compare", profile: "Profile" };
const PARTS = { activations: "Activations", weights: "Weights", graph: "Graph" };
const HINTS = {
  numbers: "A step that meets NaN or infinity is not taken: training pauses, and its cause shows here.",
  compare: "Set this model against another, such as its quantised copy, and see where they part.",
  profile: "See which nodes take the time.",
};

const words = (title, width, text) => ({ title, width: `minmax(0, ${width}fr)`, text });
const figure = (title, width, text) => ({ title, width: `${width}px`, text, right: true });
const bars = (title, shares) => ({ title, width: "minmax(0, 3fr)", shares });
const compact = (count) => count.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }).replace("B", "G");
const duration = (seconds) => (seconds < 1e-3 ? `${(seconds * 1e6).toFixed(1)} µs` : `${(seconds * 1e3).toFixed(2)} ms`);
const size = (value) => (value === "inf" ? "∞" : decimal(value, 3));

const NODE = words("Node", 7, (row) => row.node);
const differences = (title, noteWidth) => [
  words(title, 8, (row) => row.name),
  words("", noteWidth, (row) => row.note),
  bars("Log scale", (rows) => logShares(rows.map((row) => row.relative), 1e-4)),
  figure("Relative", 60, (row) => size(row.relative)),
  figure("Largest", 60, (row) => size(row.largest)),
];
const COLUMNS = {
  numbers: [
    NODE,
    words("Operator", 2, (row) => row.operator),
    bars("Log scale", (rows) => logShares(rows.map((row) => row.peak), 0.1)),
    figure("Largest", 64, (row) => size(row.peak)),
    figure("NaN", 48, (row) => whole(row.nan)),
    figure("Infinite", 48, (row) => whole(row.infinite)),
  ],
  activations: differences("Value", 2),
  weights: differences("Weight", 4),
  graph: [
    words("Difference", 4, (row) => row.what),
    words("This model", 3, (row) => row.first),
    words("The other", 3, (row) => row.second),
  ],
  profile: [
    NODE,
    words("Operator", 2, (row) => `${row.operator}${row.native ? "" : " (NumPy)"}`),
    bars("", (rows, top) => rows.map((row) => row.share / top.share)),
    figure("Share", 48, (row) => percent(row.share)),
    figure("Time", 68, (row) => (row.seconds ? duration(row.seconds) : "fused")),
    figure("Forward FLOPs", 84, (row) => (row.flops ? compact(row.flops) : "")),
  ],
};

function refusalCard(send) {
  let shown = {};
  const [title, cause, advice] = [html("h4"), html("p"), html("p")];
  const back = button("", () => send("go_back"));
  const slower = button("", () => send("slow_down", { rate: shown.rate }));
  const ways = html("div", { class: "wb-row" }, back, slower);
  const card = html("div", { class: "wb-refusal", role: "alert" }, title, cause, advice, ways);
  function show(refusal) {
    card.hidden = !refusal;
    if (!refusal) return;
    shown = refusal;
    title.textContent = `${refusal.finding}. Training paused after step ${whole(refusal.step)}.`;
    cause.textContent = refusal.cause ?? "";
    advice.textContent = `That step changed nothing. ${refusal.advice ?? ""}`;
    back.hidden = typeof refusal.back !== "number";
    back.textContent = `Go back to step ${whole(refusal.back)}`;
    slower.hidden = !refusal.rate;
    slower.textContent = `Lower the learning rate to ${refusal.rate}`;
    ways.hidden = back.hidden && slower.hidden;
  }
  return [card, show];
}

export default panel("diagnosis", "Diagnosis", ({ send }) => {
  let [shown, part] = [{}, "activations"];
  const [views, setView] = segments("View", VIEWS, (view) => send("view", { view }));
  const stop = button("Stop", () => send("stop"));

  const compare = () => send("compare", { path: path.value });
  const path = textField({ "aria-label": "Other model", placeholder: "Path of another .onnx file" }, compare);
  const check = button("Check the samples", () => send("check"));
  const withStart = button("Compare with the start", () => send("compare"));
  const timeStep = button("Time a training step", () => send("profile", { training: true }));
  const actions = {
    numbers: [check],
    compare: [path, button("Compare with the file", compare), withStart],
    profile: [button("Time a run", () => send("profile", { training: false })), timeStep],
  };
  const bar = html("div", { class: "wb-row" }, ...Object.values(actions).flat());

  const [parts, setPart] = segments("Part", PARTS, (chosen) => {
    part = chosen;
    update(shown);
  });
  const [tolerance, setTolerance] = entry("Tolerance", (text) => send("tolerance", { text }));
  const options = html("div", { class: "wb-bar" }, parts, html("label", {}, "Tolerance", tolerance));
  const [card, showRefusal] = refusalCard(send);
  const [list, showList] = nodeRows(send);
  const verdict = html("p", { class: "wb-hint", "data-reading": "Verdict" });
  const scope = html("p", { class: "wb-caption", "data-reading": "Scope" });
  const outdated = html("p", { class: "wb-hint wb-outdated", "data-reading": "Outdated" });

  function update(content) {
    const { view, result, refusal } = (shown = content);
    setView(view);
    setPart(part);
    setTolerance(content.tolerance);
    for (const [name, own] of Object.entries(actions)) own.forEach((each) => (each.hidden = name !== view));
    check.hidden ||= !content.has_data;
    withStart.hidden ||= !content.trains;
    timeStep.hidden ||= !content.trains || !content.has_data;
    stop.hidden = !content.busy;
    options.hidden = view !== "compare" || !result;
    showRefusal(refusal);
    const told = view === "profile" ? result && `${duration(result.seconds)} in all.` : result?.verdict;
    verdict.textContent = told ?? (refusal || result ? "" : HINTS[view]);
    outdated.textContent = result?.outdated ? "Out of date: the parameters have changed since this was measured." : "";
    verdict.classList.toggle("wb-harmful", Boolean(result?.harmful));
    scope.textContent = result?.scope ?? "";
    showList(result?.[view === "compare" ? part : "nodes"], COLUMNS[view === "compare" ? part : view], content.node);
  }
  return { tools: [views, stop], body: [card, bar, outdated, verdict, options, scope, list], update };
});
