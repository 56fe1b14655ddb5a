// A sharp canvas that repaints itself when its size or JupyterLab's theme changes.

import { html } from "../dom.js";

/** Returns the element, and a function that asks for `paint({pen, width, height, colour})`. */
export function canvas(label, signal, paint) {
  const element = html("canvas", { role: "img", "aria-label": label });
  let frame = 0;

  function paintNow() {
    frame = 0;
    const { clientWidth: width, clientHeight: height } = element;
    if (!width || !height) return;
    element.width = Math.round(width * devicePixelRatio);
    element.height = Math.round(height * devicePixelRatio);
    const pen = element.getContext("2d");
    const style = getComputedStyle(element);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    paint({ pen, width, height, colour: (name) => style.getPropertyValue(`--wb-${name}`) });
  }

  const repaint = () => (frame ||= requestAnimationFrame(paintNow));
  // JupyterLab hides the page for a frame as it changes the theme, and a hidden canvas has no size.
  const retheme = () => requestAnimationFrame(() => requestAnimationFrame(repaint));
  const observers = [new ResizeObserver(repaint), new MutationObserver(retheme)];
  observers[0].observe(element);
  observers[1].observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
  signal.addEventListener("abort", () => observers.forEach((each) => each.disconnect()));
  return [html("div", { class: "wb-canvas" }, element), repaint];
}

export function write(pen, text, x, y, align = "center", baseline = "middle") {
  pen.textAlign = align;
  pen.textBaseline = baseline;
  pen.fillText(text, x, y);
}

export function trace(pen, points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
}

/** Python's bytes arrive as a view that may start anywhere in a larger buffer. */
export function unpack(Type, view) {
  return new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
}
