// Controls whose value Python owns. Each returns its element, and a function that shows a value.
// Frames keep coming while the user chooses, so a value is shown only when it is news, or when
// Python has answered the user's own choice. `chosen` returns the promise of `send`.

import { button, html } from "./dom.js";

function following(show, chosen) {
  let [known, waiting] = [undefined, 0];
  async function choose(value) {
    waiting++;
    await chosen(value);
    if (!--waiting) show(known);
  }
  function set(value) {
    if (value !== known && !waiting) show(value);
    known = value;
  }
  return [choose, set];
}

/** A drop-down list. The setter also takes the options, as pairs of value and text. */
export function choice(label, chosen) {
  const list = html("select", { "aria-label": label, onchange: () => choose(list.value) });
  const [choose, set] = following((value) => (list.value = value), chosen);
  let listed = "";
  return [
    list,
    (value, options) => {
      if (JSON.stringify(options) !== listed) {
        listed = JSON.stringify(options);
        list.replaceChildren(...options.map(([value, text]) => html("option", { value }, text)));
        list.value = value;
      }
      set(value);
    },
  ];
}

/** Buttons in a row, of which one is pressed. `options` maps each value to its text. */
export function segments(label, options, chosen) {
  const buttons = Object.entries(options).map(([value, text]) =>
    button(text, () => choose(value), { value }),
  );
  const press = (value) => buttons.forEach((b) => b.setAttribute("aria-pressed", b.value === value));
  const [choose, set] = following(press, chosen);
  return [html("div", { class: "wb-joined", role: "group", "aria-label": label }, ...buttons), set];
}

export function toggle(label, chosen) {
  const box = html("input", { type: "checkbox", onchange: () => choose(box.checked) });
  const [choose, set] = following((value) => (box.checked = value), chosen);
  return [html("label", {}, box, label), set];
}

/** A text field, which sends its text on Enter or when it is left. */
export function entry(label, chosen, attributes = {}) {
  let typing = false;
  const commit = () => {
    typing = false;
    choose(field.value);
  };
  const field = html("input", {
    type: "text",
    spellcheck: false,
    "aria-label": label,
    oninput: () => (typing = true),
    onblur: () => typing && commit(),
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && commit(),
    ...attributes,
  });
  const [choose, set] = following((value) => typing || (field.value = value ?? ""), chosen);
  return [field, set];
}

/** While it is dragged, one value at a time is on its way, and the last one always arrives. */
export function slider(label, chosen, attributes = {}) {
  let [sending, pending] = [false, false];
  async function oninput() {
    pending = true;
    if (sending) return;
    sending = true;
    while (pending) {
      pending = false;
      await choose(Number(range.value));
    }
    sending = false;
  }
  const range = html("input", { type: "range", "aria-label": label, oninput, ...attributes });
  const [choose, set] = following((value) => pending || (range.value = value), chosen);
  return [range, set];
}
