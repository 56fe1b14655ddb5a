// Elements and numbers. Text enters the page only as text nodes, so no name can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, label);
}

/** Short of room, it keeps its last number and its end, which tell it from its neighbours. */
export function longName(name) {
  if (name.length <= 24) return html("span", { class: "wb-name" }, html("span", {}, name));
  const ends = [/[/.][^/.]*[/.][^/.]*$/, /[/.][^/.]*$/].map((pattern) => name.match(pattern)?.[0]);
  const end = ends.find((each) => each?.length <= 22) ?? name.match(/\d*.{0,14}$/su)[0];
  const rest = name.slice(0, name.length - end.length);
  const [, start, number, middle] = rest.match(/^(.*?)([a-z]{0,8}[._]?\d[\d.]*)(\D*)$/is) ?? [0, rest];
  const kept = (text) => html("span", { class: "wb-kept" }, text);
  const loose = (text) => (text.length < 3 ? kept(text) : html("span", {}, text));
  const parts = [start && loose(start), number && kept(number), middle && loose(middle), kept(end)];
  return html("span", { class: "wb-name" }, ...parts.filter(Boolean));
}

export function textField(attributes, enter = () => {}) {
  const onkeydown = (event) => event.key === "Enter" && !event.isComposing && enter();
  return html("input", { type: "text", spellcheck: false, onkeydown, ...attributes });
}

/** A list of labelled numbers, and the function that sets them from an array of texts. */
export function readings(className, labels) {
  const values = labels.map((label) => html("div", { "data-reading": label }));
  const pairs = labels.map((label, i) =>
    html("div", {}, html("div", { class: "wb-caption" }, label), values[i]),
  );
  const set = (texts) => texts.forEach((text, i) => (values[i].textContent = text));
  return [html("div", { class: className }, ...pairs), set];
}

/** NaN and infinity arrive as text, and what is unknown as null. */
function formatter(format) {
  return (value, ...options) =>
    typeof value === "number" ? format(value, ...options).replaceAll("-", "−") : (value ?? "–");
}

export const whole = formatter((value) => Math.round(value).toLocaleString("en-US"));
export const percent = formatter((value) => `${(100 * value).toFixed(1)}%`);
export const decimal = formatter((value, digits = 4) => {
  if (value === 0) return "0";
  const plain = Math.abs(value) >= 1e-3 && Math.abs(value) < 10 ** digits;
  return plain ? value.toPrecision(digits) : value.toExponential(Math.min(digits - 1, 2));
});
