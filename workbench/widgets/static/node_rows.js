// A list of nodes with a bar for each, in which a click selects the node.

import { html, whole } from "./dom.js";

/** Gives each value's share of a bar, on a log scale from `low` to the largest of them. */
export function logShares(values, low) {
  const finite = values.filter((value) => typeof value === "number" && value > 0);
  const floor = Math.min(low, Math.min(...finite) / 2);
  const span = Math.log(Math.max(...finite, 1) / floor);
  return values.map((value) => (typeof value === "number" ? value && Math.log(value / floor) / span : 1));
}

/**
 * Returns the element, and `show(list, columns, selected)`. `list` is as from diagnosis_rows.py. A
 * column has a `title`, a `width`, and `text(row)` or `shares(rows)`; `right` aligns a number.
 */
export function nodeRows(send) {
  const head = html("div", { class: "wb-node-row wb-caption" });
  const body = html("div", { class: "wb-node-list" });
  const note = html("p", { class: "wb-caption" });
  const element = html("div", { class: "wb-node-rows" }, head, body, note);
  let built = "";

  function build({ rows, start, count, marked }, columns) {
    const cell = (column, text) => html("span", { class: column.right ? "wb-number" : "", title: text }, text);
    const bar = (share) => html("span", {}, html("i", { style: `width: ${100 * share}%` }));
    const shares = columns.map((column) => column.shares?.(rows));
    const lines = rows.map((row, i) => {
      const cells = columns.map((column, j) => (shares[j] ? bar(shares[j][i]) : cell(column, column.text(row))));
      const onclick = () => send("select", { node: row.node });
      const line = html("button", { type: "button", class: "wb-node-row", onclick }, ...cells);
      line.classList.toggle("wb-marked", i === marked);
      line.classList.toggle("wb-bad", Boolean(row.nan || row.infinite || row.relative === "inf"));
      return Object.assign(line, { value: row.node ?? "", disabled: !row.node || row.operator === "" });
    });
    element.style.setProperty("--columns", columns.map(({ width }) => width).join(" "));
    head.replaceChildren(...(rows.length ? columns : []).map((column) => cell(column, column.title)));
    body.replaceChildren(...lines);
    body.scrollTop = marked === null ? 0 : lines[marked].offsetTop - body.clientHeight / 2;
    const part = `Rows ${whole(start + 1)} to ${whole(start + rows.length)} of ${whole(count)}.`;
    note.textContent = count > rows.length ? part : count ? "" : "None.";
  }

  function show(list, columns, selected) {
    element.hidden = !list;
    if (!list) return;
    const wanted = JSON.stringify([list, columns]);
    if (built !== wanted) build(list, columns);
    built = wanted;
    for (const line of body.children) line.ariaPressed = line.value === selected;
  }
  return [element, show];
}
