"""Gives a model's last layer fresh weights for other classes, and adapts what follows it."""

from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.errors import ModelError
from workbench.graph import metadata
from workbench.graph.building import Builder, discard, fresh_weight
from workbench.graph.edits import with_inferred_types
from workbench.graph.flows import Flows
from workbench.graph.graph import Graph
from workbench.graph.io.tensors import stored
from workbench.graph.parameters.roles import Role
from workbench.graph.types import shape_of
from workbench.transforms.lora.merging import JOIN, remove_adapter

VERDICTS = {"ArgMax", "LogSoftmax", "Sigmoid", "Softmax", "TopK"}
POOLS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"}
_FLATTENING = {"Reshape", "Squeeze"}
_ELEMENTWISE = {"Cast", "Div", "Dropout", "Identity", "Mul", "Relu", "Sigmoid"}
# What may follow a head, and works for any number of classes.
ENDINGS = {
    *VERDICTS,
    *POOLS,
    *_FLATTENING,
    *_ELEMENTWISE,
    *("Flatten", "Resize", "Transpose", "Unsqueeze", "Upsample"),
}
_SHAPE_INPUT = {"Reshape": 1, "Resize": 3}


class Head(NamedTuple):
    layer: ir.Node
    bias: tuple[ir.Node, int] | None
    result: ir.Value


