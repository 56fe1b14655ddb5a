import { button, html, whole } from "../shared/dom.js";
import { canvas, trace, write } from "../shared/charts/canvas.js";
import { choice, entry } from "../shared/inputs.js";
import { panel } from "../shared/panel.js";
import { dots, hover, line, scaleOf } from "../shared/charts/plot.js";
import { STEP_MARGINS, branchInk, stepAxis } from "../shared/charts/steps.js";

const [LANE, RULER] = [18, 30];
const MOVES = { ArrowLeft: -1, ArrowRight: 1, PageDown: -5, PageUp: 5, Home: -999, End: 999 };

const laneAt = (row) => LANE * (row + 0.5) + 1;

/** The way to where the session stands has the colour of its curve. */
function paintLane(surface, plot, { lanes }, lane, row) {
  const { first, shared, last, moments, special } = lane;
  const [own, other] = ["accent", branchInk(lane)];
  const parent = lanes.findIndex(({ name }) => name === lane.parent);
  const fork = parent < 0 ? row : parent;
  const reached = (step) => lane.followed && step <= shared;
  line(surface, plot, [[shared, row], [last, row]], other);
  line(surface, plot, [[first, fork], [first, row], [shared, row]], reached(first) ? own : other);
  for (const step of moments) dots(surface, plot, [[step, row]], reached(step) ? own : other, 3);
  for (const step of special) diamond(surface, plot, step, row, reached(step) ? own : other);
}

/** A moment that was kept, or at which the parameters were changed. */
function diamond({ pen, colour }, { x, y }, step, row, ink) {
  const [across, down] = [x.at(step), y.at(row)];
  trace(pen, [[across - 6, down], [across, down - 6], [across + 6, down], [across, down + 6]]);
  pen.fillStyle = colour(ink);
  pen.fill();
}

function paintStrip(surface, content, alone) {
  const { pen, colour, width, height } = surface;
  const [left, right] = [STEP_MARGINS.left, width - STEP_MARGINS.right];
  const plot = { x: scaleOf(stepAxis(content), [left, right], 80), y: { at: laneAt } };
  content.lanes.forEach(({ name }, row) => {
    pen.fillStyle = colour("line");
    pen.fillRect(left, laneAt(row) - 0.5, right - left, 1);
    pen.fillStyle = colour(name === content.branch ? "text" : "quiet");
    write(pen, name, left - 10, laneAt(row), "right");
  });
  if (alone) {
    pen.fillStyle = colour("quiet");
    for (const tick of plot.x.ticks) write(pen, whole(tick), plot.x.at(tick), height - RULER + 8);
    write(pen, "Step", (left + right) / 2, height, "center", "bottom");
  }
  trace(pen, [[left - 7, 0], [right + 7, 0], [right + 7, height], [left - 7, height]]);
  pen.clip();
  const rows = [...content.lanes.entries()].reverse(); // so that a parent's dot covers the fork
  rows.forEach(([row, lane]) => paintLane(surface, plot, content, lane, row));
  const row = content.lanes.findIndex(({ name }) => name === content.standing);
  if (row >= 0) {
    dots(surface, plot, [[content.step, row]], "accent", 7);
    dots(surface, plot, [[content.step, row]], "paper", 4.5);
  }
  return plot;
}

/** The nearest place to go to on the lane there. A running branch's end has no step yet. */
function targetAt({ lanes, standing, forks }, { x }, across, down) {
  const lane = lanes[Math.max(Math.min(Math.floor(down / LANE), lanes.length - 1), 0)];
  const isHead = (step) => lane.name === standing && !forks && step === lane.last;
  const stops = [...lane.stops, ...[lane.last].filter(isHead)];
  if (!stops.length) return null;
  const away = (step) => Math.abs(x.at(step) - across);
  const step = stops.reduce((a, b) => (away(b) < away(a) ? b : a));
  return { branch: lane.name, step: isHead(step) || across < STEP_MARGINS.left - 10 ? null : step };
}

