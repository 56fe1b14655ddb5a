"""Does to the tensors of a PyTorch `state_dict` what the exporter did to those in the file."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, is_float, widened
from workbench.errors import CheckpointError, quoted
from workbench.graph import metadata
from workbench.graph.flows import RECURRENT
from workbench.graph.graph import Graph
from workbench.graph.parameters.aliases import is_made_up, module_of
from workbench.graph.parameters.torch_sources import Derivation, TorchSource

# For each of ONNX's gates, its place among PyTorch's.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


class Converted(NamedTuple):
    tensors: dict[str, Array]
    """By parameter and in its layout, with the others as they came."""
    left_out: list[str]
    """Tensors that the exported model has no use for."""
    unreachable: list[str]
    """Tensors that the file holds in a form which cannot be made again."""


def from_state_dict(tensors: Mapping[str, Array], graph: Graph) -> Converted:
    """Tensors that have the parameters' own names come back as they are."""
    if any(is_made_up(name) and name in tensors for name in graph.parameters):
        return Converted(dict(tensors), [], [])
    return _Converter(_without_prefix(tensors, graph), graph).run()


def _without_prefix(tensors: Mapping[str, Array], graph: Graph) -> Mapping[str, Array]:
    """A wrapper, such as DataParallel, puts its own name before all of its model's."""
    known = {*graph.parameters, *graph.aliases}
    if not known.isdisjoint(tensors):
        return tensors

    def prefixes(names: Iterable[str]) -> set[str]:
        return {"", *(name.partition(".")[0] + "." for name in names)}

    def renamed(old: str, new: str) -> dict[str, Array]:
        return {
            new + k.removeprefix(old) if k.startswith(old) else k: x for k, x in tensors.items()
        }

    changes = [(old, "") for old in prefixes(tensors)] + [("", new) for new in prefixes(known)]
    (best, most), (_, second) = Counter(
        {change: len(known.intersection(renamed(*change))) for change in changes} | {("?", "?"): 0}
    ).most_common(2)
    return renamed(*best) if most > max(second, len(graph.parameters) / 2) else tensors


