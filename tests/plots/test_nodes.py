import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import named_nodes

MODEL = wb.nn.sequential((1, 6, 6), [wb.nn.Conv2d(1, 3), wb.nn.Flatten(), wb.nn.Dense(2)])
FEEDS = {"input": np.random.default_rng(0).normal(size=(2, 1, 6, 6)), "labels": [0, 1]}


def test_the_graph_has_its_nodes_their_figures_and_a_legend():
    graph, legend = wb.plots.model_graph(MODEL, "parameters").axes
    assert {"Conv", "dense1", "(batch, 16)", "10", "34"} <= {t.get_text() for t in graph.texts}
    assert legend.get_xlabel() == "Parameters"


def test_a_name_is_not_read_as_a_formula():
    assert wb.plots.model_graph(named_nodes([r"$\nope$"]))._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize("gradients", [False, True])
def test_a_feature_map_is_that_of_the_first_sample(gradients):
    session = wb.TrainingSession(MODEL)
    compute = wb.analysis.node_gradients if gradients else wb.analysis.node_activations
    expected = compute(session, "conv1", FEEDS)["conv1"][0, 0]
    figure = wb.plots.node_activations(session, "conv1", FEEDS, gradients=gradients)
    drawn = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn, expected, atol=abs(expected).max() / 100)
