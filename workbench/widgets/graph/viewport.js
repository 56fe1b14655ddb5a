// A window onto a large SVG picture: it scrolls, is dragged, and zooms.

import { html, svg } from "../shared/dom.js";

const [MARGIN, DRAG_FROM] = [18, 4];
const [SMALLEST_LETTERED, LARGEST_SCALE] = [0.2, 2.5];

/** Points and places [x, y, width, height] are the picture's own. Spots are pixels of the view. */
export function viewport(attributes, moved) {
  const picture = svg("svg", { "aria-hidden": true });
  const view = html(
    "div",
    { class: "wb-view", tabindex: 0, onscroll: moved, ...attributes },
    picture,
  );
  let [width, height, scale] = [1, 1, 1];

  const middle = () => [view.clientWidth / 2, view.clientHeight / 2];
  const fitting = () => Math.min(view.clientWidth / width, view.clientHeight / height, 1);
  function spotOf([x, y]) {
    const [inner, outer] = [picture.getBoundingClientRect(), view.getBoundingClientRect()];
    return [inner.x - outer.x + (x + MARGIN) * scale, inner.y - outer.y + (y + MARGIN) * scale];
  }
  const pointAt = (spot) => spotOf([0, 0]).map((origin, axis) => (spot[axis] - origin) / scale);
  const put = (point, spot) => view.scrollBy(...spotOf(point).map((now, axis) => now - spot[axis]));

  function resize() {
    picture.classList.toggle("wb-distant", scale < SMALLEST_LETTERED);
    picture.style.width = `${Math.floor(width * scale)}px`;
    picture.style.height = `${Math.floor(height * scale)}px`;
  }
  function zoomTo(wanted, spot = middle()) {
    const point = pointAt(spot);
    scale = Math.max(Math.min(wanted, LARGEST_SCALE), fitting());
    resize();
    put(point, spot);
    moved();
  }
  function show(size, layers) {
    [width, height] = size.map((length) => length + 2 * MARGIN);
    picture.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${width} ${height}`);
    picture.replaceChildren(...layers);
    resize();
  }
  function inSight([x, y, across, down]) {
    const [[left, top], [right, bottom]] = [spotOf([x, y]), spotOf([x + across, y + down])];
    return left >= 0 && top >= 0 && right <= view.clientWidth && bottom <= view.clientHeight;
  }

  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a pinch on a touchpad sets the first too
    event.preventDefault();
    const { x, y } = view.getBoundingClientRect();
    zoomTo(scale * Math.exp(-event.deltaY / 300), [event.clientX - x, event.clientY - y]);
  });

  // Once the pointer is captured, its click goes to the view and not to a box.
  let grip = null;
  view.addEventListener(
    "pointerdown",
    ({ button, pointerType, target, offsetX, offsetY, x, y }) => {
      const onBar = target === view && (offsetX > view.clientWidth || offsetY > view.clientHeight);
      if (button || onBar || pointerType === "touch") return;
      grip = { x, y, left: view.scrollLeft, top: view.scrollTop };
    },
  );
  view.addEventListener("pointermove", ({ buttons, pointerId, x, y }) => {
    if (!buttons) grip = null;
    if (!grip) return;
    if (Math.hypot(x - grip.x, y - grip.y) > DRAG_FROM) view.setPointerCapture(pointerId);
    if (!view.hasPointerCapture(pointerId)) return;
    view.scrollTo(grip.left + grip.x - x, grip.top + grip.y - y);
  });

  return {
    view,
    show,
    spotOf,
    put,
    middle,
    inSight,
    fitting,
    zoomTo,
    scale: () => scale,
    /** The top and bottom of what is in sight, or a screen's height away. */
    surroundings: () => [-1, 2].map((screens) => pointAt([0, screens * view.clientHeight])[1]),
    centre: ([x, y, across, down]) => put([x + across / 2, y + down / 2], middle()),
  };
}
