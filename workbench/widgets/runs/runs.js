import { decimal, html, percent, whole } from "../shared/dom.js";
import { linePlot, pointsOf } from "../shared/charts/lines.js";
import { panel } from "../shared/panel.js";
import { key } from "../shared/charts/plot.js";

const RUN_INKS = [0, 1, 2, 3, 4, 5, 6, 9].map((number) => `series-${number}`);
const RUN_COLUMNS = ["Run", "Status", "Steps", "Loss"];

/** The first runs get a colour, which each keeps for as long as it stays among them. */
function inksFor(rows, earlier) {
  const names = rows.filter((row) => row.losses && row.steps && !row.leads).map((row) => row.name);
  const first = names.slice(0, RUN_INKS.length);
  const inks = new Map([...earlier].filter(([name]) => first.includes(name)));
  const free = RUN_INKS.filter((ink) => ![...inks.values()].includes(ink));
  for (const name of first) if (!inks.has(name)) inks.set(name, free.shift());
  return inks;
}

/** One run that blew up must not flatten the others. The one in front is always whole. */
function ceilingOf(curves, headroom) {
  const drawn = curves.filter(({ points }) => points.length);
  const peaks = drawn.map(({ points }) => Math.max(...points.map(({ mean }) => mean)));
  const usual = peaks.toSorted((a, b) => a - b)[(peaks.length - 1) >> 1];
  return Math.max(peaks.at(-1), ...peaks.filter((peak) => peak <= headroom * usual));
}

export default panel("runs", "Runs", ({ signal }) => {
  let [content, window, pointedAt, inks] = [null, null, null, new Map()];
  const inkOf = (row) => (row.leads ? "text" : inks.get(row.name));

  function zoom({ first = 0, last = content.steps }) {
    const span = Math.max(last - first, 4);
    const start = Math.max(Math.min((first + last - span) / 2, content.steps - span), 0);
    window = span < content.steps ? [start, start + span] : null;
    draw();
  }
  function move({ scale = 1, shift = 0 }) {
    const [first, last] = window ?? [0, content.steps];
    const [centre, half] = [(first + last) / 2 + shift * (last - first), (scale * (last - first)) / 2];
    zoom({ first: centre - half, last: centre + half });
  }

  const [lossPlot, showLosses] = linePlot("The loss of each run", signal, { zoom, move });
  const [scorePlot, showScores] = linePlot("The score of each run", signal, { zoom, move });
  const log = html("input", { type: "checkbox", onchange: () => draw() });
  const summary = html("span", { class: "wb-summary" });
  const bar = html("progress", { "aria-label": "Progress" });
  const scoreHeading = html("th");
  const headings = html("tr", {}, ...RUN_COLUMNS.map((text) => html("th", {}, text)), scoreHeading);
  const lines = html("tbody");
  const more = html("p", { class: "wb-caption" });
  const linesByName = new Map();

  function curvesOf(field) {
    const drawn = content.rows.filter((row) => row[field]);
    const chosen = drawn.some((row) => row.name === pointedAt);
    const curves = drawn.map((row) => {
      const ink = !chosen ? inkOf(row) : row.name === pointedAt && (inkOf(row) ?? "text");
      const behind = !ink || (!chosen && row.status === "diverged");
      return { label: ink && row.name, ink: ink || "edge", behind, points: pointsOf(row[field]) };
    });
    return curves.reverse().sort((a, b) => b.behind - a.behind);
  }

  function draw() {
    const { steps, metric, share } = content;
    const both = { steps, window, absence: content.done < 1 ? "No values yet." : "No values." };
    const picture = (curves, title, share) => {
      const ceiling = share ? undefined : ceilingOf(curves, log.checked ? 100 : 3);
      return { ...both, curves, title, share, ceiling, log: log.checked && !share };
    };
    showLosses(picture(curvesOf("losses"), "Loss", false));
    if (metric) showScores(picture(curvesOf("scores"), metric, share));
  }

  function newLine(name) {
    const point = (at) => () => ((pointedAt = at), draw());
    const [on, off] = [point(name), point(null)];
    const events = { onpointerenter: on, onfocus: on, onpointerleave: off, onblur: off };
    const cells = [...RUN_COLUMNS, "score"].map((_, i) => html(i ? "td" : "th"));
    return html("tr", { tabindex: 0, ...events }, ...cells);
  }

  function fillLine(row) {
    if (!linesByName.has(row.name)) linesByName.set(row.name, newLine(row.name));
    const line = linesByName.get(row.name);
    const [name, ...cells] = line.children;
    const score = (content.share ? percent : decimal)(row.score);
    const texts = [row.status, whole(row.steps), decimal(row.loss), score];
    name.replaceChildren(key(row.name, inkOf(row) ?? "edge"), row.details);
    cells.forEach((cell, i) => (cell.textContent = texts[i]));
    cells.at(-1).hidden = !content.metric;
    line.title = [row.details, row.note].filter(Boolean).join("\n");
    line.dataset.status = row.status;
    return line;
  }

  function update(next) {
    content = next;
    inks = inksFor(content.rows, inks);
    summary.closest("header").firstChild.textContent = content.title;
    summary.textContent = content.summary || "Waiting for the workers…";
    bar.value = content.done;
    scorePlot.hidden = scoreHeading.hidden = !content.metric;
    scoreHeading.textContent = content.metric;
    more.textContent = content.more ? `And ${whole(content.more)} more.` : "";
    more.hidden = !content.more;
    const [wanted, focused] = [content.rows.map(fillLine), document.activeElement];
    if (wanted.some((line, i) => line !== lines.children[i])) {
      lines.replaceChildren(...wanted);
      if (wanted.includes(focused)) focused.focus({ preventScroll: true });
    }
    draw();
  }

  const table = html("table", {}, html("thead", {}, headings), lines);
  return {
    tools: [summary, bar, html("label", {}, log, "Log scale")],
    body: [
      html("div", { class: "wb-plots" }, lossPlot, scorePlot),
      html("div", { class: "wb-list" }, table),
      more,
    ],
    update,
  };
});
