import { button, decimal, html, percent, readings, textField, whole } from "./dom.js";
import { panel } from "./panel.js";

export default panel("controls", "", ({ model, send }) => {
  // A disabled button drops the keyboard's focus, so Train and Pause hand it to each other.
  const handOver = (command, next) => async () => {
    await send(command);
    if (!next().disabled && [document.body, train, pause].includes(document.activeElement)) {
      next().focus({ preventScroll: true });
    }
  };
  const train = button("Train", handOver("train", () => pause), { class: "wb-primary" });
  const pause = button("Pause", handOver("pause", () => train));
  const step = button("Step", () => send("step"), { title: "Take one optimizer step" });
  const state = html("span", { class: "wb-state" });

  let editing = false; // while true, news from Python must not overwrite the user's rate
  const setRate = async () => {
    const text = exact.value;
    await send("set_learning_rate", { text });
    if (exact.value !== text) return;
    editing = false;
    showRate(model.get("content").learning_rate);
  };
  const exact = textField(
    {
      "aria-label": "Learning rate",
      oninput: () => (editing = true),
      onblur: () => editing && setRate(),
    },
    setRate,
  );
  const slider = html("input", {
    type: "range",
    min: -6,
    max: 0,
    step: 0.1,
    "aria-label": "Learning rate, on a log scale",
    oninput: () => {
      editing = true;
      exact.value = Number((10 ** slider.value).toPrecision(2));
    },
    onchange: setRate,
  });

  function showRate(rate) {
    if (editing || rate === undefined) return;
    exact.value = rate;
    slider.value = rate > 0 ? Math.log10(rate) : slider.min;
    slider.setAttribute("aria-valuetext", rate);
  }

  const labels = ["Step", "Epoch", "Batch loss", "Validation loss", "Validation accuracy"];
  const [status, setStatus] = readings("wb-status", labels);
  const hint = html("p", { class: "wb-hint" });

  function update(content) {
    const blocked = Boolean(content.obstacle);
    train.disabled = blocked || content.running;
    pause.disabled = blocked || !content.running;
    step.disabled = slider.disabled = exact.disabled = blocked;
    state.textContent = content.running ? "Training" : content.step ? "Paused" : "Ready";
    state.classList.toggle("wb-live", Boolean(content.running));
    state.hidden = blocked;
    hint.textContent = content.obstacle;
    status.hidden = blocked && !content.step && content.validation_loss == null;
    showRate(content.learning_rate);
    setStatus([
      whole(content.step),
      content.epoch?.toFixed(2),
      decimal(content.loss),
      decimal(content.validation_loss),
      percent(content.validation_accuracy),
    ]);
  }

  const buttons = html("div", { class: "wb-row" }, train, pause, step, state);
  const rate = html("div", { class: "wb-row wb-rate" }, "Learning rate", slider, exact);
  return { body: [html("div", { class: "wb-bar" }, buttons, rate), hint, status], update };
});
