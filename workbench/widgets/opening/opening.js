import { button, html } from "../shared/dom.js";
import { folderList } from "../shared/browsing/folders.js";
import { choice, entry, toggle } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { textFields } from "./texts.js";
import { filePicker, transfers } from "../shared/browsing/transfer.js";

const captioned = (text, control) =>
  html("div", { class: "wb-field" }, html("span", { class: "wb-caption" }, text), control);

const step = (title, ...parts) => html("section", {}, html("h4", {}, title), html("div", {}, ...parts));

/** A path that is typed, picked from the kernel's folders, or uploaded. */
function fileField(role, label, placeholder, send, upload) {
  function choose(path) {
    if (role === "model" && path.startsWith("hf://")) {
      Object.assign(status, { textContent: "Fetching it from Hugging Face…", className: "wb-caption" });
    }
    return send("choose", { role, path }).then(() => status.textContent.startsWith("Fetching") && set(last));
  }
  let last;
  const [field, setPath] = entry(`${label} path`, choose);
  const [browse, folders] = folderList(role, field, send, choose, { wholeFolders: true });
  const uploadFiles = (files) => upload(files, "uploaded", { role });
  const picker = filePicker("Upload…", `Upload the ${role}`, uploadFiles, { multiple: "" });
  if (role !== "model") picker.push(...filePicker("Folder…", `Upload a folder as the ${role}`, uploadFiles, { webkitdirectory: "" }));
  const status = html("p", { role: "status", "data-status": role });
  function set(file) {
    const { path, sample, summary, problem } = (last = file);
    setPath(path);
    field.placeholder = sample ? `The sample: ${sample}` : placeholder;
    status.textContent = problem || summary;
    status.className = problem ? "wb-problem" : "wb-caption";
  }
  return [[html("div", { class: "wb-row" }, field, browse, ...picker), folders, status], set];
}

/** A box for each column. `chosen` gets the columns whose box is `listed`: ticked, or not. */
function columnBoxes(name, listed, chosen) {
  const element = html("div", { class: "wb-columns", role: "group", "aria-label": name });
  const boxes = () => [...element.querySelectorAll("input")];
  const onchange = () => chosen(boxes().filter((box) => box.checked === listed && !box.disabled).map((box) => box.value));
  function set(columns, list, unused) {
    if (JSON.stringify(columns) !== JSON.stringify(boxes().map((box) => box.value))) {
      const labelled = (value) => html("label", {}, html("input", { type: "checkbox", value, onchange, "aria-label": listed ? `${value} holds categories` : value }), html("span", {}, value));
      element.replaceChildren(...columns.map(labelled));
    }
    for (const box of boxes()) {
      box.disabled = unused.includes(box.value);
      box.checked = !box.disabled && list.includes(box.value) === listed;
    }
  }
  return [element, set];
}

