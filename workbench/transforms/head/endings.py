"""What follows a model's last layer, and how it adapts to another number of classes."""

import onnx_ir as ir

from workbench.errors import ModelError
from workbench.graph.building import Builder, discard
from workbench.graph.edits import with_inferred_types
from workbench.graph.types import shape_of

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


def ending_after(result: ir.Value) -> list[ir.Node]:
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


def keep_class_axis(ending: list[ir.Node]) -> bool:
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


def recount_shapes(builder: Builder, ending: list[ir.Node], old: int, classes: int) -> None:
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


def declare_again(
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
