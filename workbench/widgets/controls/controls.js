import { button, decimal, html, percent, readings, textField, whole } from "../shared/dom.js";
import { panel } from "../shared/panel.js";
import { rateCard, steering } from "./steering.js";

function readingsOf(content) {
  const { validates, validation_accuracy: accuracy, speed } = content;
  const norm = content.more?.gradient_norm ?? null; // while paused, so it takes the speed's place
  const pace = speed >= 100 ? whole(speed) : decimal(speed, 3);
  return {
    Step: whole(content.step),
    Epoch: content.epoch?.toFixed(2) ?? "–",
    "Steps per second": norm === null ? pace : null,
    "Gradient norm": norm === null ? null : decimal(norm),
    "Batch loss": decimal(content.loss),
    "Epoch loss": validates ? null : decimal(content.epoch_loss),
    "Validation loss": validates ? decimal(content.validation_loss) : null,
    "Validation accuracy": accuracy == null ? null : percent(accuracy),
  };
}

function divergenceCard(send) {
  const [text, back] = [html("p"), button("", () => send("recover"))];
  const card = html("div", { class: "wb-divergence", role: "alert" }, text, back);
  function show(found) {
    card.hidden = !found;
    if (!found) return;
    text.textContent = `The run has diverged: its loss rose from ${decimal(found.best, 3)} to ${decimal(found.loss, 3)}.`;
    back.hidden = !found.back;
    if (found.back) back.textContent = `Go back to step ${whole(found.back.step)}, with a rate of ${found.back.rate}`;
  }
  return [card, show];
}

export default panel("controls", "", ({ model, send, signal }) => {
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

  const [status, setStatus] = readings("wb-status", Object.keys(readingsOf({})));
  const hint = html("p", { class: "wb-hint" });
  const device = html("p", { class: "wb-device" });
  const [divergence, showDivergence] = divergenceCard(send);
  const [more, setMore] = steering(send);
  const [rates, showRates] = rateCard(send, signal);
  const expand = button("More", () => send("expand", { expanded: more.hidden }), {
    "aria-label": "More controls",
    title: "Single steps, the optimizer, the batch size and frozen layers",
  });
  more.hidden = true;

  function update(content) {
    const [blocked, sessionless] = [Boolean(content.obstacle), content.step === undefined];
    pause.disabled = !content.running || Boolean(content.pausing);
    train.disabled = blocked || !pause.disabled;
    step.disabled = blocked;
    slider.disabled = exact.disabled = expand.disabled = sessionless;
    state.textContent = content.running ? "Training" : content.step ? "Paused" : "Ready";
    if (content.divergence && content.running) state.textContent = "Diverging";
    if (content.pausing) state.textContent = "Pausing…";
    state.classList.toggle("wb-live", Boolean(content.running));
    state.classList.toggle("wb-harmed", Boolean(content.divergence));
    showDivergence(content.divergence);
    state.hidden = blocked && !content.running;
    hint.textContent = content.obstacle;
    device.textContent = content.device;
    device.hidden = !content.device;
    showRate(content.learning_rate);
    showRates(content.rates);
    expand.ariaExpanded = Boolean(content.more);
    more.hidden = !content.more;
    if (content.more) setMore(content.more, !blocked);

    const texts = Object.values(readingsOf(content));
    setStatus(texts);
    texts.forEach((text, i) => (status.children[i].hidden = text === null));
    const since = content.validated_epoch ? `, epoch ${whole(content.validated_epoch)}` : "";
    for (const value of status.querySelectorAll("[data-reading^=Validation]")) {
      value.previousSibling.textContent = value.dataset.reading + since;
    }
    status.hidden = blocked && !content.step && content.validation_loss == null;
  }

  const buttons = html("div", { class: "wb-row" }, train, pause, step, state);
  const rate = html("div", { class: "wb-row wb-rate" }, "Learning rate", slider, exact);
  const bar = html("div", { class: "wb-bar" }, buttons, rate, expand);
  return { body: [bar, hint, divergence, status, device, more, rates], update };
});