export default panel("open", "Open a model", ({ send }) => {
  const { bar, upload } = transfers(send, (locked) => (fields.disabled = locked));
  const setting = (name, convert = (value) => value) => (value) => send("set", { name, value: convert(value) });
  const option = (name, convert = (value) => value) => (value) => send("option", { name, value: convert(value) });

  const [model, setModel] = fileField("model", "Model", "An .onnx file, hf://owner/repo/path, or a folder of ONNX Runtime training artifacts", send, upload);
  const [data, setData] = fileField("data", "Data", "Optional: a table, arrays, or a folder or zip of images", send, upload);
  const [heldOut, setHeldOut] = fileField("validation", "Validation", "Optional: a second file, in place of a share of the data", send, upload);
  const [weights, setWeights] = entry("Folder of its weights", (path) => send("choose", { role: "data_dir", path }));
  const weightsField = captioned("Folder of its weights", html("div", { class: "wb-row" }, weights));
  const [merge, setMerge] = toggle("Merge labels that differ in spelling", (on) => send("merge", { on }));
  const [head, setHead] = toggle("New last layer", setting("new_head"));
  const [trains, setTrains] = choice("What trains", setting("trains"));
  const [why, problem] = [html("span", { class: "wb-caption" }), html("p", { role: "status", "data-status": "training", class: "wb-problem" })];
  const offer = html("div", { class: "wb-row" }, head, why);
  const [typed, asked] = [new Map(), html("div", { class: "wb-settings wb-asked" })];
  const [label, setLabel] = choice("Label", option("label"));
  const [encoding, setEncoding] = choice("Encoding", option("encoding"));
  const [dates, setDates] = choice("Order of dates", option("dayfirst", (order) => (order ? order === "true" : null)));
  const [share, setShare] = choice("Validation share", setting("validation_percent", Number));
  const [scale, setScale] = toggle("Standardize the features", setting("scale"));
  const [photos, setPhotos] = choice("Photos", setting("photos"));
  const [augment, setAugment] = toggle("Augment", setting("augment"));
  const [photosField, photoHint] = [captioned("Photos", photos), html("p", { class: "wb-caption" })];
  const [drop, setDrop] = toggle("Drop rows with gaps", option("missing", (on) => on && "drop"));
  const [classes, setClasses] = toggle("Labels name classes", option("classes"));
  const [columns, setColumns] = columnBoxes("Columns", false, option("ignore"));
  const [categories, setCategories] = columnBoxes("Categories", true, option("categorical"));
  const [loss, setLoss] = choice("Loss", setting("loss"));
  const [optimizer, setOptimizer] = choice("Optimizer", setting("optimizer"));
  const [rate, setRate] = entry("Learning rate", (text) => send("rate", { text }));
  augment.title = "Flip, crop and recolour the training images at random";
  classes.title = "For numbers that do not count from 0, such as 1 to 3";

  const [labelField, columnsField] = [captioned("Label", label), captioned("Features", columns)];
  const categoriesField = captioned("Categories: one feature for each value", categories);
  const [encodingField, datesField] = [captioned("Encoding", encoding), captioned("Order of dates", dates)];
  const recipe = [captioned("Loss", loss), captioned("Optimizer", optimizer), captioned("What trains", trains)];
  const shareField = captioned("Held out for validation", share);
  const reading = html("div", { class: "wb-settings" }, encodingField, datesField, labelField, photosField, shareField, augment, scale, drop, classes, merge);
  const [texts, amounts, setTexts] = textFields(send);
  reading.append(amounts);
  const second = step("Validation", ...heldOut);
  const fromFiles = html("p", { class: "wb-caption" }, "The artifacts bring their own loss and optimizer.");
  const samples = html("div", { class: "wb-row" });
  const fields = html(
    "fieldset",
    {},
    step("Model", ...model, weightsField),
    step("Data", ...data, texts, reading, photoHint, asked, columnsField, categoriesField),
    second,
    step("Training", offer, html("div", { class: "wb-settings" }, ...recipe, captioned("Learning rate", html("div", { class: "wb-row" }, rate))), problem, fromFiles),
    step("", html("div", { class: "wb-bar" }, button("Start", () => send("start"), { class: "wb-primary" }), samples)),
  );

  function update(form) {
    if (!samples.children.length) {
      const buttons = form.samples.map((title) => button(title, () => send("sample", { title })));
      samples.append(html("span", { class: "wb-caption" }, "Or fill in a sample"), ...buttons);
    }
    setModel(form.model);
    setData(form.data);
    setHeldOut(form.validation);
    setWeights(form.data_dir ?? "");
    setMerge(Boolean(form.merge));
    setHead(form.new_head);
    setTrains(form.trains, form.parts);
    why.textContent = form.head?.reason ?? "";
    problem.textContent = form.problem;
    for (const [name, title, text, shown] of form.typed) {
      if (!typed.has(name)) {
        const [field, set] = entry(title, (text) => send("type", { name, text }));
        typed.set(name, [asked.appendChild(captioned(title, html("div", { class: "wb-row" }, field))), set]);
      }
      typed.get(name)[0].hidden = !shown;
      typed.get(name)[1](text);
    }
    const chosen = Array.isArray(form.options.label) ? form.no_label : (form.options.label ?? "");
    const { ignore = [], categorical = [], missing, classes: named } = form.options;
    const automatic = form.found_label && !chosen ? `Automatic: ${form.found_label}` : "Automatic";
    setLabel(chosen, [["", automatic], [form.no_label, "None"], ...form.columns.map((name) => [name, name])]);
    setEncoding(form.options.encoding ?? "", form.encodings);
    setDates(String(form.options.dayfirst ?? ""), [["", "Automatic"], ["true", "Day first"], ["false", "Month first"]]);
    setShare(form.validation_percent, form.percents.map((n) => [n, n ? `${n}%` : "Nothing"]));
    setScale(form.scale);
    setPhotos(form.photos, form.photo_choices.map((title) => [title, title]));
    setAugment(form.augment);
    photoHint.textContent = form.photo_hint;
    setDrop(missing === "drop");
    setClasses(named === true);
    const [names, unused] = [form.table ? form.columns : [], [chosen || form.found_label, ...form.row_numbers]];
    setColumns(names, ignore, unused);
    setCategories(names, categorical, [...unused, ...ignore]);
    setLoss(form.loss, form.losses);
    setOptimizer(form.optimizer, form.optimizers.map((name) => [name, name]));
    setRate(form.rate);
    const ofTexts = setTexts(form);

    reading.hidden = !form.data.path;
    second.hidden = !form.data.path || !form.labelled;
    shareField.hidden = Boolean(form.validation.path) || !form.labelled || !form.splits;
    scale.hidden = !form.labelled || !form.splits || form.scaled || ofTexts;
    classes.hidden = ofTexts;
    photosField.hidden = !form.photo_choices.length;
    photoHint.hidden = !form.photo_hint;
    augment.hidden = !form.pictures || !form.labelled;
    weightsField.hidden = form.data_dir === null;
    merge.hidden = form.merge === null;
    offer.hidden = !form.head;
    asked.hidden = !form.typed.some(([, , , shown]) => shown);
    encodingField.hidden = !form.asks.includes("encoding");
    datesField.hidden = !form.asks.includes("dayfirst");
    labelField.hidden = !form.columns.length || Boolean(form.texts?.answer);
    drop.hidden = !form.table;
    columnsField.hidden = categoriesField.hidden = !form.table || ofTexts;
    fromFiles.hidden = !form.artifacts;
    for (const field of recipe) field.hidden = form.artifacts;
  }
  return { body: [fields, bar], update };
});
