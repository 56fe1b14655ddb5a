// @ts-check
// What a language model writes. panel.py describes it.

import { decimal, html, whole } from "../shared/dom.js";
import { entry, segments } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { attentionView } from "./attention.js";

/**
 * @typedef {import("./attention.js").Send} Send
 * @typedef {{step: number | null, text: string, cut: boolean}} Written
 * @typedef {{prompt: string, written: Written[]}} Writing
 * @typedef {object} Frame
 * @property {string[]} views
 * @property {string} [view]
 * @property {string} [hint]
 * @property {{value: number, epoch: number | null} | null} [perplexity]
 */

/** @param {Written} written */
function passage({ step, text, cut }) {
  const when = step
    ? `After step ${whole(step)}`
    : step === 0
      ? "Before training"
      : "The model writes";
  const said = html("p", { "data-reading": "Written" }, cut ? `${text}…` : text || "(nothing)");
  return html("div", { class: "wb-written" }, html("span", { class: "wb-caption" }, when), said);
}

/**
 * @param {Send} send
 * @returns {[HTMLElement, (content: Writing) => void]}
 */
function writingView(send) {
  const placeholder = "Type a prompt, and press Enter";
  const [field, setPrompt] = entry(
    "Prompt",
    (/** @type {string} */ text) => send("prompt", { text }),
    { placeholder },
  );
  const list = html("div");
  let shown = "";

  /** @param {Writing} content */
  function show({ prompt, written }) {
    setPrompt(prompt);
    if (shown === JSON.stringify(written)) return; // or a frame would end the user's selecting
    shown = JSON.stringify(written);
    list.replaceChildren(...written.map(passage));
  }
  return [html("div", { class: "wb-writing" }, html("label", {}, "Prompt", field), list), show];
}

export default panel(
  "text",
  "Text",
  (/** @type {{send: Send, signal: AbortSignal}} */ { send, signal }) => {
    const titles = { writing: "Writing", attention: "Attention" };
    const [views, setView] = segments("View", titles, (/** @type {string} */ view) =>
      send("view", { view }),
    );
    const score = html("span", { class: "wb-caption", "data-reading": "Perplexity" });
    const [writing, showWriting] = writingView(send);
    const [attention, showAttention] = attentionView(send, signal);
    const hint = html("p", { class: "wb-hint" });

    /** @param {Frame & Writing & import("./attention.js").Attention} content */
    function update(content) {
      const { view, perplexity } = content;
      hint.textContent = content.hint ?? "";
      views.hidden = !view;
      for (const each of [...views.children])
        if (!content.views.includes(each.value)) each.remove();
      setView(view);
      const since = perplexity?.epoch ? `, epoch ${whole(perplexity.epoch)}` : "";
      score.textContent = perplexity
        ? `Validation perplexity${since}: ${decimal(perplexity.value, 3)}`
        : "";
      writing.hidden = view !== "writing";
      attention.hidden = view !== "attention";
      if (view === "writing") showWriting(content);
      if (view === "attention") showAttention(content);
    }
    return { tools: [views, score], body: [hint, writing, attention], update };
  },
);
