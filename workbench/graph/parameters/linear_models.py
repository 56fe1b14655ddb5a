"""LinearClassifier and LinearRegressor keep their weights in attributes, where nothing can train.

While a model is open, such a node has them as two further inputs. Saving puts them back.
"""

import numpy as np
import onnx_ir as ir

from workbench.arrays import FLOAT32
from workbench.graph.building import Builder, discard
from workbench.graph.nodes import stored_array

WEIGHT_ATTRIBUTES = ("coefficients", "intercepts")


def is_linear_model(node: ir.Node) -> bool:
    return node.domain == "ai.onnx.ml" and node.op_type in ("LinearClassifier", "LinearRegressor")


def lift_attributes(builder: Builder) -> list[str]:
    """Returns the names of the new initializers."""
    names = []
    for node in builder.model.graph.all_nodes():
        if not is_linear_model(node) or len(node.inputs) != 1:
            continue
        weights, biases = (
            np.array(node.attributes.get_floats(name, ()), FLOAT32) for name in WEIGHT_ATTRIBUTES
        )
        is_classifier = node.op_type == "LinearClassifier"
        rows = len(biases) if is_classifier else node.attributes.get_int("targets", 1)
        if rows < 1 or not weights.size or weights.size % rows or len(biases) not in (0, rows):
            continue  # the operator words what is wrong
        weights = weights.reshape(rows, -1)
        # A binary model has one row, which its exporter wrote a second time, negated.
        opposite = rows == 2 and (weights[0] == -weights[1]).all() and biases.sum() == 0
        if is_classifier and opposite:
            weights, biases = weights[1:], biases[1:]
        arrays = [weights, biases] if biases.size else [weights]
        node.resize_inputs(1 + len(arrays))
        for index, (part, array) in enumerate(zip(WEIGHT_ATTRIBUTES, arrays, strict=False), 1):
            value = builder.initializer(f"{node.name or node.op_type}.{part}", array)
            node.replace_input_with(index, value)
            names.append(value.name or "")
    return names


def with_attributes_restored(model: ir.Model) -> ir.Model:
    """`model` itself if it has no such node."""
    if not any(map(is_linear_model, model.graph.all_nodes())):
        return model
    copy = model.clone()
    for node in filter(is_linear_model, list(copy.graph.all_nodes())):
        lifted = node.inputs[1:]
        for name, value in zip(WEIGHT_ATTRIBUTES, lifted, strict=False):
            assert value is not None
            numbers = stored_array(value).ravel()
            if 2 * len(numbers) == len(node.attributes[name].value):
                numbers = np.concatenate([-numbers, numbers])
            node.attributes[name] = ir.AttrFloat32s(name, numbers.tolist())
        node.resize_inputs(1)
        discard(lifted)
    return copy
