import { button, html, longName } from "../shared/dom.js";
import { folderList } from "../shared/browsing/folders.js";
import { entry, segments, toggle } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { filePicker, transfers } from "../shared/browsing/transfer.js";

const FORMATS = {
  safetensors: "All that it takes to go on exactly: parameters, optimizer state, history and the place in the data.",
  ort: "Only the parameters, and the moments of Adam or AdamW, for ONNX Runtime's training API.",
};

/** The table of smaller models, and what can be done with the chosen one. `file` is its target. */
function quantizing(send, file) {
  const caption = (text) => html("p", { class: "wb-caption" }, text);
  const [compare, stop] = [button("Compare", () => send("compare")), button("Stop", () => send("stop"))];
  const train = button("Train it", () => send("train"));
  const [epochs, setEpochs] = entry("Epochs", (text) => send("epochs", { text }), { inputmode: "numeric" });
  const [status, note, kept] = [html("span", { class: "wb-caption" }), caption(""), html("span", { class: "wb-caption" })];
  const keeping = html("div", { class: "wb-bar" }, kept, button("Keep none", () => send("keep_none")));
  const [table, layers] = [html("table", { "aria-label": "Candidates" }), html("table", { "aria-label": "Layers that lose most" })];
  const training = html("div", { class: "wb-row" }, train, html("label", {}, epochs, "epochs"));
  const chosen = html(
    "div",
    { class: "wb-chosen" },
    html("div", { class: "wb-list" }, layers),
    ...file.path,
    html("div", { class: "wb-bar" }, training, html("div", { class: "wb-row" }, file.write, file.fetch)),
    file.asking,
  );
  const section = html(
    "section",
    { class: "wb-quantizing" },
    html("div", { class: "wb-bar" }, html("h4", {}, "Smaller model"), html("div", { class: "wb-row" }, status, stop, compare)),
    html("div", { class: "wb-list" }, table),
    note,
    keeping,
    chosen,
  );

  const head = (titles) => html("thead", {}, html("tr", {}, ...titles.map((title) => html("th", {}, title))));
  const group = `candidate-${Math.random()}`;
  function candidate({ cells: [name, ...cells], problem, is_choice }) {
    const radio = html("input", { type: "radio", name: group, value: name, onchange: () => send("choose", { name }) });
    radio.disabled = !is_choice;
    const rest = problem ? [html("td", { colspan: cells.length, class: "wb-caption" }, problem)] : cells.map((text) => html("td", {}, text));
    return html("tr", {}, html("th", {}, html("label", {}, radio, name)), ...rest);
  }
  function layer([node, added]) {
    const keep = button("Keep in float", () => send("keep", { node }), { "aria-label": `Keep ${node} in float` });
    const share = typeof added === "number" ? `${(100 * added).toFixed(2)}%` : added;
    return html("tr", {}, html("th", { title: node }, longName(node)), html("td", {}, share), html("td", {}, keep));
  }

  // Rows are built anew only when they change, so that progress takes away no click and no focus.
  const shown = new Map();
  function fill(element, titles, rows, build) {
    if (shown.get(element) !== JSON.stringify(rows)) element.replaceChildren(head(titles), html("tbody", {}, ...rows.map(build)));
    shown.set(element, JSON.stringify(rows));
    element.parentElement.hidden = !rows.length;
  }
  function update(state) {
    fill(table, state.headings, state.rows, candidate);
    fill(layers, ["Layers that lose most", "Error added", ""], state.layers, layer);
    for (const radio of table.querySelectorAll("input")) radio.checked = radio.value === state.chosen;
    status.textContent = state.status;
    stop.hidden = !state.status;
    compare.disabled = train.disabled = Boolean(state.status);
    note.textContent = state.note || "Size, accuracy and time in float16, int8 and int4. Then train one and export it.";
    kept.textContent = `Kept in float: ${state.kept.join(", ")}`;
    keeping.hidden = !state.kept.length;
    chosen.hidden = !state.chosen;
    training.inert = !state.trains;
    setEpochs(state.epochs);
  }
  return [section, update];
}

export default panel("files", "Files", ({ send }) => {
  const { bar, upload, download } = transfers(send, (locked) => (fields.disabled = locked));
  const row = (...parts) => html("div", { class: "wb-row" }, ...parts);
  const caption = (text) => html("p", { class: "wb-caption" }, text);

  /** A path, the button that writes to it, and the question that comes before replacing it. */
  function target(kind, label, verb, noun = kind) {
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
    const fetch = button("Download", () => download("download", { kind }), { "aria-label": `Download the ${noun}` });
    return { path: [row(field, browse), folders], write, fetch, asking, set };
  }

  const checkpoint = target("checkpoint", "Checkpoint path", "Save");
  const model = target("model", "Model path", "Export");
  const quantized = target("quantized", "Path of the smaller model", "Export it", "smaller model");
  const [smaller, setSmaller] = quantizing(send, quantized);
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
    smaller,
  );

  function update(files) {
    obstacle.textContent = files.obstacle;
    fields.hidden = Boolean(files.obstacle);
    setFormat(files.format);
    setPartly(files.partly);
    holds.textContent = FORMATS[files.format];
    checkpoint.set(files.paths.checkpoint, files.asking === "checkpoint");
    model.set(files.paths.model, files.asking === "model");
    quantized.set(files.paths.quantized, files.asking === "quantized");
    setSmaller(files.quantizing);
  }
  return { body: [obstacle, fields, bar], update };
});