class _Converter:
    def __init__(self, tensors: Mapping[str, Array], graph: Graph) -> None:
        self._tensors, self._graph = tensors, graph
        self._source: TorchSource = graph.ir.graph.meta.get(metadata.SOURCE, TorchSource())
        self._used: set[str] = set()
        self._unreachable: list[str] = []
        self._aliases: dict[str, list[str]] = {name: [] for name in graph.parameters}
        for alias, name in graph.aliases.items():
            self._aliases[name].append(alias)

    def run(self) -> Converted:
        parameters = self._graph.parameters
        found = {name: x for name in parameters if (x := self._made(name)) is not None}
        rest = {key: x for key, x in self._tensors.items() if key not in self._used}
        has_counters = any(key.endswith("num_batches_tracked") for key in rest)
        if not (self._source.kinds or self._used - parameters.keys() or has_counters):
            return Converted({**found, **rest}, [], self._unreachable)  # nothing shows a state_dict
        # Literals, and tables that a formula made, are in no state_dict.
        roles = self._graph.roles
        fixed = {n: x for n, x in parameters.items() if roles[n].kind == "fixed" and n not in found}
        is_whole = parameters.keys() <= {*found, *fixed}
        layers = {_pattern(key) for key in self._used}
        left_out = []
        for key, array in list(rest.items()):
            if self._differs_from_constant(key, array):
                self._unreachable.append(key)
            elif (
                key in self._source.kinds or not is_float(array.dtype) or key in self._graph.values
            ):
                left_out += [key] * (key in self._source.absent)
            elif is_whole and not self._source.kinds and _pattern(key) not in layers:
                left_out.append(key)  # such as a pooler, but not a deeper model's further layers
            else:
                continue
            del rest[key]
        return Converted({**(fixed if found else {}), **found, **rest}, left_out, self._unreachable)

    def _take(self, keys: Iterable[str | None]) -> Array | None:
        """The tensor that any of these names, which are one in the source."""
        present = [key for key in keys if key is not None and key in self._tensors]
        if not present:
            return None
        first = self._tensors[present[0]]
        self._used.update(present)
        if any(not np.array_equal(self._tensors[key], first) for key in present[1:]):
            raise CheckpointError(
                f"{quoted(present)} are one tied weight in this model, but differ in the file. "
                "Leave one of them out."
            )
        return first

    def _made(self, name: str) -> Array | None:
        own, value = self._graph.parameters[name], self._graph.values[name]
        uses = self._graph.flows.uses(value, lambda node, _: node.op_type == "Identity")
        node, index = next(uses, (None, 0))
        if node is not None and node.op_type in RECURRENT and index in (1, 2, 3):
            made = self._recurrent(node, index)
            return self._take([name]) if made is None else made
        origin = self._source.origins.get(name)
        if origin and origin.norm and origin.norm[3] in self._tensors:
            return self._folded(name, origin)
        if origin and not origin.norm and (array := self._take(origin.keys)) is not None:
            return _laid_out(array, own, origin.transposed)
        is_computed = name in self._source.origins and origin is None and name in self._source.kinds
        if not is_computed and (array := self._take([name, *self._tied_to(name)])) is not None:
            return array
        keys = [key for key in (name, *self._aliases[name]) if key in self._tensors]
        if keys and node is not None and name not in self._source.origins:
            # Without a record, a made-up name shows that the exporter changed the tensor somehow.
            array = self._tensors[keys[0]]
            is_matrix = (node.op_type, index) == ("MatMul", 1) and array.ndim == 2
            if is_matrix or (array.size == own.size and array.shape != own.shape):
                self._take(keys)
                return _laid_out(array, own, is_matrix and is_made_up(name))
        if keys or (name in self._source.origins and self._graph.roles[name].kind == "weight"):
            self._unreachable += keys[:1] or ([] if origin else [name])
            self._used.update(keys)
        return None

    def _tied_to(self, name: str) -> list[str]:
        """The source's other names for a parameter that the exporter left as it was."""
        return [] if is_made_up(name) or name in self._source.origins else self._aliases[name]

    def _folded(self, name: str, origin: Derivation) -> Array | None:
        own = self._graph.parameters[name]
        wanted = [key for key in (*origin.keys, *origin.norm) if key]
        if any(key not in self._tensors for key in wanted):
            return None
        arrays = {key: widened(self._tensors[key]).astype(np.float64) for key in wanted}
        if any(
            x.shape != (own.shape if k in origin.keys else own.shape[:1]) for k, x in arrays.items()
        ):
            return None
        self._used.update(wanted)
        keys = zip(origin.norm, (1.0, 0.0, 0.0, 1.0), strict=True)
        scale, shift, mean, variance = (
            arrays[key] if key else np.array(none) for key, none in keys
        )
        factor = scale / np.sqrt(variance + origin.epsilon)
        layers_own = arrays[origin.keys[0]] if origin.keys else np.zeros(own.shape)
        if origin.is_bias:
            return np.asarray((layers_own - mean) * factor + shift)
        return np.asarray(layers_own * factor.reshape(-1, *[1] * (own.ndim - 1)))

    def _recurrent(self, node: ir.Node, index: int) -> Array | None:
        """PyTorch has a tensor for each direction, and another order of the gates."""
        module, nodes = module_of(node), self._graph.ir.graph.all_nodes()
        layer = [n for n in nodes if n.op_type in RECURRENT and module_of(n) == module].index(node)
        stem = f"{module}." if module else ""
        suffix = "" if f"{stem}weight_ih" in self._tensors else f"_l{layer}"
        both = node.attributes.get_string("direction") == "bidirectional"
        parts = (["weight_ih"], ["weight_hh"], ["bias_ih", "bias_hh"])[index - 1]
        keys = [f"{stem}{p}{suffix}{way}" for way in ["", "_reverse"][: 1 + both] for p in parts]
        order = _GATES[node.op_type]
        if any(
            key not in self._tensors or self._tensors[key].shape[:1] in ((), (0,)) for key in keys
        ):
            return None
        arrays = [self._tensors[key] for key in keys]
        if len({x.shape for x in arrays}) > 1 or len(arrays[0]) % len(order):
            return None
        self._used.update(keys)
        gates = np.stack([x.reshape(len(order), -1)[order] for x in arrays])
        return gates.reshape(1 + both, -1, *arrays[0].shape[1:])

    def _differs_from_constant(self, key: str, array: Array) -> bool:
        """Whether the graph has this tensor baked in, with other numbers."""
        value = self._graph.values.get(key)
        if value is not None and value.const_value is not None and is_float(array.dtype):
            own = value.const_value.numpy()
            return own.shape != array.shape or not np.allclose(widened(own), widened(array), 1e-2)
        # The exporter drops a factor of 1 and a term of 0.
        return key in self._source.absent and array.size == 1 and array.item() not in (0, 1)


def _laid_out(array: Array, own: Array, transposed: bool) -> Array:
    if transposed and array.ndim == 2:
        return array.T
    squeezed = [size for size in array.shape if size != 1]
    fits = squeezed == [size for size in own.shape if size != 1] or len(squeezed) <= 1
    return array.reshape(own.shape) if fits and prod(own.shape) == array.size else array


def _pattern(key: str) -> str:
    return re.sub(r"\d+", "#", key)
