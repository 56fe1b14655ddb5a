// A page of samples, and the selected one in full. widgets/sample_browser.py describes them.

import { button, decimal, html, percent, whole } from "../shared/dom.js";
import { canvas, unpack } from "../shared/charts/canvas.js";
import { tokenStrip } from "../shared/charts/tokens.js";
import { segments } from "../shared/inputs.js";
import { bitmap, fraction, signedInk } from "./pixels.js";

const METHODS = { gradient: "Gradient", occlusion: "Occlusion" };

function showImage(element, { shape: [rows, columns], colours }) {
  if (element.height !== rows || element.width !== columns) [element.height, element.width] = [rows, columns];
  const pixels = new ImageData(unpack(Uint8ClampedArray, colours), columns, rows);
  element.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
}

export function verdictOn({ origin, predicted, label, loss }) {
  const parts = [origin, predicted && `predicted ${predicted}`, label && `label ${label}`];
  if (loss !== null) parts.push(`loss ${decimal(loss, 3)}`);
  return parts.filter(Boolean).join(" · ");
}

/** Keeps the children, so that a frame takes away neither the focus nor a click under way. */
function refill(parent, items, make, show) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  while (parent.children.length < items.length) parent.append(make());
  items.forEach((item, i) => show(parent.children[i], item, i));
}

function pageOfSamples(send) {
  const onclick = ({ currentTarget }) => send("select", { index: Number(currentTarget.value) });
  const [head, list] = [html("div", { class: "wb-sample wb-caption" }), html("div")];
  const page = html("div", { class: "wb-page" }, head, list);
  let longest = 0;
  const writeCells = (line, texts) =>
    refill(line, texts, () => html("span"), (cell, text) => (cell.textContent = cell.title = text));

  function show({ items, columns, labels, tokens }, selected) {
    page.classList.toggle("wb-texts", Boolean(tokens));
    page.classList.toggle("wb-unlabelled", !labels);
    list.className = columns ? "wb-sample-rows" : "wb-thumbnails";
    head.hidden = !columns;
    if (columns) {
      writeCells(head, [items[0]?.origin ? "Row" : "Sample", ...columns, "Label", "Predicted", "Loss"]);
      longest = Math.max(longest, ...items.map((item) => item.label.length));
      page.style.setProperty("--features", Math.max(columns.length, 1));
      page.style.setProperty("--names", longest > 9 ? "1.7fr" : "1fr");
    }
    const make = () => {
      const element = button("", onclick, { class: "wb-sample" });
      element.replaceChildren(...(columns ? [] : [html("canvas"), html("span")]));
      return element;
    };
    refill(list, items, make, (element, item) => {
      element.value = item.index;
      element.ariaLabel = `Sample ${whole(item.row)}: ${verdictOn(item)}`;
      element.ariaPressed = item.index === selected;
      element.classList.toggle("wb-wrong", item.wrong);
      const said = `${item.wrong ? "✗ " : ""}${item.predicted}`;
      if (columns) {
        const loss = item.loss === null ? "" : decimal(item.loss, 3);
        return writeCells(element, [item.origin.replace("row ", "") || whole(item.row), ...item.cells, item.label, said, loss]);
      }
      element.title = element.ariaLabel;
      showImage(element.firstChild, item.image);
      element.lastChild.textContent = said;
    });
  }
  return [page, show];
}

function paintSaliency({ pen, width, height, colour }, saliency) {
  if (!saliency?.levels) return;
  const [levels, ink] = [unpack(Int8Array, saliency.levels), signedInk(colour)];
  const sheet = bitmap(saliency.shape, (i, put) => put(...ink(fraction(levels[i]))));
  const cell = Math.min(width / sheet.width, height / sheet.height);
  const [across, down] = [sheet.width * cell, sheet.height * cell];
  pen.imageSmoothingEnabled = false;
  pen.drawImage(sheet, (width - across) / 2, (height - down) / 2, across, down);
}

