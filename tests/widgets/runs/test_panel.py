import numpy as np

from workbench.analysis.runs.sweeps import Board, Goal, RunDigest
from workbench.widgets.runs.panel import RunsView


def test_the_best_runs_come_first_and_the_content_is_bounded():
    traces = [RunDigest(str(run), status="finished") for run in range(300)]
    board = Board("Sweep", traces, Goal("val_accuracy", "max"), epochs=1)
    view = RunsView(board)
    with board:
        for run, trace in enumerate(traces):
            trace.extend(0, np.full(5000, run, np.float32))
            trace.metrics = [{"step": 5000, "val_accuracy": run / 300}]
        traces[-1].status = "diverged"
    view.finish()
    rows = view.content["rows"]
    assert [(row["name"], row["loss"]) for row in rows[:2]] == [("298", 298), ("297", 297)]
    assert len(rows) + view.content["more"] == 300
    assert sum(len(row.get("losses", b"")) for row in rows) < 100_000
    view.close()


def test_steps_that_are_reported_twice_count_once():
    trace = RunDigest("0")
    for first, losses in [(0, [9, 8]), (0, [9]), (1, [8, 7, 6]), (0, [9, 8, 7, 6])]:
        trace.extend(first, np.array(losses))
    assert trace.losses()[:, [0, 2]].tolist() == [[1, 9], [2, 8], [3, 7], [4, 6]]