def with_fresh_head(graph: Graph, classes: int, seed: int, *, any_kernel: bool = False) -> ir.Model:
    """Where `find_head` finds one. With `any_kernel`, any convolution will do."""
    copy = with_inferred_types(graph.ir)
    head = find_head(copy, any_kernel)
    assert head is not None
    for node in head.layer.successors():
        if JOIN in node.meta:
            remove_adapter(node)
            head = find_head(copy, any_kernel) or head
    layer, builder = head.layer, Builder(copy)
    weight = layer.inputs[1]
    assert weight is not None
    shape = _fixed_shape(weight)
    is_convolution = layer.op_type == "Conv"
    transposed = layer.attributes.get_int("transB", 0)
    axis = 0 if is_convolution or transposed else 1
    old, shape[axis] = shape[axis], classes
    dtype = (weight.dtype or ir.DataType.FLOAT).numpy()
    fresh = fresh_weight(np.random.default_rng(seed), tuple(shape), prod(shape) // classes, dtype)
    names = [_set_constant(builder, layer, 1, fresh, "head.weight")]
    if head.bias:
        node, index = head.bias
        trailing = len(shape) - 2 if is_convolution and node is not layer else 0
        zeros = np.zeros((classes, *[1] * trailing), dtype)
        names.append(_set_constant(builder, node, index, zeros, "head.bias"))

    ending = _ending_after(head.result)
    flattened = old == 1 and classes != 1 and _keep_class_axis(ending)
    _recount_shapes(builder, ending, old, classes)
    changed = [y for node in [layer, head.result.producer(), *ending] if node for y in node.outputs]
    _declare_again(copy, changed, old, classes, is_convolution, flattened)
    record_head(copy, graph, names)
    return copy


def record_head(model: ir.Model, source: Graph, names: list[str]) -> None:
    meta = model.graph.meta
    meta[metadata.NEW_HEAD] = tuple(names)
    meta[metadata.ROLES] = source.roles | dict.fromkeys(names, Role("weight", "the new head"))


def find_head(model: ir.Model, any_kernel: bool = False) -> Head | None:
    flows, value = Flows(model), model.graph.outputs[0]
    passed: list[ir.Node] = []
    while (node := value.producer()) is not None and not node.domain:
        if head := head_at(node, flows, any_kernel=any_kernel):
            kinds = {step.op_type for step in passed}
            # Features end in Relu. So does SqueezeNet, but it goes on to pool and give a verdict.
            if "Relu" not in kinds or (kinds & POOLS and kinds & VERDICTS):
                return head
            break
        if node.op_type not in ENDINGS or not _only_first_is_data(node, flows):
            break
        passed.append(node)
        value = node.inputs[0] or value
    return None


def _only_first_is_data(node: ir.Node, flows: Flows) -> bool:
    if node.op_type in ("Div", "Mul"):  # a temperature
        factor = ir.convenience.get_const_tensor(node.inputs[1]) if node.inputs[1] else None
        return factor is not None and factor.size == 1
    return not any(map(flows.carries_data, node.inputs[1:]))


def head_at(node: ir.Node, flows: Flows, *, any_kernel: bool) -> Head | None:
    """If the node is a linear layer, or adds the bias of one."""
    result, bias, layer = node.outputs[0], None, node
    if node.op_type == "Add" and JOIN not in node.meta:
        data = [index for index, x in enumerate(node.inputs) if flows.carries_data(x)]
        if len(data) != 1:
            return None
        bias, layer = (node, 1 - data[0]), _producer(node, data[0])
    if JOIN in layer.meta:
        layer = _producer(layer, 0)
    if layer.op_type not in ("Conv", "Gemm", "MatMul") or not _only_first_is_data(layer, flows):
        return None
    if len(layer.inputs) > 2 and layer.inputs[2]:
        if bias:
            return None
        bias = (layer, 2)
    if layer.op_type == "Conv":
        weight = layer.inputs[1] and layer.inputs[1].const_value
        kernel = weight.shape.numpy()[2:] if weight else layer.attributes.get_ints("kernel_shape")
        if (set(kernel or ()) != {1} and not any_kernel) or layer.attributes.get_int(
            "group", 1
        ) != 1:
            return None
    return Head(layer, bias, result)


def _producer(node: ir.Node, index: int) -> ir.Node:
    """Or `node` itself, if that input is fed."""
    value = node.inputs[index]
    return (value and value.producer()) or node


def _fixed_shape(weight: ir.Value) -> list[int]:
    shape = shape_of(weight) or ()
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < max(len(shape), 2):
        raise ModelError(
            f"The last layer's weight {weight.name!r} is no matrix of a known size. Cut the model "
            "at its features with cut(name), then call replace_head."
        )
    return sizes


def _set_constant(builder: Builder, node: ir.Node, index: int, array: Array, wish: str) -> str:
    """The old initializer takes the array and keeps its name and place, unless it is shared."""
    old = root = node.inputs[index]
    assert root is not None
    turned = array
    while len(root.uses()) == 1 and (step := root.producer()) and step.inputs and step.inputs[0]:
        if step.op_type == "Transpose" and array.ndim == 2:
            turned = turned.T if list(step.attributes.get_ints("perm", [1])) != [0, 1] else turned
        elif step.op_type not in ("Cast", "Identity"):
            break
        root.shape, root = None, step.inputs[0]
    if root.is_initializer() and len(root.uses()) == 1 and root.const_value is not None:
        root.const_value = stored(turned.astype(root.const_value.dtype.numpy()), root.name)
        root.shape = ir.Shape(turned.shape)
        return root.name or ""
    new = builder.initializer(wish, array)
    node.replace_input_with(index, new)
    discard([old])
    return new.name or ""


def _ending_after(result: ir.Value) -> list[ir.Node]:
    found: dict[ir.Node, None] = {}
    pending = [result]
    while pending:
        for node, index in pending.pop().uses():
            if node in found or node.op_type == "Shape":
                continue
            if node.op_type not in ENDINGS or index or node.domain:
                raise ModelError(
                    f"The last layer also feeds node {node.name or node.outputs[0].name!r} "
                    f"({node.op_type}), which may depend on the number of classes. Keep only the "
                    "scores with cut(name), then call replace_head."
                )
            found[node] = None
            pending += node.outputs
    return list(found)


def _keep_class_axis(ending: list[ir.Node]) -> bool:
    """A single score is often squeezed away, which several cannot be."""
    if any(node.op_type not in _ELEMENTWISE | _FLATTENING for node in ending):
        return False
    flattening = [node for node in ending if node.op_type in _FLATTENING]
    for node in flattening:
        settings = node.inputs[1:]
        node.op_type = "Identity"
        node.attributes.clear()
        node.resize_inputs(1)
        discard(settings)
    return bool(flattening)


def _recount_shapes(builder: Builder, ending: list[ir.Node], old: int, classes: int) -> None:
    for node in ending:
        index = _SHAPE_INPUT.get(node.op_type)
        if index is not None and node.graph is not None and index < len(node.inputs):
            _recount(builder, node, index, old, classes)


def _recount(builder: Builder, node: ir.Node, index: int, old: int, classes: int) -> None:
    """Puts the new number of classes into a shape that spells out the old one."""
    shape = node.inputs[index]
    if shape is None:
        return
    if (tensor := ir.convenience.get_const_tensor(shape)) is not None:
        sizes = tensor.numpy().tolist()
        places = [axis for axis, size in enumerate(sizes) if size == old]
        if places:
            sizes[1 if 1 in places and len(sizes) > 3 else places[-1]] = classes
            node.replace_input_with(index, builder.integers("head.shape", sizes))
            discard([shape])
    elif (parts := shape.producer()) and parts.op_type == "Concat" and len(shape.uses()) == 1:
        for position in range(1, len(parts.inputs)):
            _recount(builder, parts, position, old, classes)


def _declare_again(
    model: ir.Model, changed: list[ir.Value], old: int, new: int, first: bool, regained: bool
) -> None:
    """`first` tells that the classes are the channels; `regained`, that their axis is back."""
    declared = {y: shape_of(y) for y in changed if y.is_graph_output()}
    for value in changed:
        value.shape = None
    inferred = dict(zip(model.graph.outputs, with_inferred_types(model).graph.outputs, strict=True))
    for output, shape in declared.items():
        found, sizes = shape_of(inferred[output]), list(shape or ())
        if regained and found is None and shape is not None:
            output.shape = ir.Shape([*sizes, new])
        elif shape is None or (found is not None and len(found) != len(shape)):
            output.shape = inferred[output].shape
        else:
            usual = 1 if first and len(sizes) > 2 else len(sizes) - 1
            for axis in (axis for axis, size in enumerate(shape) if size == old):
                known = found[axis] if found else None
                sizes[axis] = known if isinstance(known, int) else new if axis == usual else None
            output.shape = ir.Shape(sizes)
