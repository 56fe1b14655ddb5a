"""What an open dashboard costs and how fast it answers, in JupyterLab and headless Chromium.

The kernel, the server and the browser share the same cores, so the browser's work counts too.

A shared host can halve its speed from one second to the next, which drowns a cost of a few percent.
So the cost is given twice: from plain steps per second, and corrected for the host's speed. The
correction cannot see what slows every step alike, so steps with and without also take turns.
"""

import argparse
import os
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median, stdev
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from playwright.sync_api import Locator, expect

from benchmarks.environment import ROOT
from benchmarks.workloads import THREADS
from tests.browser.lab import Notebook, find_chromium, scratch_notebook

_START = "Node, from the first step"
_SETTLING_SECONDS = 0.5

# Python answers a command after the content that shows its effect. Then comes one frame, to paint.
_TIME_A_CLICK = """async (control) => {
    const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
    const started = performance.now();
    await new Promise((resolve) => {
        kernel.iopubMessage.connect(function listen(_, { content }) {
            if (!content.data?.content?.ticket) return;
            kernel.iopubMessage.disconnect(listen);
            resolve();
        });
        control.click();
    });
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - started;
}"""

_COUNT_BYTES = """() => {
    window.received = 0;
    const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
    kernel.iopubMessage.connect((_, { content, buffers = [] }) => {
        received += JSON.stringify(content).length;
        for (const buffer of buffers) received += buffer.byteLength;
    });
}"""


class Pace(NamedTuple):
    steps_per_second: float
    evenness: float
    """The same, as a share of what the undisturbed steps of those moments would give."""


class Bench:
    def __init__(self, notebook: Notebook, rounds: int, seconds: float) -> None:
        self.notebook, self.rounds, self.seconds = notebook, rounds, seconds
        notebook.page.evaluate(_COUNT_BYTES)
        notebook.run(f"import sys, time; sys.path.append({str(ROOT)!r})")
        notebook.run("from benchmarks import dashboard_scenes as scenes")

    def prepare(self, scene: str) -> None:
        self.notebook.run_cell("first", "bench = runner = None")  # which closes the dashboard
        self.notebook.run(f"session, train, test = scenes.{scene}")

    def open(self) -> list[str]:
        """Returns the titles of the tabs."""
        self.notebook.show("bench = wb.Workbench(session, train, test)\nbench")
        return self.notebook.dashboard.get_by_role("tab").all_inner_texts()

    def wait(self, seconds: float) -> None:
        self.notebook.page.wait_for_timeout(1000 * seconds)

    def received(self) -> int:
        return self.notebook.page.evaluate("received")

    def pace(self, runner: str) -> Pace:
        self.notebook.ask(f"scenes.clock_steps({runner})")
        self.wait(self.seconds)
        return Pace(*self.notebook.ask(f"scenes.pace({runner})"))

    def throughput(self, scene: str) -> dict[str, list[tuple[Pace, Pace]]]:
        """By tab, each round's pace without a dashboard and with one."""

        def alone() -> tuple[Pace, Pace]:
            """From the first step, and later."""
            self.prepare(scene)
            self.notebook.run("runner = wb.Runner(session, train, validation=test)")
            self.notebook.run("runner.step(); runner.start()")
            return self.pace("runner"), self.pace("runner")

        pairs, before = defaultdict(list), alone()
        for _ in range(self.rounds):
            self.prepare(scene)
            tabs = self.open()
            self.notebook.run("bench.runner.step(); bench.runner.start()")
            paces = {_START: self.pace("bench.runner")}
            for tab in tabs:
                self.notebook.open_tab(tab)
                self.wait(_SETTLING_SECONDS)
                paces[tab] = self.pace("bench.runner")
            after = alone()
            early, later = (Pace(*np.mean(both, 0)) for both in zip(before, after, strict=True))
            for tab, pace in paces.items():
                pairs[tab].append((early if tab == _START else later, pace))
            before = after
        return pairs

    def cost_of_every_step(self, scene: str) -> float:
        self.prepare(scene)
        self.open()
        self.notebook.run(f"twin = wb.Runner(*scenes.{scene}[:2])")
        seconds = self.notebook.ask(f"scenes.in_turns([twin, bench.runner], {self.seconds})")
        return 1 - seconds[0] / seconds[1]

    def clicks(self, scene: str) -> tuple[dict[str, list[float]], int, float]:
        """Milliseconds by control while training, the bytes to open, and bytes per second."""
        notebook, times = self.notebook, defaultdict(list)

        def click(name: str, control: Locator) -> None:
            expect(control).to_be_enabled()
            times[name].append(control.evaluate(_TIME_A_CLICK))
            self.wait(0.5)  # not for slow work to end: the next click has to get past it

        def open_tab(title: str) -> None:
            click("Tabs", notebook.control("tab", title))
            notebook.settle()

        self.prepare(scene)
        before = self.received()
        tabs = self.open()
        opening = self.received() - before
        notebook.run("bench.runner.step(); bench.runner.start()")
        notebook.open_tab("Parameters")
        before = self.received()
        self.wait(self.seconds)
        stream = (self.received() - before) / self.seconds
        for _ in range(self.rounds):
            for tab in reversed(tabs):
                click("Tabs", notebook.control("tab", tab))
            open_tab("Parameters")
            for name in ("Pause", "Train", "Update ratios", "Tensor"):
                click(name, notebook.control("button", name))
            open_tab("Predictions")
            for name in ("Confusion", "Samples"):
                click(name, notebook.control("button", name))
            for _ in ("on", "off"):
                click("Log scale", notebook.control("checkbox", "Log scale"))
        return times, opening, stream

    def graph_seconds(self, nodes: int) -> float:
        """From running the cell until the nodes are painted. Each round has a graph of its own."""
        page, times = self.notebook.page, []
        for round_number in range(self.rounds):
            self.notebook.run_cell("first", "bench = None")
            self.notebook.run(f"model = scenes.deep({nodes + 2 * round_number})")
            started = page.evaluate("performance.now()")
            self.notebook.run_cell("first", "wb.Workbench(model)")
            painted = page.wait_for_function(
                "document.querySelector('.wb-graph .wb-box') && performance.now()"
            )
            times.append((painted.json_value() - started) / 1000)
        return median(times)

    def transfer_seconds(self, mebibytes: int) -> tuple[float, float]:
        """To download a model of this size, and to upload and load it."""
        notebook = self.notebook
        self.prepare(f"wide({mebibytes << 18})")
        notebook.show("wb.widgets.FilesPanel(session)")
        started = time.perf_counter()
        with notebook.page.expect_download() as event:
            notebook.control("button", "Download the model").click()
        file, halfway = event.value.path(), time.perf_counter()
        notebook.settle()
        notebook.dashboard.locator("input[type=file]").set_input_files(file)
        expect(notebook.notice("files")).to_contain_text("Loaded")
        return halfway - started, time.perf_counter() - halfway