function portrait(send, signal) {
  let shown = {};
  const image = html("canvas", { role: "img", "aria-label": "The selected sample" });
  const [map, repaint] = canvas("Saliency", signal, (on) => paintSaliency(on, shown.saliency));
  const [methods, setMethod] = segments("Saliency method", METHODS, (method) =>
    send("explain", { method }),
  );
  const ramp = html("div", { class: "wb-bar wb-caption" }, "against", html("i", { class: "wb-ramp" }), "for");
  const target = html("span", { class: "wb-caption" });
  const explanation = html("div", { class: "wb-saliency" }, map, ramp);
  const choices = html("div", { class: "wb-bar" }, target, methods);
  const [features, scores] = [html("div", { class: "wb-features" }), html("div")];
  const [strip, showTokens] = tokenStrip("Tokens of the selected sample");
  const key = html("span", { class: "wb-caption" });
  const text = html("div", { class: "wb-passage" }, strip, key);
  const onclick = ({ currentTarget }) => send("explain", { target: Number(currentTarget.value) });

  function show(next) {
    shown = next;
    const explains = Boolean(next.methods?.length);
    image.hidden = !next.image;
    features.hidden = !next.features;
    choices.hidden = !explains;
    explanation.hidden = !explains || !next.image;
    text.hidden = !next.tokens;
    side.hidden = Boolean(next.tokens) && !explains;
    showTokens(next.tokens ?? []);
    key.textContent = next.key ?? "";
    if (next.image) showImage(image, next.image);
    for (const each of methods.children) each.disabled = !next.methods?.includes(each.value);
    setMethod(next.method);
    target.textContent = next.saliency ? `Saliency for ${next.saliency.name}` : "Saliency";
    const more = next.more_features ? [[`and ${whole(next.more_features)} more`, ""]] : [];
    const pair = () => html("div", {}, html("span", { class: "wb-caption" }), html("span"));
    refill(features, [...(next.features ?? []), ...more], pair, (line, texts) => {
      texts.forEach((text, i) => (line.children[i].textContent = line.children[i].title = text));
    });
    const bar = () => {
      const parts = [html("span"), html("span")];
      return html("button", { type: "button", class: "wb-score", onclick }, ...parts);
    };
    refill(scores, next.scores, bar, (line, { number, name, probability }) => {
      Object.assign(line, { value: number, disabled: !explains });
      line.ariaPressed = number === next.saliency?.target;
      line.style.setProperty("--share", `${100 * probability || 0}%`);
      [line.firstChild.textContent, line.lastChild.textContent] = [name, percent(probability)];
    });
    repaint();
  }
  const side = html("div", { class: "wb-scores" }, scores, choices);
  return [html("div", { class: "wb-portrait" }, image, explanation, features, text, side), show];
}

export function sampleBrowser(send, signal) {
  const [page, showPage] = pageOfSamples(send);
  const [detail, showDetail] = portrait(send, signal);
  const turn = (text, name, pages) => button(text, () => send("turn", { pages }), { "aria-label": name });
  const [back, on] = [turn("‹", "Previous page", -1), turn("›", "Next page", 1)];
  const only = button("", () => send("filter"), { "aria-label": "Show all samples", class: "wb-only" });
  const place = html("span", { class: "wb-caption" });
  const pager = html("div", { class: "wb-joined" }, back, on);

  function show(picture, { selected }) {
    const { first, count, items } = picture;
    only.hidden = !picture.only;
    only.textContent = `${picture.only} ×`;
    place.textContent = count ? `${whole(first + 1)}–${whole(first + items.length)} of ${whole(count)}` : "None";
    [back.disabled, on.disabled] = [!first, first + items.length >= count];
    showPage(picture, selected.index);
    showDetail(picture);
  }
  const paging = html("div", { class: "wb-row wb-paging" }, only, place, pager);
  return { element: html("div", { class: "wb-browser" }, paging, page), below: detail, show };
}
