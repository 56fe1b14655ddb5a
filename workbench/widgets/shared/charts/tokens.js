// @ts-check
// A text as its tokens, each with a colour or a tag.

import { html } from "../dom.js";

/**
 * @typedef {object} Token
 * @property {string} text What it adds to the text, with any space before it.
 * @property {boolean} special
 * @property {boolean} [quiet] Whether it counts for nothing.
 * @property {number} [level] Of its colour, from -1 to 1.
 * @property {string} [tag] Written below it.
 * @property {boolean} [wrong] Whether the tag is.
 * @property {string} [note] Shown when it is pointed at.
 */

/**
 * @param {HTMLElement} element
 * @param {Token} token
 */
function dressToken(element, { text, special, quiet, level = 0, tag = "", wrong, note = "" }) {
  const [word, below] = element.children;
  word.textContent = text.replace(/^ /, "").replaceAll("\n", "↵");
  below.textContent = tag;
  element.title = note;
  element.classList.toggle("wb-spaced", text.startsWith(" "));
  element.classList.toggle("wb-special", special);
  element.classList.toggle("wb-quiet", Boolean(quiet));
  element.classList.toggle("wb-mistaken", Boolean(wrong));
  element.style.setProperty("--ink", level < 0 ? "var(--wb-accent)" : "var(--wb-warm)");
  element.style.setProperty("--share", `${Math.round(70 * Math.min(Math.abs(level), 1))}%`);
}

/**
 * With `chosen`, each token is a button. The elements are kept, so that a frame takes away neither
 * the focus nor a click under way.
 * @param {string} label
 * @param {(place: number) => void} [chosen]
 * @returns {[HTMLElement, (tokens: Token[], pressed?: number | null) => void]}
 */
export function tokenStrip(label, chosen) {
  const strip = html("div", { class: "wb-tokens", role: "group", "aria-label": label });

  /** @type {(tokens: Token[], pressed?: number | null) => void} */
  const show = (tokens, pressed = null) => {
    while (strip.children.length > tokens.length) strip.lastChild.remove();
    for (let place = strip.children.length; place < tokens.length; place++) {
      const own = chosen ? { type: "button", onclick: () => chosen(place) } : {};
      strip.append(
        html(
          chosen ? "button" : "span",
          { class: "wb-token", ...own },
          html("span"),
          html("small"),
        ),
      );
    }
    tokens.forEach((token, place) => {
      dressToken(strip.children[place], token);
      if (chosen) strip.children[place].ariaPressed = place === pressed;
    });
  };
  return [strip, show];
}
