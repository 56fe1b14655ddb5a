// A list of named bars with numbers beside them. widgets/meters.py describes it.

import { button, html, longName, whole } from "../dom.js";

/**
 * `headings` name the first column, the bars' number, and the other columns. Returns the element,
 * and a function that shows {rows, omitted} on a scale {at, ticks, tickText}, where `at` gives a
 * share of the width. `texts` turns a row's numbers into texts. `chosen` makes names clickable.
 */
export function meters(headings, texts, chosen) {
  const [list, axis] = [html("tbody"), html("div", { class: "wb-meter-axis" })];
  const note = html("caption", { class: "wb-caption" });
  const [first, ...others] = headings.map((text) => html("th", { scope: "col" }, text));
  const head = html("thead", {}, html("tr", {}, first, html("td", {}, axis), ...others));
  const share = (value) => `${100 * Math.min(Math.max(value, 0), 1)}%`;

  function newRow(name) {
    const label = chosen ? button(longName(name), () => chosen(name), { class: "wb-plain", "aria-label": name }) : longName(name);
    return html(
      "tr",
      { "data-name": name },
      html("th", { scope: "row", title: name }, label),
      html("td", {}, html("div", { class: "wb-meter" }, html("i"))),
      ...others.map(() => html("td")),
    );
  }

  function show({ rows, omitted }, { at, ticks, tickText }, selected) {
    const tick = (value) => html("span", { style: `left: ${share(at(value))}` }, tickText(value));
    axis.replaceChildren(...ticks.map(tick));
    list.style.setProperty("--gaps", ticks.length - 1);
    note.textContent = omitted ? `${whole(omitted)} rows with shorter bars are left out.` : "";
    while (list.rows.length > rows.length) list.lastChild.remove();
    rows.forEach(([name, ...numbers], index) => {
      // A row stays between updates, so that its button keeps the keyboard's focus.
      if (!list.rows[index]) list.append(newRow(name));
      else if (list.rows[index].dataset.name !== name) list.rows[index].replaceWith(newRow(name));
      const [row, finite] = [list.rows[index], typeof numbers[0] === "number"];
      row.setAttribute("aria-current", name === selected);
      row.classList.toggle("wb-beyond", !finite);
      row.querySelector("i").style.width = share(finite ? at(numbers[0]) : 1);
      texts(...numbers).forEach((text, i) => (row.cells[i + 2].textContent = text));
    });
  }
  return [html("div", { class: "wb-list wb-meters" }, html("table", {}, note, head, list)), show];
}