def _cost(pairs: list[tuple[Pace, Pace]], field: str) -> tuple[float, float]:
    """The mean, and two standard errors."""
    costs = [1 - getattr(pace, field) / getattr(alone, field) for alone, pace in pairs]
    return fmean(costs), 2 * stdev(costs) / len(costs) ** 0.5


def report_throughput(bench: Bench) -> None:
    print("\n| Model | Tab | Steps per second, alone | Plain cost | Corrected cost |")
    print("|---|---|--:|--:|--:|")
    for name, scene in {"Sample MLP": "mlp()", "Small CNN": "cnn()"}.items():
        for tab, pairs in bench.throughput(scene).items():
            alone = fmean(alone.steps_per_second for alone, _ in pairs)
            costs = ("{:.1%} ± {:.1%}".format(*_cost(pairs, field)) for field in Pace._fields)
            print(f"| {name} | {tab} | {alone:,.0f} | {' | '.join(costs)} |")
        print(f"| {name} | The median step, in turns | | {bench.cost_of_every_step(scene):.1%} | |")


def report_clicks(bench: Bench, parameters: int, steps: int) -> None:
    scenes = {
        "Sample MLP": "mlp()",
        f"{parameters:,} parameters": f"wide({parameters})",
        f"{steps:,} steps": f"long({steps})",
    }
    for index, (name, scene) in enumerate(scenes.items()):
        times, opening, stream = bench.clicks(scene)
        if not index:
            print(f"\n| Median / slowest click, ms | {' | '.join(times)} | KiB to open | KiB/s |")
            print("|---" + "|--:" * (len(times) + 2) + "|")
        cells = " | ".join(f"{median(each):.0f} / {max(each):.0f}" for each in times.values())
        print(f"| {name} | {cells} | {opening / 1024:,.0f} | {stream / 1024:,.0f} |")


def main() -> None:
    parts = ["throughput", "clicks", "graph", "transfer"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {parts}; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each measured stretch")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--parameters", type=int, default=100_000_000)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--mebibytes", type=int, default=101)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown}; choose from {parts}")
    if arguments.rounds < 2:
        parser.error("a spread needs two rounds or more")
    if find_chromium() is None:
        parser.error("there is no Chromium on PATH")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

    parts = arguments.parts or parts
    with TemporaryDirectory() as home, scratch_notebook(Path(home)) as notebook:
        bench = Bench(notebook, arguments.rounds, arguments.seconds)
        if "throughput" in parts:
            report_throughput(bench)
        if "clicks" in parts:
            report_clicks(bench, arguments.parameters, arguments.steps)
        if "graph" in parts:
            seconds = bench.graph_seconds(arguments.nodes)
            print(f"\nA graph of {arguments.nodes:,} nodes appears after {seconds:.2f} s.")
        if "transfer" in parts:
            down, up = bench.transfer_seconds(arguments.mebibytes)
            print(f"\n{arguments.mebibytes} MiB go down in {down:.1f} s, and up in {up:.1f} s.")
        if notebook.faults:
            raise SystemExit("\n".join(notebook.faults))


if __name__ == "__main__":
    main()
