"""Runs one operator on arrays of any type, for tests that state the expected values themselves."""

import numpy as np

import workbench as wb
from tests.support import make_proto, node


def load_operator(operator, *inputs, opset=29, count=1, **attributes):
    """The model and its feeds. It does not declare the types of its results."""
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs)}
    outputs = [f"y{index}" for index in range(count)]
    only = node(operator, list(feeds), outputs, **attributes)
    proto = make_proto([only], feeds, outputs, opset=opset)
    for output in proto.graph.output:
        output.ClearField("type")
    return wb.load(proto), feeds


def run_operator(operator, *inputs, **options):
    model, feeds = load_operator(operator, *inputs, **options)
    results = list(model.run(feeds).values())
    return results[0] if len(results) == 1 else results


def texts(*items):
    return np.array(items, object)
