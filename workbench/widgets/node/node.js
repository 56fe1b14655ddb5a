import { button, html, longName, whole } from "../shared/dom.js";
import { choice, entry, segments } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { tensorView } from "../shared/charts/tensor.js";

function sampleChooser(send) {
  let [index, count, waiting] = [0, 1, 0];
  const [field, showRow] = entry("Sample", (row) => send("go_to", { row }));
  async function step(by) {
    index = (index + by + count) % count;
    waiting++;
    await send("sample", { index });
    waiting--;
  }
  const arrows = html(
    "div",
    { class: "wb-joined" },
    button("‹", () => step(-1), { "aria-label": "Previous sample" }),
    button("›", () => step(1), { "aria-label": "Next sample" }),
  );
  const about = html("span", { class: "wb-caption", "data-reading": "Label" });
  const element = html(
    "div",
    { class: "wb-row wb-sample" },
    about,
    html("label", {}, "Sample", field),
    arrows,
  );
  function show(sample) {
    element.hidden = !sample;
    if (!sample) return;
    if (!waiting) ({ index, count } = sample);
    showRow(String(sample.row));
    field.title = `From 0 to ${whole(sample.last)}`;
    about.textContent = sample.label && `Label: ${sample.label}`;
  }
  return [element, show];
}

/** Rebuilt only for another node, so that the focus stays where it is. */
function tensorList(send) {
  const element = html("div", { class: "wb-slots", role: "group", "aria-label": "Tensors" });
  let listed = "";
  function show({ tensors, tensor, aliases }) {
    const names = JSON.stringify(tensors.map(([role, name]) => [role, name]));
    if (names !== listed) {
      listed = names;
      const rows = tensors.map(([role, name], index) => {
        const alias = Object.hasOwn(aliases, name) && aliases[name];
        const row = button("", () => send("tensor", { index }), {
          title: alias ? `${alias}, in the file ${name}` : name,
          "aria-label": `${role} ${name}`,
        });
        row.append(
          html("span", { class: "wb-caption" }, role),
          html("code", {}, longName(alias || name)),
          html("span"),
        );
        return row;
      });
      element.replaceChildren(...rows);
    }
    [...element.children].forEach((row, index) => {
      row.setAttribute("aria-pressed", index === tensor);
      if (row.lastChild.textContent !== tensors[index][2])
        row.lastChild.textContent = tensors[index][2];
    });
  }
  return [element, show];
}

function attributeList() {
  const element = html("dl", { class: "wb-attributes", "aria-label": "Attributes", tabindex: 0 });
  let listed = "";
  function show({ attributes }) {
    if (JSON.stringify(attributes) === listed) return;
    listed = JSON.stringify(attributes);
    element.hidden = !attributes.length;
    const rows = attributes.flatMap(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
    element.replaceChildren(...rows);
  }
  return [element, show];
}

export default panel("node", "Node", ({ model, send, signal }) => {
  const [nodes, showNode] = choice("Node", (name) => send("node", { name }));
  const operator = html("h4", { "data-reading": "Operator" });
  const [quantities, showQuantity] = segments(
    "Quantity",
    { values: "Values", gradients: "Gradients" },
    (quantity) => send("quantity", { quantity }),
  );
  const [samples, showSample] = sampleChooser(send);
  const [slots, showSlots] = tensorList(send);
  const [attributes, showAttributes] = attributeList();
  const [picture, showPicture] = tensorView(signal);
  const hint = html("p", { class: "wb-hint" });
  const unsupported = html("p", { class: "wb-hint", "data-reading": "Unsupported" });
  const parts = html(
    "div",
    { class: "wb-parts" },
    html("div", { class: "wb-bar" }, operator, nodes),
    unsupported,
    html("div", { class: "wb-facts" }, slots, attributes),
    html("div", { class: "wb-bar" }, quantities, samples),
    picture,
  );

  function update(content) {
    parts.hidden = content.name === null;
    hint.textContent = parts.hidden ? "This graph has no nodes." : content.picture.hint;
    if (parts.hidden) return;
    const listed = model.get("nodes");
    const chosen = content.listed ?? "";
    const among = listed.some(([name]) => name === chosen);
    showNode(chosen, among ? listed : [[chosen, chosen || "Choose a node"], ...listed]);
    operator.textContent = content.inner
      ? `${content.operator} ${content.name}, inside`
      : content.operator;
    unsupported.textContent = content.unsupported;
    unsupported.classList.toggle("wb-error", Boolean(content.unsupported));
    showSlots(content);
    showAttributes(content);
    showQuantity(content.quantity);
    showSample(content.sample);
    picture.hidden = "hint" in content.picture;
    showPicture(content.picture);
  }
  return { body: [parts, hint], update };
});
