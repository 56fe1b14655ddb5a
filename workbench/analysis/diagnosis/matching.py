"""Which weights and values of two models stand for the same thing."""

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from math import prod

import onnx_ir as ir

from workbench.analysis.diagnosis.dequantized import Dequantizer, Weight, as_folded, readings_of
from workbench.analysis.stepping import Stepper
from workbench.errors import ModelError, quoted
from workbench.graph.parameters.aliases import module_of


def paired_inputs(first: Stepper, second: Stepper) -> dict[str, str]:
    """By name, or else by position."""
    own, other = list(first.signature.required), list(second.signature.required)
    if set(own) == set(other):
        return dict(zip(own, own, strict=True))
    if len(own) != len(other):
        raise ModelError(
            f"One model takes {quoted(own)} and the other {quoted(other)}, so they cannot run on "
            "the same data."
        )
    return dict(zip(own, other, strict=True))


def paired_weights(first: Mapping[str, Weight], second: Mapping[str, Weight]) -> dict[str, str]:
    """By name, and then by layer. The rest go by order of use, if all then have the same sizes."""
    pairs = {name: name for name in first if name in second}
    mine, theirs = (_by_layer(side, pairs) for side in (first, second))
    pairs.update((name, theirs[layer]) for layer, name in mine.items() if layer in theirs)
    taken = {*pairs, *pairs.values()}
    own, other = ([name for name in side if name not in taken] for side in (first, second))
    if [prod(first[name].shape) for name in own] == [prod(second[name].shape) for name in other]:
        pairs.update(zip(own, other, strict=True))
    return pairs


def _by_layer(weights: Mapping[str, Weight], paired: Container[str]) -> dict[Hashable, str]:
    """Those that are the only one of their size in a module that their node's name tells."""
    layers: dict[Hashable, list[str]] = defaultdict(list)
    for name, weight in weights.items():
        if name not in paired and (module := module_of(weight.node)):
            layers[module, prod(weight.shape)].append(name)
    return {layer: names[0] for layer, names in layers.items() if len(names) == 1}


def paired_values(
    first: Stepper, second: Stepper, inputs: Mapping[str, str]
) -> dict[str, tuple[Dequantizer, Dequantizer]]:
    """In the first's order. By name, as outputs, or as results of one operator on paired values."""
    own, other = readings_of(first), readings_of(second)
    pairs = {name: name for name in own if name in other}
    if set(first.outputs).isdisjoint(second.outputs):
        pairs.update(zip(first.outputs, second.outputs, strict=False))
    pairs = _by_structure(first, second, own, other, {**inputs, **pairs})

    found, back = {}, {twin: name for name, twin in pairs.items()}
    for name in own:
        if (twin := pairs.get(name, "")) not in other:
            continue
        a, b = own[name], other[twin]
        if b.quantized:
            a = as_folded(a, b, own, lambda after: other.get(pairs.get(after, "")))
        if own[name].quantized:
            b = as_folded(b, a, other, lambda after: own.get(back.get(after, "")))
        found[name] = a, b
    return found


def _by_structure(
    first: Stepper,
    second: Stepper,
    own: Mapping[str, Dequantizer],
    other: Mapping[str, Dequantizer],
    pairs: dict[str, str],
) -> dict[str, str]:
    def names(node: ir.Node) -> list[str]:
        return [value.name or "" for value in node.inputs if value]

    taken = set(pairs.values())
    waiting: dict[Hashable, list[ir.Node]] = defaultdict(list)
    for node in second.nodes:
        if node.outputs[0].name not in taken:
            read = (name for name in names(node) if name in other or name in second.graph.inputs)
            waiting[node.op_type, *read].append(node)
    for node in first.nodes:
        if node.outputs[0].name in pairs or node.outputs[0].name not in own:
            continue
        twins = (pairs.get(n) for n in names(node) if n in own or n in first.graph.inputs)
        if candidates := waiting[node.op_type, *twins]:
            results = zip(node.outputs, candidates.pop(0).outputs, strict=False)
            pairs.update((a.name or "", b.name or "") for a, b in results)
    return pairs
