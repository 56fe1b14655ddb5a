// Parts of a panel, of which one is shown at a time.

import { html } from "./dom.js";

/** Takes each page's elements and `show(content)`, by name. Returns the pages, and their setter. */
export function pagesOf(parts) {
  const look = { style: "display: flex; flex-direction: column; gap: 8px" };
  const pages = Object.values(parts).map(([elements]) => html("div", look, ...elements));
  function show(name, content) {
    Object.keys(parts).forEach((each, index) => (pages[index].hidden = each !== name));
    parts[name]?.[1](content);
  }
  return [pages, show];
}
