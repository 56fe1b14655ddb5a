import { button, decimal, html, percent, textField, whole } from "./dom.js";
import { panel } from "./panel.js";

export default panel("buffers", "Buffers", ({ send }) => {
  const basis = html("span", { class: "wb-caption" });
  const list = html("tbody");
  const rows = new Map(); // kept between updates, so that a button keeps the keyboard's focus

  function newRow(name, removable) {
    const act = (label, command, description) =>
      button(label, () => send(command, { name }), { "aria-label": description });
    const remove = act("×", "remove", `Remove ${name}`);
    remove.className = "wb-plain";
    remove.disabled = !removable;
    return html(
      "tr",
      {},
      html("th", { scope: "row", title: name }, name),
      ...[html("td"), html("td"), html("td")],
      html("td", {}, act("Swap in", "swap", `Swap in ${name}`), remove),
    );
  }

  function update(content) {
    basis.textContent = content.basis;
    for (const [name, row] of rows) {
      if (content.buffers.some((buffer) => buffer.name === name)) continue;
      row.remove();
      rows.delete(name);
    }
    for (const { name, step, loss, accuracy, in_use, removable } of content.buffers) {
      if (!rows.has(name)) rows.set(name, list.appendChild(newRow(name, removable)));
      const row = rows.get(name);
      row.setAttribute("aria-current", in_use);
      [whole(step), decimal(loss), percent(accuracy)].forEach((text, i) => {
        row.cells[i + 1].textContent = text;
      });
    }
  }

  const keep = () => {
    send("keep", { name: name.value });
    name.value = "";
  };
  const name = textField({ "aria-label": "Buffer name", placeholder: "Name (optional)" }, keep);
  const headings = ["Name", "Step", "Loss", "Accuracy", ""].map((text) => html("th", {}, text));
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...headings)), list);
  return {
    tools: [basis],
    body: [
      html("div", { class: "wb-list" }, table),
      html("div", { class: "wb-row" }, name, button("Keep current", keep)),
    ],
    update,
  };
});
