"""Applies a graph's operators to tensors, node by node."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

import workbench.operators  # noqa: F401 - registers them
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.graph import Graph, attributes_of
from workbench.operators.registry import Operator, find_operator
from workbench.primitives.differentiation import watch
from workbench.primitives.tensor import ShapeError, Tensor, constant, current_node, setting


def check_support(graph: Graph) -> None:
    """Refuses a graph that has operators without an implementation, naming them all."""
    missing = Counter(
        f"{node.domain}.{node.op_type} (opset {graph.opset(node.domain)})".lstrip(".")
        for node in graph.nodes
        if not find_operator(node.domain, node.op_type, graph.opset(node.domain))
    )
    if missing:
        listed = ", ".join(f"{name} ×{count}" for name, count in sorted(missing.items()))
        raise ModelError(
            f"The model uses operators that are not supported: {listed}. "
            "The supported ones are listed in docs/operators.md."
        )


def walk(
    graph: Graph, given: Mapping[str, Tensor], outputs: Sequence[str], watched: Collection[str] = ()
) -> dict[str, Tensor]:
    """The named values, given the inputs and any initializers that are to be replaced.

    Gradients can be taken with respect to the `watched` values, which are returned too.
    """
    tensors: dict[ir.Value, Tensor] = {}

    def define(value: ir.Value, tensor: Tensor) -> None:
        tensors[value] = watch(tensor) if value.name in watched else tensor

    def read(value: ir.Value) -> Tensor:
        if value not in tensors:
            assert value.const_value is not None
            define(value, constant(value.const_value.numpy()))
        return tensors[value]

    for name, tensor in given.items():
        define(graph.values[name], tensor)
    for node in graph.needed_for([*outputs, *watched])[0]:
        operator = find_operator(node.domain, node.op_type, graph.opset(node.domain))
        assert operator
        inputs = [read(value) if value else None for value in node.inputs]
        with setting(current_node, graph.node_ids[node]):
            for value, tensor in zip(node.outputs, _apply(operator, node, inputs), strict=False):
                define(value, tensor)
    return {name: read(graph.values[name]) for name in (*outputs, *watched)}


def _apply(operator: Operator, node: ir.Node, inputs: list[Tensor | None]) -> Sequence[Tensor]:
    attributes = attributes_of(node)
    count = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=0)
    if "output_count" in operator.signature.parameters:
        attributes["output_count"] = count
    while inputs and inputs[-1] is None:
        inputs.pop()
    where = f"Node {current_node.get()!r} ({node.op_type})"
    try:
        result = operator.function(*inputs, **attributes)
    except NotImplementedError as error:
        raise ModelError(f"{where} needs what is not supported: {error}.") from None
    except ShapeError as error:
        raise ModelError(
            f"{where} cannot run: {error}. Check that the inputs have the sizes for which the "
            "model was exported."
        ) from None
    except WorkbenchError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f"{where} has inputs or attributes that its operator does not allow: {error}"
        ) from error
    results = [result] if isinstance(result, Tensor) else result
    if len(results) < count:
        raise ModelError(f"{where} has {count} outputs, but its operator gives {len(results)}.")
    return results
