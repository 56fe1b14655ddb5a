import { choice } from "./inputs.js";
import { panel } from "./panel.js";
import { tensorView } from "./tensor.js";

export default panel("parameters", "Parameters", ({ send, signal }) => {
  const [tensor, setTensor] = choice("Parameter", (name) => send("select", { name }));
  const [view, show] = tensorView(signal);

  function update(content) {
    setTensor(content.selected, content.choices);
    show(content.picture);
  }
  return { tools: [tensor], body: [view], update };
});
