// The frame of every panel: its heading, its notice, and its link to Python.

import { html } from "./dom.js";

const ABSENCES = {
  gone:
    "The kernel is gone, so this is only the last picture. " +
    "To start anew, run the cells above this one, and then this one.",
  unreachable:
    "The kernel cannot be reached, so this is only the last picture. " +
    "If Jupyter has stopped, start it and run the notebook again.",
};

/**
 * Calls `tell` with "gone" or "unreachable", or with null once the kernel can be reached again.
 * The widget manager reports only a restart that was asked for, so a crash is read off the kernel.
 */
export function watchKernel(model, signal, tell) {
  const kernel = model.widget_manager?.kernel;
  let gone = false;
  const report = () => {
    gone ||= kernel.isDisposed || /restarting|dead/.test(kernel.status);
    tell(gone ? "gone" : kernel.connectionStatus === "connected" ? null : "unreachable");
  };
  for (const news of [kernel?.statusChanged, kernel?.connectionStatusChanged, kernel?.disposed]) {
    news?.connect(report);
    signal.addEventListener("abort", () => news?.disconnect(report));
  }
}

/**
 * `build` gets {model, send, signal}, and returns the panel's `body`, the `tools` beside its
 * heading, and `update(content)`. `send(command, arguments, bytes)` resolves once Python has done
 * it and shown the result, with {failed, reply, bytes}. Content that is `final` stays true without
 * a kernel.
 */
export function panel(name, title, build) {
  function render({ model, el, signal }) {
    const unanswered = new Map();
    const absence = html("p", { class: "wb-absence", role: "alert" });
    const described = () => Object.keys(model.get("content")).length > 0;
    const showBusy = () => {
      const opening = !described() && !model.get("notice").error;
      const busy = unanswered.size > 0 || opening || model.get("working");
      el.setAttribute("aria-busy", busy && !absence.isConnected);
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
    let kernelState = null;
    const showAbsence = () => {
      const state = el.classList.contains("jupyter-widgets-disconnected") ? "gone" : kernelState;
      const text = model.get("content").final ? undefined : ABSENCES[state];
      absence.remove();
      for (const part of el.children) part.inert = Boolean(text);
      el.classList.toggle("wb-stale", Boolean(text));
      if (text) el.prepend(Object.assign(absence, { textContent: text }));
      showBusy();
    };
    watchKernel(model, signal, (state) => {
      if (state === kernelState) return;
      kernelState = state;
      showAbsence();
    });
    const listeners = Object.entries({
      comm_live_update: showAbsence,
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
    showAbsence();
    return () => listeners.forEach(([event, listener]) => model.off(event, listener));
  }
  return { render };
}
