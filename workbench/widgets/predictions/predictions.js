import { decimal, html, percent, whole } from "../shared/dom.js";
import { planeView } from "./boundary.js";
import { confusionMatrix } from "./confusion.js";
import { entry, segments } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { fitView, residualsView } from "./residuals.js";
import { sampleBrowser, verdictOn } from "./sample_browser.js";

const VIEWS = {
  boundary: ["Boundary", planeView],
  surface: ["Surface", planeView],
  fit: ["Fit", fitView],
  samples: ["Samples", sampleBrowser],
  worst: ["Worst", sampleBrowser],
  confusion: ["Confusion", confusionMatrix],
  residuals: ["Residuals", residualsView],
};

export default panel("predictions", "Predictions", ({ send, signal }) => {
  const titles = Object.fromEntries(Object.entries(VIEWS).map(([view, [title]]) => [view, title]));
  const [views, setView] = segments("View", titles, (view) => send("view", { view }));
  const [row, setRow] = entry("Sample", (row) => send("go_to", { row }), { inputmode: "numeric" });
  const [scope, said] = [html("span", { class: "wb-caption" }), html("span", { "data-reading": "Sample" })];
  const [stage, below] = [html("div", { class: "wb-stage" }), html("div")];
  const selection = html("div", { class: "wb-row wb-selection" }, html("label", {}, "Sample", row), said);
  const hint = html("p", { class: "wb-hint" });
  const made = new Map();

  function update(content) {
    hint.textContent = content.hint ?? "";
    views.hidden = selection.hidden = stage.hidden = Boolean(content.hint);
    if (content.hint) return;
    for (const each of [...views.children]) if (!content.views.includes(each.value)) each.remove();
    setView(content.view);
    const { accuracy, perplexity, selected, picture } = content;
    const score = perplexity === null ? `${percent(accuracy)} right` : `perplexity ${decimal(perplexity, 3)}`;
    scope.textContent = content.scope + (accuracy === null ? "" : ` · ${score}`);
    setRow(whole(selected.row));
    said.textContent = verdictOn(selected);
    said.classList.toggle("wb-wrong", selected.wrong);

    const make = VIEWS[content.view][1];
    if (!made.has(make)) made.set(make, make(send, signal));
    const view = made.get(make);
    if (stage.firstChild !== view.element) {
      stage.replaceChildren(view.element);
      below.replaceChildren(view.below ?? "");
    }
    view.element.hidden = !picture;
    if (picture) view.show(picture, content);
  }
  return { tools: [views, scope], body: [hint, stage, selection, below], update };
});
