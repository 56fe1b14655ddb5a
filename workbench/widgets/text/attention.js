// @ts-check
// Attention over a sample's tokens: on the text itself, and as a matrix.

import { canvas, unpack, write } from "../shared/charts/canvas.js";
import { tokenStrip } from "../shared/charts/tokens.js";
import { button, html, percent, whole } from "../shared/dom.js";
import { choice, entry } from "../shared/inputs.js";

/**
 * @typedef {(command: string, details?: object) => Promise<unknown>} Send
 * @typedef {import("../shared/charts/tokens.js").Token} Token
 * @typedef {{pen: CanvasRenderingContext2D, width: number, height: number, colour: (name: string) => string}} Surface
 * @typedef {object} Attention
 * @property {{index: number, count: number, row: number}} sample
 * @property {Token[]} tokens The first of `length`.
 * @property {number} length
 * @property {DataView | null} weights A row for each token that looks.
 * @property {number | null} layer
 * @property {number} layers
 * @property {number | null} head
 * @property {number} heads
 */

const [LABEL_ROOM, SMALLEST_LABELLED, LARGEST_SQUARE] = [70, 9, 30];

/**
 * The weight that has the full colour. Special tokens and the first one soak up the attention that
 * has nowhere to go, and would make all the rest look blank.
 * @param {Float32Array} weights One row or several.
 * @param {Token[]} tokens
 */
function fullWeight(weights, tokens) {
  const telling = weights.filter(
    (_, i) => i % tokens.length > 0 && !tokens[i % tokens.length].special,
  );
  return telling.reduce((a, b) => Math.max(a, b), 0) || 1;
}

/**
 * Where one token looks, or else the mean over all the tokens that can see each.
 * @param {Float32Array} weights
 * @param {number} size
 * @param {number | null} from
 */
function received(weights, size, from) {
  if (from !== null) return weights.slice(from * size, (from + 1) * size);
  return Float32Array.from({ length: size }, (_, to) => {
    const column = Array.from({ length: size }, (_, row) => weights[row * size + to]).filter(
      Boolean,
    );
    return column.reduce((a, b) => a + b, 0) / (column.length || 1);
  });
}

/**
 * @param {Surface} surface
 * @param {Token[]} tokens
 * @param {Float32Array} weights
 * @param {number | null} from
 */
function paintAttention({ pen, width, height, colour }, tokens, weights, from) {
  const [size, full] = [tokens.length, fullWeight(weights, tokens)];
  const margin =
    (Math.min(width, height) - LABEL_ROOM) / size >= SMALLEST_LABELLED ? LABEL_ROOM : 0;
  const cell = Math.min((Math.min(width, height) - margin) / size, LARGEST_SQUARE);
  pen.translate((width - size * cell + margin) / 2, margin);
  pen.fillStyle = colour("tint");
  pen.fillRect(0, 0, size * cell, size * cell);
  const inks = tokens.map(({ special }) => colour(special ? "edge" : "warm"));
  weights.forEach((weight, i) => {
    pen.fillStyle = inks[i % size];
    pen.globalAlpha = Math.min(weight / full, 1);
    pen.fillRect((i % size) * cell, Math.floor(i / size) * cell, cell, cell);
  });
  pen.globalAlpha = 1;
  pen.strokeStyle = colour("accent");
  if (from !== null) pen.strokeRect(0, from * cell + 0.5, size * cell, cell - 1);
  if (!margin) return;
  tokens.forEach(({ text, special }, place) => {
    const word = [...text.replaceAll("\n", "↵").trim()].slice(0, 11).join("");
    pen.fillStyle = colour(special ? "quiet" : "text");
    write(pen, word, -4, (place + 0.5) * cell, "right");
    pen.rotate(-Math.PI / 2);
    write(pen, word, 4, (place + 0.5) * cell, "left");
    pen.rotate(Math.PI / 2);
  });
}

/**
 * A list of the layers or the heads, and of their mean.
 * @param {string} title
 * @param {Send} send
 * @returns {[HTMLElement, (chosen: number | null, count: number) => void]}
 */
function numberList(title, send) {
  const name = title.toLowerCase();
  const [list, set] = choice(title, (/** @type {string} */ value) =>
    send(name, { number: value ? +value : null }),
  );
  /** @type {(chosen: number | null, count: number) => void} */
  const show = (chosen, count) => {
    const numbers = Array.from({ length: count }, (_, i) => [String(i), `${title} ${i}`]);
    set(String(chosen ?? ""), [["", `All ${name}s`], ...numbers]);
  };
  return [list, show];
}

/**
 * @param {Send} send
 * @param {AbortSignal} signal
 * @returns {[HTMLElement, (content: Attention) => void]}
 */
export function attentionView(send, signal) {
  /** @type {Attention | undefined} */
  let shown;
  /** @type {Float32Array | null} */
  let weights = null;
  /** @type {number | null} The token whose row is shown on the text. */
  let from = null;

  const [layers, setLayer] = numberList("Layer", send);
  const [heads, setHead] = numberList("Head", send);
  const [row, setRow] = entry("Sample", (/** @type {string} */ row) => send("go_to", { row }));
  /** @type {(text: string, name: string, by: number) => HTMLElement} */
  const arrow = (text, name, by) => {
    const step = () =>
      shown &&
      send("sample", {
        index: (shown.sample.index + by + shown.sample.count) % shown.sample.count,
      });
    return button(text, step, { "aria-label": name });
  };
  const arrows = html(
    "div",
    { class: "wb-joined" },
    arrow("‹", "Previous sample", -1),
    arrow("›", "Next sample", 1),
  );
  const key = html("span", { class: "wb-caption", "data-reading": "Attention" });
  const [strip, showTokens] = tokenStrip("Tokens", (place) => {
    from = place === from ? null : place;
    if (shown) show(shown);
  });
  const [matrix, repaint] = canvas(
    "Attention, from each row's token to each column's",
    signal,
    (/** @type {Surface} */ on) => {
      if (shown && weights) paintAttention(on, shown.tokens, weights, from);
    },
  );

  /** @param {Attention} content */
  function show(content) {
    if (content.sample.row !== shown?.sample.row) from = null;
    shown = content;
    const { tokens, length } = content;
    weights = content.weights && unpack(Float32Array, content.weights);
    setLayer(content.layer, content.layers);
    setHead(content.head, content.heads);
    setRow(String(content.sample.row));
    const shares = weights
      ? received(weights, tokens.length, from)
      : new Float32Array(tokens.length);
    const full = fullWeight(shares, tokens);
    /** @type {(token: Token, i: number) => Token} */
    const coloured = (token, i) => ({
      ...token,
      level: token.special ? 0 : shares[i] / full,
      note: percent(shares[i]),
    });
    showTokens(tokens.map(coloured), from);
    const what =
      from === null
        ? "How much attention each token gets. Click one to see where it looks."
        : `Where “${tokens[from].text.trim()}” looks.`;
    const part =
      length > tokens.length
        ? ` These are the first ${tokens.length} of ${whole(length)} tokens.`
        : "";
    key.textContent = `${what} In the matrix, each row looks at the columns.${part}`;
    repaint();
  }
  const bar = html(
    "div",
    { class: "wb-bar" },
    html("div", { class: "wb-row" }, layers, heads),
    html("div", { class: "wb-row" }, html("label", {}, "Sample", row), arrows),
  );
  return [html("div", { class: "wb-attention" }, bar, strip, key, matrix), show];
}
