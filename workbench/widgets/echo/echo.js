import { button, html } from "../shared/dom.js";
import { panel, watchKernel } from "../shared/panel.js";

const TIME_TO_APPEAR = 2000; // milliseconds

/**
 * After a reload, the page gets the kernel's widgets back, but only the outputs that were saved.
 * A dashboard that none of them shows has no cell to speak in, so its note floats above the page.
 */
function offerWayBack(model, signal) {
  const notebook = model.widget_manager?.context;
  const code = html("code");
  const note = html("div", { class: "wb-panel wb-way-back", role: "alert" });
  const showCode = () => (code.textContent = model.get("content").way_back ?? "");
  const timer = setTimeout(() => {
    const output = model.get("output");
    if (!notebook || !output) return;
    if (JSON.stringify(notebook.model.toJSON().cells).includes(output)) return;
    note.append(
      html("p", {}, `A dashboard still runs in ${notebook.path}. To get it back, run this in a new cell:`),
      code,
      html("p", { class: "wb-caption" }, "Running its own cell again stops it, and opens a new one."),
      button("Dismiss", () => note.remove()),
    );
    showCode();
    document.body.append(note);
  }, TIME_TO_APPEAR);
  const withdraw = () => (clearTimeout(timer), note.remove());
  model.on("change:content", showCode);
  watchKernel(model, signal, (state) => state === "gone" && withdraw());
  signal.addEventListener("abort", withdraw);
  return withdraw;
}

export default () => {
  let withdraw = null;
  const { render } = panel("echo", "", () => {
    const [label, code] = [html("span", { class: "wb-caption" }), html("code")];
    function update({ line, latest }) {
      const caption = latest ? "In Python" : "Earlier, in Python";
      label.textContent = line ? caption : "Use a control, and its line of Python appears here.";
      code.textContent = line;
      code.classList.toggle("wb-earlier", !latest);
    }
    withdraw();
    return { body: [html("div", { class: "wb-row" }, label, code)], update };
  });
  return { initialize: ({ model, signal }) => void (withdraw = offerWayBack(model, signal)), render };
};
