import { button, html } from "../shared/dom.js";
import { folderList } from "../shared/browsing/folders.js";
import { entry, segments, toggle } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { filePicker, transfers } from "../shared/browsing/transfer.js";

const FORMATS = {
  safetensors: "All that it takes to go on exactly: parameters, optimizer state, history and the place in the data.",
  ort: "Only the parameters, and the moments of Adam or AdamW, for ONNX Runtime's training API.",
};

export default panel("files", "Files", ({ send }) => {
  const { bar, upload, download } = transfers(send, (locked) => (fields.disabled = locked));
  const row = (...parts) => html("div", { class: "wb-row" }, ...parts);
  const caption = (text) => html("p", { class: "wb-caption" }, text);

  /** A path, the button that writes to it, and the question that comes before replacing it. */
  function target(kind, label, verb) {
    const choose = (path) => send("path", { kind, path });
    const [field, setPath] = entry(label, choose);
    const [browse, folders] = folderList(kind, field, send, choose);
    const write = button(verb, () => send("write", { kind }));
    const answer = (replace) => () => {
      write.focus();
      send("answer", { replace });
    };
    const [question, keep] = [html("span"), button("Keep it", answer(false))];
    const asking = html("div", { class: "wb-row wb-hint", role: "alert" }, question, button("Replace", answer(true)), keep);
    function set(path, asked) {
      setPath(path);
      question.textContent = `${path} exists already.`;
      const news = asked && asking.hidden;
      asking.hidden = !asked;
      if (news && document.activeElement === write) keep.focus();
    }
    const fetch = button("Download", () => download("download", { kind }), { "aria-label": `Download the ${kind}` });
    return { path: [row(field, browse), folders], write, fetch, asking, set };
  }

  const checkpoint = target("checkpoint", "Checkpoint path", "Save");
  const model = target("model", "Model path", "Export");
  const [format, setFormat] = segments("Format", { safetensors: "safetensors", ort: "ONNX Runtime" }, (format) => send("format", { format }));
  const picker = filePicker("Upload and load…", "Upload a checkpoint", (files) => upload(files, "uploaded"));
  const [partly, setPartly] = toggle("Take what fits", (on) => send("partly", { on }));
  const [holds, obstacle] = [caption(""), html("p", { class: "wb-hint" })];
  const fields = html(
    "fieldset",
    {},
    html(
      "section",
      {},
      html("div", { class: "wb-bar" }, html("h4", {}, "Checkpoint"), format),
      holds,
      ...checkpoint.path,
      html("div", { class: "wb-bar" }, row(checkpoint.write, button("Load", () => send("load")), partly), row(checkpoint.fetch, ...picker)),
      checkpoint.asking,
    ),
    html(
      "section",
      {},
      html("h4", {}, "Model"),
      caption("A plain .onnx file with the current parameters, for inference."),
      ...model.path,
      html("div", { class: "wb-bar" }, model.write, model.fetch),
      model.asking,
    ),
  );

  function update(files) {
    obstacle.textContent = files.obstacle;
    fields.hidden = Boolean(files.obstacle);
    setFormat(files.format);
    setPartly(files.partly);
    holds.textContent = FORMATS[files.format];
    checkpoint.set(files.paths.checkpoint, files.asking === "checkpoint");
    model.set(files.paths.model, files.asking === "model");
  }
  return { body: [obstacle, fields, bar], update };
});
