import { button, html } from "../shared/dom.js";
import { panel } from "../shared/panel.js";

const MOVES = { ArrowLeft: -1, ArrowRight: 1 };

export default panel("tabs", "", ({ send }) => {
  function onkeydown({ key, target }) {
    if (!MOVES[key]) return;
    const tabs = [...list.children];
    const next = tabs.at((tabs.indexOf(target) + MOVES[key]) % tabs.length);
    next.focus();
    next.click();
  }
  const list = html("div", { role: "tablist", onkeydown });

  function update({ titles, shown }) {
    if (!list.children.length) {
      list.append(...titles.map((title) => button(title, () => send("show", { title }), { role: "tab" })));
    }
    for (const tab of list.children) {
      tab.setAttribute("aria-selected", tab.textContent === shown);
      tab.tabIndex = tab.textContent === shown ? 0 : -1;
    }
  }
  return { body: [list], update };
});
