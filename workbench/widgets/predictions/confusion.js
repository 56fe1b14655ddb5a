// A confusion matrix whose cells and headings choose samples.

import { button, html, percent, whole } from "../shared/dom.js";

const OTHERS = -1; // as in analysis/predictions.py
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const briefly = (count) => (count < 1e4 ? whole(count) : count.toLocaleString("en-US", { notation: "compact" }));

export function confusionMatrix(send) {
  const grid = html("div", { class: "wb-matrix", role: "group", "aria-label": "Confusion matrix" });
  const note = html("p", { class: "wb-caption" });
  let [built, cells, recalls] = ["", [], []];

  // The matrix is one stop for Tab, and arrows move within it.
  function move(event, row, column) {
    const [down, across] = MOVES[event.key] ?? [];
    const next = cells[row + down]?.[column + across];
    if (!next) return;
    event.preventDefault();
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }

  function build({ classes, names }) {
    const choose = (label, predicted) => () =>
      label !== OTHERS && predicted !== OTHERS && send("filter", { label, predicted });
    const heading = (kind, i, onclick) =>
      button(html("span", {}, names[i]), onclick, { class: `wb-${kind}`, title: names[i], "aria-label": `${kind} ${names[i]}` });
    cells = classes.map((label, row) =>
      classes.map((predicted, column) =>
        button("", choose(label, predicted), {
          class: row === column && label !== OTHERS ? "wb-cell wb-right" : "wb-cell",
          tabindex: row || column ? -1 : 0,
          "aria-disabled": label === OTHERS || predicted === OTHERS,
          onkeydown: (event) => move(event, row, column),
        }),
      ),
    );
    recalls = classes.map(() => html("span", { class: "wb-caption" }));
    const caption = (text, kind) => html("span", { class: `wb-caption wb-${kind}` }, text);
    grid.style.setProperty("--classes", classes.length);
    grid.classList.toggle("wb-slanted", classes.length > 4 && names.some((name) => name.length > 3));
    grid.replaceChildren(
      caption("Predicted", "across"),
      caption("Label", "corner"),
      ...classes.map((predicted, i) => heading("predicted", i, choose(null, predicted))),
      caption("Recall", "corner"),
      ...classes.flatMap((label, i) => [heading("labelled", i, choose(label, null)), ...cells[i], recalls[i]]),
    );
  }

  function show(matrix) {
    const { classes, names, counts } = matrix;
    if (built !== (built = JSON.stringify([classes, names]))) build(matrix);
    const mistakes = counts.flatMap((line, i) => line.filter((_, j) => i !== j && Math.min(classes[i], classes[j]) >= 0));
    const worst = Math.max(...mistakes, 1);
    counts.forEach((line, i) => {
      const total = line.reduce((sum, count) => sum + count);
      line.forEach((count, j) => {
        const share = classes[i] < 0 || classes[j] < 0 ? 0 : count / (i === j ? total || 1 : worst);
        cells[i][j].textContent = count ? briefly(count) : "";
        cells[i][j].title = cells[i][j].ariaLabel = `${names[i]} taken for ${names[j]}: ${whole(count)}`;
        cells[i][j].style.setProperty("--share", `${share && 8 + 47 * share}%`);
      });
      recalls[i].textContent = total && classes[i] >= 0 ? percent(line[i] / total) : "";
    });
    const partly = classes.includes(OTHERS) ? `The ${classes.length - 1} most confused of ${whole(matrix.of)} classes. ` : "";
    note.textContent = `${partly}Click a cell or a name to see its samples.`;
  }
  return { element: html("div", { class: "wb-confusion" }, grid, note), show };
}