/** One rewind at a time is on its way, and the last one always arrives. */
function draggable(strip, target, rewind) {
  let [wanted, sent, sending] = [null, "", false];
  async function follow({ offsetX, offsetY }, start) {
    wanted = target(start ? offsetX : Math.max(offsetX, STEP_MARGINS.left), offsetY) ?? wanted;
    if (sending) return;
    sending = true;
    while (wanted && JSON.stringify(wanted) !== sent) {
      sent = JSON.stringify(wanted);
      await rewind(wanted);
    }
    sending = false;
  }
  strip.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    [wanted, sent] = [null, ""];
    if (event.offsetX >= STEP_MARGINS.left - 10) strip.setPointerCapture(event.pointerId);
    follow(event, true);
  });
  strip.addEventListener("pointermove", (event) => {
    if (strip.hasPointerCapture(event.pointerId)) follow(event, false);
  });
}

export default panel("timeline", "Timeline", ({ send, signal }) => {
  let [content, plot] = [null, null];
  const isAlone = () => !frame.closest(".wb-dashboard");
  const [frame, repaint] = canvas("Moment", signal, (surface) => {
    if (!content) return;
    frame.classList.toggle("wb-ruled", isAlone());
    plot = paintStrip(surface, content, isAlone());
  });
  const strip = frame.firstChild;
  const target = (across, down) => plot && targetAt(content, plot, across, down);
  const rewind = (to) => send("rewind", to);
  draggable(strip, target, rewind);
  hover(frame, (across, down) => {
    const to = target(across, down);
    return to && `${to.branch}, ${to.step === null ? "its end" : `step ${whole(to.step)}`}`;
  });
  Object.assign(strip, { role: "slider", tabIndex: 0, ariaValueMin: 0 });
  strip.addEventListener("keydown", (event) => {
    const turn = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!turn && !(event.key in MOVES)) return;
    event.preventDefault();
    const { lanes, branch } = content;
    const next = turn && lanes[lanes.findIndex(({ name }) => name === branch) + turn];
    if (next) rewind({ branch: next.name });
    if (!turn) send("move", { by: MOVES[event.key] });
  });

  const [branches, setBranch] = choice("Branch", (branch) => rewind({ branch }));
  const keep = button("Keep moment", () => send("keep"), { title: "Take a snapshot now" });
  let armed = null; // the branch that a second click deletes
  function arm(branch) {
    armed = branch;
    remove.textContent = branch ? `Delete ${branch}?` : "Delete branch";
    remove.classList.toggle("wb-armed", Boolean(branch));
  }
  const remove = button("", () => {
    if (armed) send("delete", { branch: armed });
    arm(armed ? null : content.branch);
  }, { onblur: () => arm(null) });
  arm(null);
  const [budget, setBudget] = entry("Budget in MiB", (text) => send("set_budget", { text }));
  const [state, used] = [html("span", { class: "wb-caption wb-whereabouts" }), html("span")];
  const memory = html("label", {}, used, budget, "MiB");
  const hint = html("p", { class: "wb-hint" });

  function update(next) {
    hint.textContent = next.obstacle ?? "";
    for (const part of [frame, state, branches, remove, keep, memory]) part.hidden = Boolean(next.obstacle);
    frame.classList.toggle("wb-idle", Boolean(next.idle));
    if (next.obstacle) return;
    content = next;
    const { step, steps, branch, forks, lanes, moments } = content;
    frame.style.setProperty("--lanes", lanes.length);
    Object.assign(strip, { ariaValueMax: steps, ariaValueNow: step });
    strip.ariaValueText = `${branch}, step ${whole(step)}`;
    const advice = steps && moments ? "Drag back to try something else." : "";
    const here = content.here && `${content.here[0].toUpperCase()}${content.here.slice(1)}. `;
    state.textContent = here + (forks ? "Train starts a new branch here." : advice);
    setBranch(branch, content.branches.map((name) => [name, name]));
    branches.hidden = remove.hidden = content.branches.length < 2;
    if (armed !== branch) arm(null);
    used.textContent = `${content.on_disk && `${content.on_disk} on disk, `}${content.used} of`;
    memory.title = `Snapshots: ${moments}`;
    setBudget(content.budget);
    repaint();
  }

  return { tools: [state, branches, remove, keep, memory], body: [frame, hint], update };
});
