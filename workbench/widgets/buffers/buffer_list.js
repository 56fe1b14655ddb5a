// The kept buffers, and the controls that keep another or swap one in.

import { button, decimal, html, percent, textField, whole } from "../shared/dom.js";

function keepRow(send) {
  async function keep() {
    const file = { path: path.value, fit: fit.checked };
    const from = source.value === "file" ? file : { moment: source.value };
    if (!(await send("keep", { name: name.value, ...from })).failed) name.value = "";
  }
  const past = html("optgroup", { label: "The past" });
  const source = html(
    "select",
    { "aria-label": "Source", onchange: () => reword() },
    html("option", { value: "" }, "From now"),
    html("option", { value: "file" }, "From a file"),
    past,
  );
  const name = textField({ "aria-label": "Buffer name", placeholder: "Name (optional)" }, keep);
  const kinds = "Path of a checkpoint, .safetensors, .npz or .onnx file";
  const path = textField({ "aria-label": "Path of the weights", placeholder: kinds }, keep);
  const fit = html("input", { type: "checkbox" });
  const file = html("div", { class: "wb-row" }, path, html("label", {}, fit, "Take what fits"));
  const confirm = button("", keep, { class: "wb-primary" });
  function reword() {
    file.hidden = source.value !== "file";
    confirm.textContent = source.value ? "Keep" : "Keep current";
  }

  let listed;
  function show(moments) {
    if (String(moments) === listed) return;
    listed = String(moments);
    // A chosen snapshot stays listed after it is gone, or else another would be kept unawares.
    const chosen = source.value;
    const gone = source.selectedIndex > 1 && !moments.includes(chosen) ? [chosen] : [];
    const option = (value) => html("option", { value }, `From ${value}`);
    past.replaceChildren(...[...moments, ...gone].map(option));
    source.value = chosen;
  }
  reword();
  return [[html("div", { class: "wb-row" }, source, name, confirm), file], show];
}

/** Returns the element, its setter, and a getter of the chosen layers, or of null for all. */
function layerChoice() {
  const list = html("div", { class: "wb-layers", role: "group", "aria-label": "Layers" });
  const some = html("input", { type: "checkbox", onchange: () => (list.hidden = !some.checked) });
  const box = (value) => html("label", {}, html("input", { type: "checkbox", value }), value);
  list.hidden = true;
  return [
    [html("label", { class: "wb-only" }, some, "Swap in only some layers"), list],
    (layers) => list.children.length || list.append(...layers.map(box)),
    () => (some.checked ? [...list.querySelectorAll(":checked")].map((box) => box.value) : null),
  ];
}

export function keptPage(send) {
  const [keeping, showMoments] = keepRow(send);
  const [choosing, showLayers, chosenLayers] = layerChoice();
  const rows = new Map(); // kept between updates, so that a button keeps the keyboard's focus

  function tableRow(name, ...buttons) {
    const label = html("th", { scope: "row", title: name }, name);
    return html("tr", {}, label, html("td"), html("td"), html("td"), html("td", {}, ...buttons));
  }

  function newRow(name, removable) {
    const swap = () => send("swap", { name, layers: chosenLayers() });
    const remove = button("×", () => send("remove", { name }), { "aria-label": `Remove ${name}` });
    remove.className = "wb-plain";
    remove.disabled = !removable;
    return tableRow(name, button("Swap in", swap, { "aria-label": `Swap in ${name}` }), remove);
  }

  function fillRow(row, step, score) {
    const texts = [whole(step), decimal(score?.[0]), percent(score?.[1])];
    texts.forEach((text, i) => (row.cells[i + 1].textContent = text));
  }

  const current = tableRow("Current parameters");
  const list = html("tbody", {}, current);
  function show(content) {
    fillRow(current, ...content.current);
    for (const [name, row] of rows) {
      if (content.names.includes(name)) continue;
      row.remove();
      rows.delete(name);
    }
    const before = rows.size;
    for (const { name, step, score, in_use, removable } of content.buffers) {
      if (!rows.has(name)) rows.set(name, list.appendChild(newRow(name, removable)));
      rows.get(name).setAttribute("aria-current", in_use);
      fillRow(rows.get(name), step, score);
    }
    if (before && rows.size > before) frame.scrollTop = frame.scrollHeight;
    showMoments(content.moments);
    showLayers(content.layers);
  }

  const headings = ["Name", "Step", "Loss", "Accuracy", ""].map((text) => html("th", {}, text));
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...headings)), list);
  const frame = html("div", { class: "wb-list wb-kept" }, table);
  return [[...keeping, frame, ...choosing], show];
}
