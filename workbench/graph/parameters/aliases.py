"""Gives parameters the names that they had in the source, where an exporter dropped them."""

import re
from collections.abc import Collection, Mapping

import onnx_ir as ir

from workbench.graph.flows import RECURRENT, Flows
from workbench.graph.fused import unfused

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
    flows: Flows,
    parameters: Collection[str],
    taken: Mapping[str, ir.Value],
    recorded: Mapping[str, str],
) -> dict[str, str]:
    """The parameter's name for each alias. None of them is among the `taken` names.

    `recorded` has the names that the file gives. Others are made from biases and scopes.
    """
    aliases: dict[str, str] = {}
    for name in (name for name in parameters if not _MODULE_PATH.fullmatch(name)):
        wishes = (_wish(name, *use) for use in flows.uses(taken[name]))
        if wish := next(filter(None, wishes), None):
            alias, count = wish, 0
            while alias in aliases or alias in taken or recorded.get(alias, name) != name:
                count += 1
                alias = f"{wish}_{count}"
            aliases[alias] = name
    return aliases | {alias: name for alias, name in recorded.items() if alias not in taken}


def is_made_up(name: str) -> bool:
    """Whether the exporter named it, as it does a tensor that it computed."""
    return _MADE_UP.fullmatch(name) is not None


def part_of(node: ir.Node, index: int, *, made_up: bool = False) -> str | None:
    """What that input is to its layer. Terms and factors count only if their name is `made_up`."""
    op, place = unfused(node, index)
    part = _PARTS.get(op, {}).get(place)
    return part or (_ELEMENTWISE_PARTS.get(node.op_type) if made_up else None)


def _wish(name: str, node: ir.Node, index: int) -> str | None:
    part = part_of(node, index, made_up=is_made_up(name))
    if part == "weight" and node.op_type == "MatMul" and (bias := bias_after(node)):
        return bias.removesuffix("bias") + "weight"
    scope = module_of(node)
    return f"{scope}.{part}" if part and scope else None


def recorded_name(node: ir.Node, index: int) -> str | None:
    """What this input was called in the source, if the node records the module that it was in."""
    part = part_of(node, index, made_up=True)
    scope = module_of(node) if _SCOPES in node.metadata_props else ""
    return f"{scope}.{part}" if part and scope else None


def bias_after(product: ir.Node) -> str | None:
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
