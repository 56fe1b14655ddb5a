import { html } from "./dom.js";
import { panel } from "./panel.js";

export default panel("echo", "", () => {
  const [label, code] = [html("span", { class: "wb-caption" }), html("code")];
  function update({ line }) {
    label.textContent = line ? "In Python" : "Use a control, and its line of Python appears here.";
    code.textContent = line;
  }
  return { body: [html("div", { class: "wb-row" }, label, code)], update };
});
