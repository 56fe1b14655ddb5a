// @ts-check
// The form's fields for a table of texts.

import { html } from "../shared/dom.js";
import { choice, entry, toggle } from "../shared/inputs.js";

/**
 * @typedef {object} TextChoices
 * @property {string[]} columns One, or a pair.
 * @property {string} answer
 * @property {boolean} answerable
 * @property {string} tokenizer
 * @property {boolean} remembered Whether the model knows its tokenizer.
 * @property {string} max_length
 * @property {boolean} numbers Whether the classes are.
 * @typedef {{texts: TextChoices | null, columns: string[], options: {classes?: unknown}}} Form
 */

/**
 * Returns the fields, a box that belongs beside the label, and a function that shows the form and
 * tells whether its data is read as texts.
 * @param {(command: string, details?: object) => Promise<unknown>} send
 * @returns {[HTMLElement, HTMLElement, (form: Form) => boolean]}
 */
export function textFields(send) {
  /** @type {(name: string, value: unknown) => Promise<unknown>} */
  const option = (name, value) => send("option", { name, value });
  /** @type {(title: string, control: HTMLElement, kind?: string) => HTMLElement} */
  const field = (title, control, kind = "") =>
    html(
      "div",
      { class: `wb-field ${kind}` },
      html("span", { class: "wb-caption" }, title),
      control,
    );
  const chooseColumns = () =>
    option("text", first.value ? [first.value, second.value].filter(Boolean) : []);

  const [first, setFirst] = choice("Text", chooseColumns);
  const [second, setSecond] = choice("Second text", chooseColumns);
  const [answer, setAnswer] = choice("Answer", async (/** @type {string} */ name) => {
    await chooseColumns(); // which may so far be only those that the model remembers
    await option("answer", name);
  });
  const [tokenizer, setTokenizer] = entry("Tokenizer", (/** @type {string} */ text) =>
    option("tokenizer", text.trim()),
  );
  const [longest, setLongest] = entry("Most tokens", (/** @type {string} */ text) =>
    send("max_length", { text }),
  );
  const [amounts, setAmounts] = toggle("Labels are amounts", (/** @type {boolean} */ on) =>
    send("amounts", { on }),
  );
  longest.placeholder = "Automatic";
  amounts.title = "Predict the number itself, and not one of several classes";

  const [secondField, answerField] = [field("Second text", second), field("Answer", answer)];
  const others = [
    field("Tokenizer", html("div", { class: "wb-row" }, tokenizer), "wb-tokenizer"),
    field("Most tokens", html("div", { class: "wb-row" }, longest)),
  ];
  const fields = html(
    "div",
    { class: "wb-settings wb-of-texts" },
    field("Text", first),
    secondField,
    answerField,
    ...others,
  );

  /** @param {Form} form */
  function show({ texts, columns, options }) {
    fields.hidden = !texts;
    amounts.hidden = !texts?.columns.length || !(texts.numbers || options.classes === false);
    if (!texts) return false;
    const [chosen, names] = [
      texts.columns.length > 0,
      [["", "None"], ...columns.map((name) => [name, name])],
    ];
    setFirst(texts.columns[0] ?? "", names);
    setSecond(texts.columns[1] ?? "", names);
    setAnswer(texts.answer, names);
    setTokenizer(texts.tokenizer);
    setLongest(texts.max_length);
    setAmounts(options.classes === false);
    tokenizer.placeholder = texts.remembered
      ? "The model's own"
      : "owner/repo on the Hub, or a tokenizer.json";
    secondField.hidden = !chosen || Boolean(texts.answer);
    answerField.hidden = !chosen || !texts.answerable;
    for (const each of others) each.hidden = !chosen;
    return chosen;
  }
  return [fields, amounts, show];
}
