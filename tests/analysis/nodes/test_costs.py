import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import parsed
from workbench.analysis.nodes.costs import example_feeds, node_flops


def test_layers_cost_what_the_textbook_says():
    layers = [wb.nn.Conv2d(4, 3), wb.nn.ReLU(), wb.nn.MaxPool2d(2), wb.nn.Flatten(), wb.nn.Dense(5)]
    graph = wb.nn.sequential((2, 8, 8), layers)._graph
    flops = node_flops(graph, {"input": np.ones((3, 2, 8, 8)), "labels": [0, 1, 2]})
    maps = 4 * 6 * 6
    per_sample = [maps * (2 * 2 * 3 * 3 + 1), maps, maps, 0, 5 * (2 * 36 + 1)]
    assert list(flops.values()) == [3 * count for count in per_sample]


def test_a_grouped_transposed_convolution_counts_each_product_once():
    graph = parsed(
        """g (float[1, 4, 5, 5] x, float[4, 3, 2, 2] w) => (float[1, 6, 10, 10] y) {
            y = ConvTranspose<group = 2, strides = [2, 2]>(x, w) }"""
    )._graph
    assert list(node_flops(graph, example_feeds(graph)).values()) == [2 * 100 * 3 * 2 * 2]


@pytest.mark.parametrize("rounds", [1, 7])
def test_a_loop_counts_the_rounds_that_its_feeds_ask_for(rounds):
    graph = parsed(
        """g (int64 n, float[3, 3] x) => (float[3, 3] y) {
            y = Loop(n, , x) <body = b (int64 i, bool go, float[3, 3] v) => (bool on, float[3, 3] u)
                { on = Identity(go) u = MatMul(v, x) }> }"""
    )._graph
    assert list(node_flops(graph, {"n": rounds, "x": np.eye(3)}).values()) == [rounds * 54]


def test_made_up_images_are_large_enough_for_the_model():
    graph = parsed(
        """g (float[n, 1, h, w] x) => (float[n, 1, a, b] y) {
            w = Constant<value_ints = [1, 1, 9, 9]>() k = ConstantOfShape(w) y = Conv(x, k) }"""
    )._graph
    assert example_feeds(graph)["x"].shape == (1, 1, 32, 32)


def test_feeds_of_a_wrong_shape_are_refused():
    with pytest.raises(wb.WorkbenchError, match="shape"):
        node_flops(wb.nn.sequential((4,), [wb.nn.ReLU()])._graph, np.ones((1, 5)))
