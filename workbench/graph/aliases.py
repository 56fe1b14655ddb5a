"""Gives parameters the names that they had in the source, where an exporter dropped them."""

import re
from collections.abc import Collection, Container

import onnx_ir as ir

from workbench.graph.facts import ALIASES
from workbench.graph.flows import RECURRENT, Flows

_NORM = {1: "weight", 2: "bias"}
_PARTS = {
    "BatchNormalization": {**_NORM, 3: "running_mean", 4: "running_var"},
    "Gather": {0: "weight"},
    "MatMul": {0: "weight", 1: "weight"},
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "PRelu"), _NORM),
    **{f"{kind}Normalization": _NORM for kind in ("Group", "Instance", "Layer", "RMS")},
    **{op: {1: "weight_ih", 2: "weight_hh", 3: "bias"} for op in RECURRENT},
}
_ELEMENTWISE_PARTS = {"Add": "bias", "Mul": "weight"}
_SCOPES = "pkg.torch.onnx.name_scopes"
_MODULE_PATH = re.compile(r"\w+(\.\w+)+")
_MADE_UP = re.compile(r".*::.*|/.*|(val_)?\d+")


def find_aliases(
    graph: ir.Graph, flows: Flows, parameters: Collection[str], taken: Container[str]
) -> dict[str, str]:
    """The parameter's name for each alias. None of them is among the `taken` names."""
    earlier = graph.meta.get(ALIASES, {}).items()
    aliases = {alias: name for alias, name in earlier if name in parameters and alias not in taken}
    named = set(aliases.values())
    for name in parameters:
        if name in named or _MODULE_PATH.fullmatch(name):
            continue
        wishes = (_wish(name, *use) for use in flows.uses(graph.initializers[name]))
        if wish := next(filter(None, wishes), None):
            alias, count = wish, 0
            while alias in aliases or alias in taken:
                count += 1
                alias = f"{wish}_{count}"
            aliases[alias] = name
    return aliases


def _wish(name: str, node: ir.Node, index: int) -> str | None:
    part = _PARTS.get(node.op_type, {}).get(index)
    if part is None and _MADE_UP.fullmatch(name):
        part = _ELEMENTWISE_PARTS.get(node.op_type)
    if part == "weight" and node.op_type == "MatMul" and (bias := _bias_after(node)):
        return bias.removesuffix("bias") + "weight"
    scope = module_of(node)
    return f"{scope}.{part}" if part and scope else None


def recorded_name(node: ir.Node, index: int) -> str | None:
    """What this input was called in the source, if the node records the module that it was in."""
    part = _PARTS.get(node.op_type, {}).get(index) or _ELEMENTWISE_PARTS.get(node.op_type)
    scope = module_of(node) if _SCOPES in node.metadata_props else ""
    return f"{scope}.{part}" if part and scope else None


def _bias_after(product: ir.Node) -> str | None:
    """A bias keeps its name, also in old exports whose nodes have no scope."""
    terms = (x for add in product.successors() if add.op_type == "Add" for x in add.inputs)
    names = (x.name or "" for x in terms if x and x.is_initializer())
    return next((name for name in names if name.endswith((".bias", "_bias"))), None)


def module_of(node: ir.Node) -> str:
    """The dotted path of the PyTorch module that the node came from, or nothing."""
    if _SCOPES in node.metadata_props:
        # The paths of the modules around the node, and last the node's own name.
        paths: list[str] = re.findall(r"'([^']*)'", node.metadata_props[_SCOPES])
        return paths[-2] if len(paths) > 1 else ""
    if not (node.name or "").startswith("/"):
        return ""
    steps: list[str] = []
    for step in (node.name or "").split("/")[1:-1]:
        # A member of a Sequential repeats its name: /layer1/layer1.0/conv1/Conv.
        if steps and step.startswith(f"{steps[-1]}."):
            steps.pop()
        steps.append(step)
    return ".".join(steps)
