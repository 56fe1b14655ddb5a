// The frame of every panel: its heading, its notice, and its link to Python.

import { html } from "./dom.js";

/**
 * `build` gets {model, send, signal}, and returns the panel's `body`, the `tools` beside its
 * heading, and `update(content)`. `send(command, arguments, bytes)` resolves once Python has done
 * it and shown the result, with {failed, reply, bytes}.
 */
export function panel(name, title, build) {
  function render({ model, el, signal }) {
    const unanswered = new Map();
    const described = () => Object.keys(model.get("content")).length > 0;
    const showBusy = () => {
      const opening = !described() && !model.get("notice").error;
      el.setAttribute("aria-busy", unanswered.size > 0 || opening || model.get("working"));
    };
    const send = (command, details = {}, bytes = null) =>
      new Promise((resolve) => {
        const ticket = Math.random(); // other views of this panel get the answer too
        unanswered.set(ticket, resolve);
        showBusy();
        model.send({ ticket, command, details }, undefined, bytes ? [bytes] : []);
      });

    const { body, tools = [], update } = build({ model, send, signal });
    const notice = html("p", { class: "wb-notice", role: "status" });
    const heading = title ? [html("header", {}, html("h3", {}, title), ...tools)] : [];
    // MathJax would read a name with two dollar signs as a formula.
    el.classList.add("wb-panel", `wb-${name}`, "tex2jax_ignore", "mathjax_ignore");
    el.setAttribute("role", "group");
    el.setAttribute("aria-label", title || name);
    // Or else JupyterLab takes Enter and the arrow keys for moving between cells.
    // It looks for this attribute on the focused element itself.
    el.addEventListener("focusin", ({ target }) => (target.dataset.lmSuppressShortcuts = "true"));
    el.append(...heading, ...body, notice);

    const showContent = () => {
      if (described()) update(model.get("content"));
      showBusy();
    };
    const showNotice = () => {
      notice.textContent = model.get("notice").text ?? "";
      notice.classList.toggle("wb-error", Boolean(model.get("notice").error));
      showBusy();
    };
    const listeners = Object.entries({
      "change:content": showContent,
      "change:notice": showNotice,
      "change:working": showBusy,
      "msg:custom": ({ ticket, ...answer }, [bytes] = []) => {
        unanswered.get(ticket)?.({ ...answer, bytes });
        unanswered.delete(ticket);
        showBusy();
      },
    });
    for (const [event, listener] of listeners) model.on(event, listener);
    showNotice();
    showContent();
    return () => listeners.forEach(([event, listener]) => model.off(event, listener));
  }
  return { render };
}
