// The kernel's folders, in a list that opens below a field.

import { button, html } from "../dom.js";

function folderLine(name, note, onclick) {
  const line = button(html("span", {}, name), onclick, { "aria-label": name });
  line.append(html("span", { class: "wb-caption" }, note));
  return line;
}

/** Returns its button, and the list. It opens at the path in `field`. */
export function folderList(what, field, send, chosen, { wholeFolders = false } = {}) {
  function reveal(open) {
    list.hidden = !open;
    browse.setAttribute("aria-expanded", open);
    if (!open) browse.focus();
  }
  function choose(path) {
    reveal(false);
    chosen(path);
  }
  async function show(path) {
    const { failed, reply: folder } = await send("list", { path });
    if (failed) return;
    const lines = folder.entries.map(({ name, path, size }) =>
      size ? folderLine(name, size, () => choose(path)) : folderLine(`${name}/`, "", () => show(path)),
    );
    if (folder.parent) lines.unshift(folderLine("../", "", () => show(folder.parent)));
    const more = html("p", { class: "wb-caption" }, `${folder.more} more. Type the path above.`);
    const whole = button("Use this folder", () => choose(folder.path));
    [more.hidden, whole.hidden] = [!folder.more, !wholeFolders];
    list.replaceChildren(
      html("div", { class: "wb-row" }, html("code", {}, folder.title), whole),
      html("div", { class: "wb-entries" }, ...lines, more),
    );
    reveal(true);
    lines[0]?.focus({ preventScroll: true });
  }
  const list = html("div", {
    class: "wb-folders",
    role: "group",
    "aria-label": `Folders for the ${what}`,
    hidden: "",
    onkeydown: ({ key }) => key === "Escape" && reveal(false),
  });
  const browse = button("Browse…", () => (list.hidden ? show(field.value) : reveal(false)), {
    "aria-label": `Browse for the ${what}`,
    "aria-expanded": false,
  });
  return [browse, list];
}
