// A list of nodes with a bar for each, in which a click selects the node.

import { button, html, longName, whole } from "../shared/dom.js";

/** Gives each value's share of a bar, on a log scale from `low` to the largest of them. */
export function logShares(values, low) {
  const finite = values.filter((value) => typeof value === "number" && value > 0 && value < 1e38); // not a mask's
  const floor = Math.min(low, Math.min(...finite) / 2);
  const span = Math.log(Math.max(...finite, 1) / floor);
  return values.map((value) => (typeof value === "number" ? value && Math.min(Math.log(value / floor) / span, 1) : 1));
}

/**
 * Returns the element, and `show(list, columns, selected)`. `list` is as from diagnosis_rows.py. A
 * column has a `title`, a `width`, and `text(row)` or `shares(rows)`; `right` aligns a number.
 */
export function nodeRows(send) {
  const head = html("div", { class: "wb-node-row wb-caption" });
  const body = html("div", { class: "wb-node-list" });
  const note = html("p", { class: "wb-caption" });
  let listed;
  const turner = (text, name, to) =>
    button(text, () => send("page", { part: listed.part, page: to(listed) }), { "aria-label": name, title: name });
  const turners = [
    turner("«", "First page", () => 0),
    turner("‹", "Previous page", ({ page }) => page - 1),
    turner("›", "Next page", ({ page }) => page + 1),
    turner("»", "Last page", ({ last_page }) => last_page),
  ];
  const pager = html("div", { class: "wb-joined" }, ...turners);
  const element = html("div", { class: "wb-node-rows" }, head, body, html("div", { class: "wb-bar" }, note, pager));
  let built = "";

  function build({ rows, top, start, count, marked, page, last_page }, columns) {
    const cell = (column, text) => html("span", { class: column.right ? "wb-number" : "", title: text }, column === columns[0] ? longName(text) : text);
    const bar = (share) => html("span", {}, html("i", { style: `width: ${100 * share}%` }));
    const shares = columns.map((column) => column.shares?.(rows, top));
    const lines = rows.map((row, i) => {
      const cells = columns.map((column, j) => (shares[j] ? bar(shares[j][i]) : cell(column, column.text(row))));
      const onclick = () => send("select", { node: row.node });
      const line = html("button", { type: "button", class: "wb-node-row", onclick }, ...cells);
      line.classList.toggle("wb-marked", i === marked);
      line.classList.toggle("wb-bad", Boolean(row.nan || row.infinite || row.relative === "inf"));
      return Object.assign(line, { value: row.node ?? "", disabled: !row.node || row.operator === "" });
    });
    const longest = ({ text }) => Math.max(0, ...rows.map((row) => text(row).length));
    const widths = columns.map((column) => (column.right ? `max(${column.width}, ${7.5 * longest(column)}px)` : column.width));
    element.style.setProperty("--columns", widths.join(" "));
    head.replaceChildren(...(rows.length ? columns : []).map((column) => cell(column, column.title)));
    body.replaceChildren(...lines);
    body.scrollTop = marked === null ? 0 : lines[marked].offsetTop - body.clientHeight / 2;
    const part = `Rows ${whole(start + 1)} to ${whole(start + rows.length)} of ${whole(count)}.`;
    note.textContent = count > rows.length ? part : count ? "" : "None.";
    pager.hidden = !last_page;
    turners.forEach((each, i) => (each.disabled = page === (i < 2 ? 0 : last_page)));
  }

  function show(list, columns, selected) {
    element.hidden = !list;
    if (!list) return;
    listed = list;
    const wanted = JSON.stringify([list, columns]);
    if (built !== wanted) build(list, columns);
    built = wanted;
    for (const line of body.children) line.ariaPressed = line.value === selected;
  }
  return [element, show];
}
