// Files between the browser and the kernel. Each chunk is acknowledged before the next one leaves.

import { button, html } from "../dom.js";

const mebibytes = (bytes) => (bytes / 2 ** 20).toFixed(1);

/**
 * One transfer at a time, with a progress `bar` that shows only meanwhile. `upload` and `download`
 * resolve with whether all went well. `lock(true)` should keep the user from starting another.
 */
export function transfers(send, lock) {
  let cancelled = false;
  const [text, meter] = [html("span", { class: "wb-caption" }), html("progress", { "aria-label": "Transfer" })];
  const cancel = button("Cancel", () => (cancelled = true));
  const bar = html("div", { class: "wb-row wb-transfer", hidden: "" }, meter, text, cancel);

  /** `move(index, offset)` carries one chunk, and gives its length, or nothing if it failed. */
  async function carry(files, move) {
    const total = files.reduce((sum, file) => sum + file.size, 0);
    let done = 0;
    for (const [index, { name, size }] of files.entries()) {
      for (let offset = 0; offset < size; ) {
        Object.assign(meter, { max: total, value: done });
        text.textContent = `${name}: ${mebibytes(done)} of ${mebibytes(total)} MiB`;
        const length = cancelled ? 0 : await move(index, offset);
        if (!length) return false;
        [offset, done] = [offset + length, done + length];
      }
    }
    return !cancelled;
  }

  async function showing(transfer) {
    const focused = document.activeElement;
    [cancelled, bar.hidden, text.textContent] = [false, false, ""];
    meter.removeAttribute("value");
    lock(true);
    try {
      return await transfer();
    } finally {
      const lost = [document.body, cancel, focused].includes(document.activeElement);
      bar.hidden = true;
      lock(false);
      if (lost) focused.focus({ preventScroll: true });
    }
  }

  /** Python then gets `command`, to take the files. */
  const upload = (files, command, details = {}) =>
    showing(async () => {
      const announced = await send("announce", { files: files.map(({ name, size, webkitRelativePath: path }) => ({ name, size, path })) });
      if (announced.failed) return false;
      const whole = await carry(files, async (index, offset) => {
        const chunk = files[index].slice(offset, offset + announced.reply);
        // If the file has changed or gone, Python finds the upload incomplete, and says so.
        const bytes = await chunk.arrayBuffer().catch(() => null);
        const answer = await (bytes ? send("receive", { index, offset }, bytes) : send(command, details));
        return !answer.failed && chunk.size;
      });
      if (cancelled) await send("cancel");
      return whole && !(await send(command, details)).failed;
    });

  /** Python answers `command` with the files that it offers, and then gets "downloaded". */
  const download = (command, details = {}) =>
    showing(async () => {
      const { failed, reply: files } = await send(command, details);
      if (failed) return false;
      const parts = files.map(() => []);
      const whole = await carry(files, async (index, offset) => {
        const { bytes } = await send("fetch", { index, offset });
        parts[index].push(new Blob([bytes]));
        return bytes?.byteLength;
      });
      for (const [index, { name }] of whole ? files.entries() : []) {
        const href = URL.createObjectURL(new Blob(parts[index], { type: "application/octet-stream" }));
        html("a", { href, download: name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000); // once the browser has read it
      }
      if (whole || cancelled) await send("downloaded", { whole });
      return whole;
    });

  return { bar, upload, download };
}

/** A button that opens the browser's file dialog, and the hidden field behind it. */
export function filePicker(text, label, chosen, attributes = {}) {
  function onchange() {
    const files = [...field.files];
    field.value = ""; // so that the same file can be chosen again
    if (files.length) chosen(files);
  }
  const field = html("input", { type: "file", hidden: "", onchange, ...attributes });
  return [button(text, () => field.click(), { "aria-label": label }), field];
}
