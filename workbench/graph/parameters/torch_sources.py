"""Makes the parameters of a file from PyTorch's default exporter those of its source."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.errors import quoted
from workbench.graph.batching import batch_axes
from workbench.graph.building import Builder
from workbench.graph.flows import RECURRENT, Flows, Use, is_rearrangement
from workbench.graph.nodes import stored_array
from workbench.graph.parameters import formulas
from workbench.graph.parameters.aliases import module_of, part_of
from workbench.graph.parameters.roles import Role, Roles, spells_group_norm
from workbench.graph.parameters.sharing import Tie, separate, tie
from workbench.graph.parameters.torch_record import FOLDED_FROM, KIND, Call, TorchRecord, call_of

# The names that PyTorch gives to the results of its functions.
_LITERAL = re.compile(r"scalar_tensor|(new_)?(full|ones|zeros)|lift_fresh")
_PIECE = re.compile(r"getitem|select|slice")
_TRANSPOSED = re.compile(r"(t|permute|transpose|numpy_t)(_\d+)?$")
_RESHAPED = re.compile(r"(view|reshape|unsqueeze|squeeze|flatten|expand|repeat)(_\d+)?$")
_SPREAD = re.compile(r"\b(expand|repeat)(_\d+)?\b")


class Derivation(NamedTuple):
    """How a parameter's numbers come from the source's `state_dict`."""

    keys: tuple[str, ...]
    """Several if the source has it under each."""
    transposed: bool = False
    norm: tuple[str | None, ...] = ()
    """The weight, bias, mean and variance of a BatchNorm that was folded into it."""
    epsilon: float = 0.0
    is_bias: bool = False


class TorchSource(NamedTuple):
    kinds: Mapping[str, str] = {}
    """PARAMETER or BUFFER, for each of the source's tensors."""
    origins: Mapping[str, Derivation | None] = {}
    """By tensor of the file. None if the exporter computed it in a way that it did not record."""
    absent: tuple[str, ...] = ()
    """The source's parameters that the exporter left out."""


class _Reading(NamedTuple):
    """What one input of one node was in the source."""

    names: tuple[str, ...] | None
    """Empty for a literal, and None if the file does not say."""
    argument: Any = ...


