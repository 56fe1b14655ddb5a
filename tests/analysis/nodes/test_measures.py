import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import layered, parsed
from workbench.analysis.nodes.inspector import activation_map
from workbench.analysis.nodes.measures import NodeMeasures, shade
from workbench.graphview.outline import outline
from workbench.graphview.scopes import ScopeTree
from workbench.operators import registry

MODEL = wb.nn.sequential((4,), [wb.nn.Dense(5), wb.nn.ReLU(), wb.nn.Dense(3)])
FEEDS = {"input": np.float32([[1, -2, 3, 0.5]]), "labels": [2]}


@pytest.fixture(scope="module")
def session():
    session = wb.TrainingSession(MODEL, optimizer=wb.SGD(lr=0.05))
    session.step(FEEDS)
    return session


def by_hand(session):
    """Each node's output, and the loss's gradient for it."""
    p = session.get_parameters()
    hidden = FEEDS["input"] @ p["dense1.weight"].T + p["dense1.bias"]
    scores = np.maximum(hidden, 0) @ p["dense2.weight"].T + p["dense2.bias"]
    error = np.exp(scores) / np.exp(scores).sum() - np.eye(3)[2]
    back = error @ p["dense2.weight"]
    return {
        "dense1": (hidden, back * (hidden > 0)),
        "relu1": (np.maximum(hidden, 0), back),
        "dense2": (scores, error),
    }


def test_ranges_and_gradient_sizes_are_those_of_the_current_parameters(session):
    ranges, sizes = (
        wb.analysis.measure_nodes(session, m, FEEDS) for m in ("activations", "gradients")
    )
    expected = by_hand(session).items()
    assert dict(ranges) == pytest.approx({n: np.ptp(y) for n, (y, _) in expected}, rel=1e-4)
    rms = {name: np.sqrt(np.mean(grad**2)) for name, (_, grad) in expected}
    assert dict(sizes) == pytest.approx(rms, rel=1e-4)


def test_a_node_gives_its_activations_and_gradients_and_the_session_keeps_its_own(session):
    before = session.parameters["dense1.weight"].grad
    hidden, grad = by_hand(session)["dense1"]
    activations = wb.analysis.node_activations(session, "dense1", FEEDS)
    gradients = wb.analysis.node_gradients(session, "dense1", FEEDS)
    np.testing.assert_allclose(activations["dense1"], hidden, atol=1e-5)
    np.testing.assert_allclose(gradients["dense1"], grad, atol=1e-5)
    np.testing.assert_allclose(gradients["dense1.weight"], grad.T @ FEEDS["input"], atol=1e-5)
    np.testing.assert_array_equal(session.parameters["dense1.weight"].grad, before)


def test_costs_need_no_feeds():
    counts = wb.analysis.measure_nodes(MODEL, "parameters")
    assert dict(counts) == {"dense1": 25, "relu1": 0, "dense2": 18}
    flops = wb.analysis.measure_nodes(MODEL, "flops")
    assert dict(flops) == {"dense1": 45, "relu1": 5, "dense2": 33}
    assert "made-up input of shape (1, 4)" in repr(flops)
    assert list(wb.analysis.measure_nodes(MODEL, "time")) == list(flops)


def test_a_node_without_a_gradient_hides_only_what_lies_before_the_weights(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("local", "Stubborn"), {})

    @wb.register_operator("Stubborn", domain="local")
    def stubborn(x):
        return wb.ops.in_numpy(np.abs, x, shape=x.shape, dtype=x.dtype)

    model = parsed(
        """g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
            [first] a = Neg(x)
            [second] b = local.Stubborn(a)
            [last] y = MatMul(b, w) }"""
    )
    feeds = {"x": [[1, 2]], "labels": [0]}
    assert list(wb.analysis.measure_nodes(wb.TrainingSession(model), "gradients", feeds)) == [
        "last"
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: wb.analysis.measure_nodes(MODEL, "flop"), "Did you mean 'flops'"),
        (lambda: wb.analysis.measure_nodes(MODEL, "activations"), "Pass the feeds"),
        (lambda: wb.analysis.measure_nodes(MODEL, "gradients", FEEDS), "TrainingSession"),
        (lambda: wb.analysis.node_activations(MODEL, "relu", FEEDS), "Did you mean 'relu1'"),
    ],
)
def test_a_refusal_names_the_way_out(call, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        call()


def shading(measure, values):
    tree = ScopeTree(layered(3)._graph)
    measures = NodeMeasures(measure, dict(zip(tree.by_node, values, strict=True)))
    return shade(outline(tree, ()).boxes[1:-1], measures)


def test_a_folded_scope_has_the_sum_of_costs_and_the_largest_of_ranges():
    values = [1, 1, 2, 0, 4, 4, 16, 0, 0]
    assert shading("flops", values) == ([0.25, 0.5, 1], ["4", "8", "16"], "0", "16", False)
    assert shading("activations", values).texts == ["2", "4", "16"]


def test_a_wide_span_is_shaded_by_logarithms_and_nan_stands_out():
    wide = shading("gradients", [1e-6, 0, 0, 1e-4, 0, 0, 1e-2, 0, 0])
    assert (wide.levels, wide.logarithmic) == (pytest.approx([0, 0.5, 1]), True)
    broken = shading("activations", [1, np.nan, 2, 1, 1, np.inf, 1, 1, 1])
    assert (broken.texts, np.isnan(broken.levels).tolist()) == (["NaN", "∞", "1"], [1, 1, 0])


@pytest.mark.parametrize("shape", [(3, 8, 8), (8, 8, 3)])
def test_feature_maps_are_found_on_either_side_of_the_pixels(shape):
    caption = activation_map(np.ones(shape)).caption
    assert caption.startswith("3 maps")
    assert caption.endswith("8 × 8 each")
