"""What other exporters' scopes and names tell of the source's layers."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

import numpy as np
import onnx_ir as ir

from workbench.graph.building import Builder
from workbench.graph.flows import Flows, Use, is_rearrangement
from workbench.graph.fused import unfused
from workbench.graph.nodes import stored_array
from workbench.graph.parameters import formulas
from workbench.graph.parameters.aliases import bias_after, module_of, part_of
from workbench.graph.parameters.sharing import Tie, separate, tie

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_CONSTANT_NODE = re.compile(r"/Constant(_\d+)?_output_0$")
_ESTIMATORS_OWN = re.compile(r"(coef|coefficient|intercepts?)\d*")


def separate_by_scope(builder: Builder, names: Collection[str]) -> dict[str, str]:
    """tf2onnx keeps one of all equal tensors. Returns the tensor that each copy was merged with.

    Random numbers are equal only where a layer is used twice, so they stay one. A tensor with one
    number throughout belongs to each layer that reads it.
    """
    copies = {}
    for name in names:
        value = builder.model.graph.initializers[name]
        if len(value.uses()) < 2 or not formulas.is_uniform(stored_array(value)):
            continue
        layers: dict[Hashable, list[Use]] = defaultdict(list)
        for use in value.uses():
            layers[_layer_of(*use), part_of(*use, made_up=True)].append(use)
        if all(_scope_of(node) for node, _ in value.uses()):
            for uses in list(layers.values())[1:]:
                wish = f"{_scope_of(uses[0][0])}/{part_of(*uses[0], made_up=True) or 'weight'}"
                copies[separate(builder, value, uses, wish).name or ""] = name
    return copies


def _scope_of(node: ir.Node) -> str:
    """TensorFlow's. A node that several were fused into lists them all, and its own name last."""
    name = (node.name or "").rpartition(";")[2]
    return "" if name.startswith("/") else name.rpartition("/")[0]


def _layer_of(node: ir.Node, index: int) -> Hashable:
    """A bias goes with its kernel, since a layer that is used twice may have two scopes."""
    layer: ir.Node | None = node
    if node.op_type == "Add" and len(node.inputs) == 2:
        layer = _producer(node, 1 - index)
        while layer is not None and is_rearrangement(layer, 0):
            layer = _producer(layer, 0)
    kernel = layer.inputs[1] if layer and layer.op_type in _PRODUCTS and layer.inputs[1:] else None
    is_own = (
        kernel and kernel.const_value is not None and not formulas.is_uniform(stored_array(kernel))
    )
    return kernel if is_own else _scope_of(node)


def tie_by_numbers(builder: Builder, flows: Flows, names: Collection[str]) -> dict[str, Tie]:
    """TorchScript stores a matrix again for a tied head, and for each call of one layer."""
    initializers, ties = builder.model.graph.initializers, {}
    alike: dict[Hashable, list[ir.Value]] = defaultdict(list)
    for value in (initializers[name] for name in names):
        array = stored_array(value)
        if array.ndim == 2 and not value.is_graph_output() and not _is_formula(array):
            alike[tuple(sorted(array.shape)), array[0, 0].item(), array[-1, -1].item()].append(
                value
            )
    for values in alike.values():
        layers = {value: _identities(value, flows) for value in values}
        values.sort(key=lambda value: "table" not in layers[value])
        for position, value in enumerate(values):
            for earlier in (x for x in values[:position] if x.name not in ties):
                is_head = "table" in layers[earlier] and "product" in layers[value]
                if not is_head and not (layers[earlier] & layers[value]) - {"product", "table"}:
                    continue
                a, b = stored_array(earlier), stored_array(value)
                turned = is_head and np.array_equal(a.T, b)
                if turned or np.array_equal(a, b):
                    name = value.name or ""
                    ties[name] = tie(builder, value, earlier, "Transpose" if turned else "Identity")
                    break
    return ties


def _is_formula(array: np.ndarray) -> bool:
    """Numbers that two layers may well have without being one, such as an identity matrix."""
    return len(np.unique(array.flat[:64])) < min(array.size, 64) / 2 + 1


def _identities(value: ir.Value, flows: Flows) -> set[Hashable]:
    """What reads it: a lookup, or a product, which is known by its bias or else by its module."""
    found: set[Hashable] = set()
    for node, index in flows.uses(value):
        if unfused(node, index) == ("Gather", 0):
            found.add("table")
        elif node.op_type in ("Gemm", "MatMul") and index == 1:
            # A module's second call has the scope of its first, with a number.
            module = re.sub(r"_\d+$", "", module_of(node))
            found.update(["product", ("layer", bias_after(node) or module or node)])
    return found


def literals(model: ir.Model, names: Collection[str]) -> list[str]:
    """TorchScript makes initializers of a module's parameters, and Constant nodes of the rest."""
    from_nodes = [name for name in names if _CONSTANT_NODE.search(name)]
    return from_nodes if model.producer_name == "pytorch" and len(from_nodes) < len(names) else []


def preprocessing(model: ir.Model, estimators: Collection[str]) -> Iterator[str]:
    """The constants of a scikit-learn pipeline's steps before its estimator."""
    if model.producer_name != "skl2onnx":
        return
    own = {name for name in model.graph.initializers if _ESTIMATORS_OWN.fullmatch(name)}
    weights = [model.graph.initializers[name] for name in (*own, *estimators)]
    pending = [node for weight in weights for node in weight.consumers()]
    seen = set(pending)
    for node in pending:
        for value in filter(None, node.inputs):
            if value.is_initializer() and value not in weights:
                yield value.name or ""
            elif (earlier := value.producer()) and earlier not in seen:
                seen.add(earlier)
                pending.append(earlier)


def _producer(node: ir.Node, index: int) -> ir.Node | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    return value.producer() if value else None