class TorchSources:
    """Changes the builder's model. Afterwards: the `copies`, `ties` and `source`."""

    def __init__(self, builder: Builder, record: TorchRecord) -> None:
        self._builder, self._record, self._graph = builder, record, builder.model.graph
        self._flows = Flows(builder.model)
        self._batch_size = next(batch_axes(self._graph, self._flows)).size
        self._readings: dict[ir.Value, _Reading] = {}
        self.copies: dict[str, str] = {}
        self.ties: dict[str, Tie] = {}
        self._restore_biases()
        for value in list(self._graph.initializers.values()):
            if _is_float(value) and value.uses():
                self._separate(value)
        read = {name for reading in self._readings.values() for name in reading.names or ()}
        self._unread = record.kinds.keys() - read
        self._origins = {x.name or "": self._origin(x, y) for x, y in self._readings.items()}
        self._tie_copies()
        for value in list(self._readings):
            self._undo_expansion(value)

    def role_of(self, value: ir.Value, by_look: Role, roles: Roles) -> Role | None:
        """None if the file does not say."""
        names, argument = self._readings.get(value, _Reading(None))
        if names is None or by_look.kind == "statistic":
            return None
        learned = [name for name in names if self._record.kinds[name] == "PARAMETER"]
        # A literal may count a parameter among its sources because it took that one's type.
        is_sure = KIND in value.metadata_props or argument not in (..., None)
        if learned and (by_look.is_parameter or (is_sure and roles.has_slope(value))):
            origin = self._origins.get(value.name or "")
            if origin and origin.norm:
                return Role("weight", f"a layer with {learned[0].rpartition('.')[0]!r} folded in")
            made = "the" if origin else "made from the"
            return Role("weight", f"{made} source's parameter {quoted(learned, 2)}")
        kind: Literal["fixed", "constant"] = "fixed" if by_look.is_parameter else "constant"
        if learned or not names:
            return None if learned else Role(kind, "a literal in the source")
        return Role(kind, f"the source's buffer {quoted(names, 2)}")

    @property
    def source(self) -> TorchSource:
        held = self._record.kinds.keys() - self._unread
        for origin in filter(None, self._origins.values()):
            held.update(origin.keys, filter(None, origin.norm))
        kinds = self._record.kinds
        absent = (name for name, kind in kinds.items() if kind == "PARAMETER" and name not in held)
        return TorchSource(kinds, self._origins, tuple(absent))

    def _reading(self, value: ir.Value, use: Use) -> _Reading:
        record, (node, index) = self._record, use
        own = record.recorded(value)
        if node.op_type == "InstanceNormalization" and spells_group_norm(node):
            return _Reading(())
        argument = record.argument_behind(node, index, self._part(use))
        if argument is ...:
            return _Reading(own)
        listed = argument if isinstance(argument, list) else [argument]
        if all(isinstance(x, str) and x in record.names for x in listed):
            return _Reading(tuple(record.names[x] for x in listed), argument)
        if not isinstance(argument, str) or (_LITERAL.match(argument) and _is_uniform(value)):
            return _Reading(())
        # The exporter folded the step between. Equal layers differ in the numbers in their names.
        return _Reading(own and tuple(self._twin(name, node) for name in own), argument)

    def _part(self, use: Use) -> str | None:
        node, index = use
        if (part := part_of(node, index, made_up=True)) or not is_rearrangement(node, index):
            return part
        inside = (
            use for use in self._flows.uses(node.outputs[0]) if call_of(use[0]) == call_of(node)
        )
        return next((part_of(*use, made_up=True) for use in inside), None)

    def _twin(self, name: str, node: ir.Node) -> str:
        module, steps = module_of(node).split("."), name.split(".")
        for position, (here, there) in enumerate(zip(module, steps, strict=False)):
            if here != there and not (here.isdigit() and there.isdigit()):
                break
            steps[position] = here
        return twin if (twin := ".".join(steps)) in self._record.kinds else name

    def _separate(self, value: ir.Value) -> None:
        groups: dict[Hashable, list[Use]] = defaultdict(list)
        readings: dict[Hashable, _Reading] = {}
        for use in value.uses():
            reading = self._reading(value, use)
            is_piece = isinstance(reading.argument, str) and _PIECE.match(reading.argument)
            key: Hashable = (
                reading.names or None,
                reading.argument if is_piece and _is_uniform(value) else None,
            )
            groups[key].append(use)
            if key not in readings or readings[key].argument is ...:
                readings[key] = reading
        own = self._record.recorded(value) or (value.name,)
        keeper = next((key for key in groups if readings[key].names == own), next(iter(groups)))
        self._readings[value] = readings[keeper]
        for key, uses in groups.items():
            if key == keeper:
                continue
            names = readings[key].names or ()
            as_in_source = len(names) == 1 and value.name in self._record.kinds
            copy = separate(
                self._builder, value, uses, names[0] if as_in_source else value.name or ""
            )
            copy.metadata_props[FOLDED_FROM] = repr(list(names))
            self._readings[copy] = readings[key]
            self.copies[copy.name or ""] = value.name or ""

    def _restore_biases(self) -> None:
        """The exporter drops a bias that is all zeros, as a fresh one is."""
        added = {str(call_of(node)) for node in self._graph if node.op_type == "Add"}
        biases: dict[str, ir.Value] = {}
        for node in self._graph:
            call, weight = call_of(node), node.inputs[1] if len(node.inputs) == 2 else None
            if node.op_type not in ("Conv", "Gemm") or not call or not weight or str(call) in added:
                continue
            name = self._record.names.get(str(call.argument_for("bias")), "")
            if (
                self._record.kinds.get(name) != "PARAMETER"
                or (tensor := weight.const_value) is None
            ):
                continue
            if name not in biases:
                by_rows = _has_outputs_first(node)
                zeros = np.zeros(tensor.shape.numpy()[0 if by_rows else -1], tensor.dtype.numpy())
                wish = f"{weight.name}_bias" if _folds_norm(node, call) else name
                biases[name] = self._builder.initializer(wish, zeros)
            node.resize_inputs(3)
            node.replace_input_with(2, biases[name])

    def _origin(self, value: ir.Value, reading: _Reading) -> Derivation | None:
        (node, index), *_ = value.uses()
        call, (names, argument) = call_of(node), reading
        if call and _folds_norm(node, call):
            return self._origin_before_norm(node, index, call)
        if not names or len(names) > 1 or node.op_type in RECURRENT:
            return None
        # A tied weight is listed under each of its names, but read under one.
        scoped = (f"{module_of(n)}.{part_of(n, i)}" for n, i in self._flows.uses(value))
        keys = (*names, *dict.fromkeys(key for key in scoped if key in self._unread))
        if isinstance(argument, str) and argument in self._record.names:
            is_product = node.op_type in ("Gemm", "MatMul") and index == 1
            turns = is_product and not node.attributes.get_int("transB", 0)
            return Derivation(keys, bool(call and call.function == "linear" and turns))
        stored = self._graph.initializers[self.copies.get(value.name or "", value.name or "")]
        if KIND in stored.metadata_props:
            return Derivation(keys)
        steps = re.findall(r"'([^']*)'", stored.metadata_props.get(FOLDED_FROM, ""))
        if any(step not in self._record.kinds and not step.startswith("val_") for step in steps):
            return None
        if _TRANSPOSED.match(stored.name or "") and len(value.shape or ()) == 2:
            return Derivation(keys, True)
        return Derivation(keys) if _RESHAPED.match(stored.name or "") else None

    def _origin_before_norm(self, node: ir.Node, index: int, call: Call) -> Derivation | None:
        """The folded weight keeps the name of the layer's own."""
        kinds, weight = self._record.kinds, node.inputs[1]
        by_rows = _has_outputs_first(node)
        name, epsilon = weight.name or "" if weight else "", call.arguments[-1]
        parts = ("weight", "bias", "running_mean", "running_var")
        norm = tuple(self._record.names.get(str(call.argument_for(part))) for part in parts)
        if name not in kinds or name in self.copies or not by_rows or not all(norm[2:]):
            return None
        key = name if index == 1 else name.removesuffix("weight") + "bias"
        return Derivation((key,) if key in kinds else (), False, norm, float(epsilon), index == 2)

    def _tie_copies(self) -> None:
        """One parameter may be stored twice, as a tied head's weight is beside its embedding."""
        first: dict[str, ir.Value] = {}
        ordered = sorted(self._readings, key=lambda value: KIND not in value.metadata_props)
        for value in ordered:
            origin = self._origins[value.name or ""]
            if origin is None or origin.norm:
                continue
            parameter = first.setdefault(origin.keys[0], value)
            known = self._origins[parameter.name or ""]
            assert known is not None
            turned = origin.transposed != known.transposed
            a, b = stored_array(parameter), stored_array(value)
            if parameter is not value and np.array_equal(a.T if turned else a, b):
                keys = tuple(dict.fromkeys((*known.keys, *origin.keys)))
                self._origins[parameter.name or ""] = known._replace(keys=keys)
                self._replace(value, parameter, "Transpose" if turned else "Identity")

    def _undo_expansion(self, value: ir.Value) -> None:
        """A class token is stored once for each sample of the exported batch."""
        names, array = self._readings[value].names, stored_array(value)
        steps = f"{value.name} {value.metadata_props.get(FOLDED_FROM, '')}"
        if not any(self._record.kinds[name] == "PARAMETER" for name in names or ()):
            return
        if (
            not _SPREAD.search(steps)
            or array.ndim < 2
            or not 1 < len(array) == self._batch_size
            or (array != array[0]).any()
        ):
            return
        origin = self._origins[value.name or ""]
        wish = origin.keys[0] if origin else f"{value.name}.shared"
        parameter = self._builder.initializer(wish, array[:1])
        parameter.metadata_props[FOLDED_FROM] = repr(list(names or ()))
        self._readings[parameter] = self._readings[value]
        self._origins[parameter.name or ""] = origin
        self._replace(value, parameter, "Expand")

    def _replace(self, value: ir.Value, parameter: ir.Value, op_type: str) -> None:
        name = value.name or ""
        self.ties[name] = tie(self._builder, value, parameter, op_type)
        del self._readings[value]


def _has_outputs_first(layer: ir.Node) -> bool:
    """Of its weight's axes."""
    return layer.op_type == "Conv" or bool(layer.attributes.get_int("transB"))


def _folds_norm(node: ir.Node, call: Call) -> bool:
    is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm")
    return is_layer and "batch_norm" in call.function and isinstance(call.arguments[-1], float)


def _is_float(value: ir.Value) -> bool:
    tensor = value.const_value
    return tensor is not None and tensor.dtype.is_floating_point() and tensor.size > 0


def _is_uniform(value: ir.Value) -> bool:
    return formulas.is_uniform(stored_array(value))
