import { button, html, textField } from "./dom.js";
import { panel } from "./panel.js";

export default panel("storage", "Files", ({ send }) => {
  const fields = {
    checkpoint: textField({ "aria-label": "Checkpoint path" }),
    model: textField({ "aria-label": "Model path" }),
  };
  const section = (caption, field, actions) => {
    const buttons = Object.entries(actions).map(([command, label]) =>
      button(label, () => send(command, { path: field.value })),
    );
    const row = html("div", { class: "wb-row" }, field, ...buttons);
    return html("div", { class: "wb-field" }, html("span", { class: "wb-caption" }, caption), row);
  };
  return {
    body: [
      section("Checkpoint, to go on training", fields.checkpoint, { save: "Save", load: "Load" }),
      section("ONNX model, for inference", fields.model, { export: "Export" }),
    ],
    update(paths) {
      // A field shows its default only until the user types in it.
      for (const [kind, field] of Object.entries(fields)) field.defaultValue = paths[kind];
    },
  };
});
