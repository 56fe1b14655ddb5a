import { button, html, whole } from "../shared/dom.js";
import { choice } from "../shared/inputs.js";
import { graphView } from "./graph_view.js";
import { panel } from "../shared/panel.js";

const joined = (...buttons) => html("div", { class: "wb-joined" }, ...buttons);
const named = (text, name, onclick) => button(text, onclick, { "aria-label": name, title: name });

function searchBar(send) {
  const next = (step) => send("next", { step });
  const field = html("input", {
    type: "text",
    spellcheck: false,
    placeholder: "Search",
    "aria-label": "Search nodes",
    oninput: () => send("search", { text: field.value }),
    onkeydown: (event) =>
      event.key === "Enter" && !event.isComposing && next(event.shiftKey ? -1 : 1),
  });
  const count = html("span", { class: "wb-caption", "data-reading": "Matches", role: "status" });
  const steps = joined(
    named("↑", "Previous match", () => next(-1)),
    named("↓", "Next match", () => next(1)),
  );
  let started = false;
  function show({ query, found, match }) {
    if (!started) field.value = query;
    started = true;
    count.hidden = !query.trim();
    steps.hidden = !found;
    count.textContent = match ? `${whole(match)} of ${whole(found)}` : `${whole(found)} found`;
  }
  return [[field, count, steps], show];
}

function colourKey() {
  const [low, high] = ["Lowest", "Highest"].map((end) => html("span", { "data-reading": end }));
  const [ramp, caption] = [html("i", { class: "wb-shades" }), html("span")];
  const scale = html("span", { class: "wb-row" }, low, ramp, high);
  const element = html("div", { class: "wb-legend wb-caption" }, scale, caption);
  function show(legend) {
    element.hidden = !legend;
    if (!legend) return;
    [low.textContent, high.textContent] = [legend.low, legend.high];
    caption.textContent = legend.caption + (legend.logarithmic ? " Log scale." : "");
  }
  return [element, show];
}

export default panel("graph", "Graph", ({ model, send, signal }) => {
  const graph = graphView(send, signal);
  const [search, showSearch] = searchBar(send);
  const [colours, showColour] = choice("Colour by", (measure) => send("colour", { measure }));
  const [legend, showLegend] = colourKey();
  const remark = html("p", { class: "wb-hint" });
  const folds = joined(
    named("Fold", "Fold all", () => send("fold_all")),
    named("Unfold", "Unfold all", () => send("unfold_all")),
  );
  const widen = button(
    "↔",
    () => widen.setAttribute("aria-pressed", widen.ariaPressed !== "true"),
    {
      class: "wb-widen",
      title: "Full width",
      "aria-label": "Full width",
      "aria-pressed": false,
    },
  );
  const zooms = joined(
    named("−", "Zoom out", () => graph.zoom(-1)),
    named("+", "Zoom in", () => graph.zoom(1)),
    button("Fit", graph.fit),
  );
  legend.hidden = folds.hidden = true;

  let drawing = {};
  function update(content) {
    if (drawing.number !== content.number) drawing = JSON.parse(model.get("drawing"));
    if (drawing.number !== content.number) return; // the content for a new drawing is on its way
    showSearch(content);
    showColour(content.colour, content.colours);
    showLegend(content.legend);
    remark.textContent = content.remark;
    folds.hidden = !content.folds;
    graph.show(drawing, content);
  }
  const bar = html("div", { class: "wb-row" }, ...search, colours);
  return {
    tools: [folds, zooms, joined(widen)],
    body: [bar, graph.element, legend, remark],
    update,
  };
});
