import threading

import numpy as np
import pytest
from onnx.helper import make_node as node

import workbench as wb
from tests.support import floats, make_proto, small_batch, small_classifier
from workbench.training.step.trainer import trainer_of
from workbench.widgets import PredictionsPanel

nn = wb.nn
IMAGES = floats(30, 3, 8, 8), np.arange(30) % 3
TOKENS = np.arange(120).reshape(30, 4) % 7
CLASSES, NUMBERS = "samples worst confusion", "samples worst residuals"


def dense(shape, outputs, *ending):
    return nn.sequential(shape, [nn.Flatten(), nn.Dense(5), nn.Tanh(), nn.Dense(outputs), *ending])


def lookup():
    nodes = [node("Gather", ["table", "ids"], ["y"])]
    return wb.load(make_proto(nodes, {"ids": TOKENS}, ["y"], {"table": floats(7, 5)}, free=1))


def untrainable(op_type, output, x, **attributes):
    return wb.load(make_proto([node(op_type, ["x"], ["y"], **attributes)], {"x": x[:4]}, [output]))


X = floats(30, 3)
TASKS = {
    "spirals": (lambda: dense((2,), 3, nn.Softmax()), wb.data.spirals(), f"boundary {CLASSES}"),
    "one logit": (lambda: dense((2,), 1), wb.data.moons(), f"boundary {CLASSES}"),
    "wave": (lambda: dense((1,), 1), wb.data.wave(), f"fit {NUMBERS}"),
    "surface": (lambda: dense((2,), 1), (X[:, :2], X[:, 2]), f"surface {NUMBERS}"),
    "images": (lambda: dense((3, 8, 8), 3), IMAGES, CLASSES),
    "marks": (lambda: dense((3, 8, 8), 3, nn.Sigmoid()), (IMAGES[0], 1.0 * (X > 0)), CLASSES),
    "tokens": (lookup, (TOKENS, TOKENS % 5), CLASSES),
    "no labels": (lambda: untrainable("Softmax", "y", X), X, "samples"),
    "verdicts": (
        lambda: untrainable("ArgMax", ("y", np.int64), X, axis=1),
        (X, X.argmin(1)),
        CLASSES,
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_only_the_views_that_fit_the_task_are_offered_and_each_draws(opened, task):
    make, data, views = TASKS[task]
    panel = opened(PredictionsPanel(make(), data))
    assert panel.content["views"] == views.split()
    assert panel.content["view"] == views.split()[0]
    for view in views.split():
        panel._perform("view", view=view)
        assert (panel.notice, panel.content["view"]) == ({}, view)
        assert panel.content["picture"]


@pytest.mark.parametrize("task", ["spirals", "wave", "images", "no labels"])
def test_each_control_echoes_a_line_that_gives_what_it_shows(opened, task):
    make, data, views = TASKS[task]
    bench = opened(wb.Workbench(make(), data))
    bench._workspace.show("Predictions")
    panel = bench._panels[PredictionsPanel]

    def echoed(command, **details):
        bench._workspace.echo = ""
        panel._perform(command, **details)
        return eval(bench._workspace.echo, {"wb": wb, "bench": bench})

    bench._workspace.settle()
    shown = {view: echoed("view", view=view) for view in views.split()}
    assert np.array_equal(echoed("select", index=2), shown.pop("samples")[2])
    if "worst" in shown:
        assert echoed("view", view="worst")[0] == bench._workspace.selection.sample
        del shown["worst"]
    assert all(figure.axes for figure in shown.values())
    if task == "images":
        assert len(echoed("filter", label=1)) == panel.content["picture"]["count"] == 10
        assert echoed("explain", target=2, method="occlusion").axes
    if task == "spirals":
        panel._perform("view", view="boundary")
        assert echoed("layer", node=panel.content["picture"]["units"]["layer"]).axes


def test_a_cell_of_the_matrix_filters_the_samples_and_the_worst_is_selected(opened):
    session, data = wb.TrainingSession(small_classifier()), small_batch(60)
    panel, found = opened(PredictionsPanel(session, data)), wb.analysis.predict(session, data)
    worst = found.worst()[0]
    label, predicted = int(found.labels[worst]), int(found.predicted[worst])
    panel._perform("filter", label=label, predicted=predicted)
    shown = [item["index"] for item in panel.content["picture"]["items"]]
    assert shown == found.where(label=label, predicted=predicted)[:9].tolist()
    panel._perform("view", view="worst")
    assert panel._workspace.selection.sample == worst
    panel._perform("filter", label=7)
    assert "no class 7" in panel.notice["text"]

    session.fit(data, epochs=20, batch_size=8, progress=False)
    panel._perform("filter")
    assert panel.content["accuracy"] == session.evaluate(data)["accuracy"] != found.accuracy


def test_samples_go_by_their_row_in_data_that_is_too_long_to_show(opened):
    panel = opened(PredictionsPanel(small_classifier(), small_batch(5000)))
    panel._perform("go_to", row="4,999")
    assert panel.content["picture"]["items"][-1]["row"] == panel.content["selected"]["row"] == 4999
    assert panel.content["scope"] == "2,048 of 5,000 samples"
    panel._perform("go_to", row="-1")
    assert "from 0 to 4,999" in panel.notice["text"]


def test_without_data_or_a_prediction_per_sample_there_is_a_hint(opened):
    assert "give the dashboard data" in opened(PredictionsPanel(small_classifier())).content["hint"]
    panel = opened(PredictionsPanel(untrainable("ReduceSum", "y", X), X))
    assert ("for each sample" in panel.content["hint"], panel.notice) == (True, {})


def test_a_costly_model_shows_something_at_once_and_then_a_coarser_boundary(opened, monkeypatch):
    for budget in ("_PASS_FLOPS", "_BATCH_FLOPS"):
        monkeypatch.setattr(f"workbench.analysis.samples.{budget}", 1)
    bench, drafts = opened(wb.Workbench(dense((2,), 3), wb.data.spirals())), []
    bench._panels[PredictionsPanel].observe(lambda change: drafts.append(change.new), "content")
    bench._workspace.show("Predictions")
    bench._workspace.settle()
    assert drafts[0] == {"hint": "Running the model…"}
    assert drafts[-1]["scope"] == "128 of 600 samples"
    assert drafts[-1]["picture"]["resolution"] == drafts[-1]["picture"]["units"]["resolution"] == 11


def test_a_click_is_answered_while_the_panel_waits_for_a_step_to_end(opened):
    session, data = wb.TrainingSession(dense((2,), 3)), wb.data.spirals()
    panel, answered = opened(PredictionsPanel(session, data)), threading.Semaphore(0)
    panel.send = lambda *_: answered.release()
    with trainer_of(session).lock:
        session.step({"input": data.x, "labels": data.y})
        for view in ("samples", "confusion", "boundary"):
            panel._receive(panel, {"ticket": 1, "command": "view", "details": {"view": view}}, [])
            assert answered.acquire(timeout=30)
            assert panel.content["view"] == view
    panel._settle()
    assert panel.content["accuracy"] == pytest.approx(session.evaluate(data)["accuracy"])


@pytest.mark.parametrize(("shape", "given"), [((2,), {}), ((1, 2), {"mean": 30, "std": 8})])
def test_standardized_features_are_shown_in_their_own_units(opened, shape, given):
    x = np.array([[31.0, 0], [52_000, 1], [60, 0]])
    data = wb.data.Dataset(x.reshape(3, *shape), [0, 1, 2]).standardized(**given)
    panel = opened(PredictionsPanel(dense(shape, 3), data))
    points = np.frombuffer(panel.content["picture"]["points"], np.float32)
    assert np.allclose(points, x.ravel(), atol=0.01)
    assert np.allclose(panel.content["picture"]["ranges"][1], [-0.08, 1.08])
    panel._perform("view", view="samples")
    cells = [item["cells"] for item in panel.content["picture"]["items"]]
    assert cells == [["31", "0"], ["52,000", "1"], ["60", "0"]]


def test_validation_columns_in_another_order_keep_their_names(opened):
    data = wb.data.Dataset([[1.0, 20], [2, 30]], [0, 1], feature_names=["age", "weight"])
    swapped = wb.data.Dataset(data.x[:, ::-1], data.y, feature_names=["weight", "age"])
    panel = opened(PredictionsPanel(dense((2,), 2), data, swapped))
    panel._perform("view", view="samples")
    assert dict(panel.content["picture"]["features"]) == {"age": "1", "weight": "20"}
