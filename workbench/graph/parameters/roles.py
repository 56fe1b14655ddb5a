"""Tells a model's weights from its other constants, by where each flows and what it holds."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.graph.flows import RECURRENT, Flows, Use, is_rearrangement
from workbench.graph.fused import layer_type, unfused
from workbench.graph.parameters import formulas

NOT_TRAINED = "Not trained."
"""The doc_string of an initializer that is no weight, wherever it flows."""


# The inputs of each operator that are learned when they are constant.
_WEIGHT_INPUTS = {
    "BatchNormalization": {1, 2},
    "Conv": {1, 2},
    "ConvTranspose": {1, 2},
    "DeformConv": {1, 3},
    "Einsum": {0, 1, 2},
    "GRU": {1, 2, 3},
    "Gemm": {0, 1, 2},
    "GroupNormalization": {1, 2},
    "InstanceNormalization": {1, 2},
    "LSTM": {1, 2, 3, 7},
    "LayerNormalization": {1, 2},
    "MatMul": {0, 1},
    "PRelu": {1},
    "RMSNormalization": {1},
    "RNN": {1, 2, 3},
}
_STATISTIC_INPUTS = (3, 4)
_STATE_INPUTS = (5, 6)
# Biases, scales and tokens enter these, but so do epsilons, masks and fixed tables.
_ARITHMETIC = {"Add", "Concat", "Mul", "Sum", "Where"}
_AFFINE = {"Add", "Div", "Mul", "Sub"}
# A weight may be kept in another form, such as its logarithm, or be resampled.
_REPARAMETRISATIONS = {
    "Abs",
    "Div",
    "Exp",
    "LpNormalization",
    "Neg",
    "Pad",
    "Resize",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
}
_FIRST_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", *RECURRENT}
_WITHOUT_SLOPE = {
    *("Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round"),
    *("Dropout", "Range", "Resize", "Shape", "Sign", "Size", "Upsample"),
}
_LONG = 32  # no vector of this length falls all the way by chance


class Role(NamedTuple):
    kind: Literal["weight", "statistic", "fixed", "constant"]
    """A fixed tensor stands where a weight could. It is a parameter, but trains only by name."""
    reason: str

    @property
    def is_parameter(self) -> bool:
        return self.kind != "constant"


class Roles:
    def __init__(self, model: ir.Model) -> None:
        self._graph, self.flows = model.graph, Flows(model)

    def of_all(self, names: Iterable[str] | None = None) -> dict[str, Role]:
        """For these initializers of the main graph, or all, as far as they hold floats."""
        initializers = self._graph.initializers
        values = ((name, initializers[name]) for name in (initializers if names is None else names))
        return {
            name: self.of(value, tensor)
            for name, value in values
            if (tensor := value.const_value) is not None and tensor.dtype.is_floating_point()
        }

    @np.errstate(all="ignore")  # a signalling NaN among the values
    def of(self, value: ir.Value, tensor: ir.TensorProtocol) -> Role:
        """Of `value`, which holds the constant `tensor`."""
        if not tensor.dtype.is_floating_point() or not tensor.size:
            return Role("constant", "no float numbers")
        if NOT_TRAINED in (tensor.doc_string, value.doc_string):
            return Role("constant", "marked as not trained")
        if self.is_statistic(value):
            return Role("statistic", "a running statistic")
        array = tensor.numpy()
        uses = list(self.flows.uses(value, self._passes if array.size > 1 else _keeps_one_number))
        if reason := next(filter(None, (self._why_no_weight(array, *use) for use in uses)), None):
            return Role("constant", reason)
        roles = [self._by_use(value, array, *use) for use in uses]
        learned = [use for use, role in zip(uses, roles, strict=True) if role.is_parameter]
        if not learned:
            return roles[0] if roles else Role("constant", "not used")
        formulas = [_formula(array, use) for use in learned]
        if formulas[0] and all(formulas):
            return Role("fixed", formulas[0])
        reason = next(role.reason for role in roles if role.is_parameter)
        return Role("weight", reason + f", shared by {len(learned)} nodes" * (len(learned) > 1))

    def has_slope(self, value: ir.Value) -> bool:
        """Whether it meets the data in a node that passes a gradient back."""

        def passes(node: ir.Node, index: int) -> bool:
            is_constant = not any(map(self.flows.carries_data, node.outputs))
            return is_constant and node.op_type not in _WITHOUT_SLOPE

        return any(node.op_type not in _WITHOUT_SLOPE for node, _ in self.flows.uses(value, passes))

    def is_statistic(self, value: ir.Value) -> bool:
        return any(is_statistic_input(*use) for use in self.flows.uses(value))

    def _passes(self, node: ir.Node, index: int) -> bool:
        """Arithmetic among constants says nothing yet: it may make a weight, or Resize's scales."""
        if is_rearrangement(node, index) or (index == 0 and node.op_type in _REPARAMETRISATIONS):
            return True
        return node.op_type in _ARITHMETIC and not self.flows.carries_data(node.outputs[0])

    def _by_use(self, value: ir.Value, array: Array, node: ir.Node, index: int) -> Role:
        op, place = unfused(node, index)
        learned = Role("weight", f"stands as a weight in {node.op_type}")

        def constant(reason: str) -> Role:
            return Role("constant", reason)

        if op == "InstanceNormalization" and spells_group_norm(node):
            return constant("a dummy of a spelled-out GroupNorm")
        if place in _WEIGHT_INPUTS.get(op, ()):
            return learned
        if op in RECURRENT and index in _STATE_INPUTS:
            return constant("an empty state") if formulas.is_zero(array) else learned
        if array.size == 1:
            is_bias = op == "Add" and _follows_one_column(node, index)
            return learned if is_bias else constant("a single number")
        is_lookup = op == "Gather" and place == 0
        if op not in _ARITHMETIC and not is_lookup:
            return constant(f"no weight stands there in {op}")
        if formulas.is_mask(array):
            return constant("a mask")
        if formulas.is_sinusoid(array):
            return constant("a table of sines and cosines")
        if is_lookup:
            return learned
        if formulas.is_zero(array):
            is_filler = self._is_filler(value, array, node, index)
            return constant("zeros that only fill a place") if is_filler else learned
        is_scaling = self._normalises_input(array, node, index)
        return constant("scales the input") if is_scaling else learned

    def _why_no_weight(self, array: Array, node: ir.Node, index: int) -> str | None:
        """If this use shows that the tensor is none, whatever its other uses are."""
        if node.op_type not in ("Einsum", "Gemm", "MatMul", "Mul"):
            return None
        other = _producer(node, 1 - index)
        if node.op_type == "Mul" and other is not None and other.op_type == "DynamicQuantizeLinear":
            return "the scales of quantised weights"
        if formulas.is_falling(array) and self._leads_only_to(node, {"Cos", "Sin"}):
            return "the frequencies of sines and cosines"
        # The first step of an unrolled recurrence multiplies its empty state by a weight.
        first_factor = node.op_type != "Mul" and index == 0 and len(node.inputs) > 1
        is_state = first_factor and not self._any_data(node) and formulas.is_zero(array)
        return "an empty state" if is_state else None

    def _any_data(self, node: ir.Node) -> bool:
        return any(map(self.flows.carries_data, node.inputs[:2]))

    def _is_filler(self, value: ir.Value, array: Array, node: ir.Node, index: int) -> bool:
        """Zeros are a fresh bias or token, unless they are a state, a padding or an open mask."""
        if node.op_type == "Mul":
            gate = _producer(node, 1 - index)
            return gate is not None and gate.op_type == "Sigmoid"
        if node.op_type == "Add":
            return array.ndim > 2 and self._leads_only_to(node, {"Softmax"})
        return node.op_type == "Where" or value.producer() is not None

    def _normalises_input(self, array: Array, node: ir.Node, index: int) -> bool:
        """One number for each channel, applied to a feed on its way to the first layer."""
        if node.op_type not in _AFFINE or array.squeeze().ndim != 1 or (array == 1).all():
            return False
        source = node.inputs[1 - index]
        while source is not None and (step := source.producer()) is not None:
            data = [x for x in step.inputs if self.flows.carries_data(x)]
            if len(data) != 1 or not _is_affine(step, step.inputs.index(data[0])):
                return False
            source = data[0]
        if source is None or not self.flows.is_feed(source):
            return False
        onward = self.flows.uses(node.outputs[0], _is_affine)
        return any(layer_type(user) in _FIRST_LAYERS for user, _ in onward)

    def _leads_only_to(self, node: ir.Node, op_types: set[str]) -> bool:
        def passes(user: ir.Node, index: int) -> bool:
            return is_rearrangement(user, index) or user.op_type == "Concat"

        found = {user.op_type for user, _ in self.flows.uses(node.outputs[0], passes)}
        return bool(found) and found <= op_types


def _formula(array: Array, use: Use) -> str | None:
    """What a tensor in a weight's place is, if a formula made it and no training did."""
    (node, index), (op, place) = use, unfused(*use)
    if op == "Mul":
        if array.size >= _LONG and formulas.is_falling(array):
            return "a scale that falls steadily"
        return "a window" if formulas.is_symmetric(array) else None
    if op not in ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"):
        return None
    if place == 2 and op != "Einsum":  # exporters add a bias of zeros to a fixed filter
        kernel = node.inputs[1].const_value if index == 2 and node.inputs[1] else None
        if kernel is not None and formulas.is_zero(array) and _formula(kernel.numpy(), (node, 1)):
            return "the empty bias of a fixed filter"
        return None
    if (before := _producer(node, 0)) and before.op_type == "Softmax" and formulas.counts_up(array):
        return "the positions that a distribution is averaged over"
    if op == "Conv" and array.shape[:2] == (1, 1) and formulas.is_symmetric(array):
        return "a designed filter"
    if (matrix := array.squeeze()).ndim == 2:
        if any(map(formulas.is_fourier_basis, (matrix, matrix.T))):
            return "a Fourier basis"
        if any(map(formulas.is_mel_basis, (matrix, matrix.T))):
            return "a mel filter bank"
    return None


def is_statistic_input(node: ir.Node, index: int) -> bool:
    return node.op_type == "BatchNormalization" and index in _STATISTIC_INPUTS


def _keeps_one_number(node: ir.Node, index: int) -> bool:
    """A single number that is spread out stands in for something absent, such as a bias."""
    return node.op_type not in ("Expand", "Tile") and is_rearrangement(node, index)


def _is_affine(node: ir.Node, index: int) -> bool:
    return node.op_type in _AFFINE or is_rearrangement(node, index)


def _producer(node: ir.Node, index: int) -> ir.Node | None:
    value = node.inputs[index] if 0 <= index < len(node.inputs) else None
    return value.producer() if value else None


def spells_group_norm(node: ir.Node) -> bool:
    """PyTorch reshapes to (batch, groups, -1) and normalises with a dummy scale and bias."""
    reshape = _producer(node, 0)
    if reshape is None or reshape.op_type != "Reshape" or len(reshape.inputs) < 2:
        return False
    shape = ir.convenience.get_const_tensor(reshape.inputs[1]) if reshape.inputs[1] else None
    return shape is not None and shape.numpy().tolist()[::2] == [0, -1] and shape.size == 3


def _follows_one_column(add: ir.Node, index: int) -> bool:
    """A single number is a bias when it is added to a product with one column."""
    product = _producer(add, 1 - index)
    if product is None or product.op_type != "MatMul":
        return False
    turn = _producer(product, 1)
    turned = turn is not None and turn.op_type == "Transpose"
    source = turn.inputs[0] if turn and turned else product.inputs[-1]
    matrix = ir.convenience.get_const_tensor(source) if source else None
    if matrix is None:
        return False
    return tuple(matrix.shape.numpy())[:: -1 if turned else 1][1:] in ((), (1,))
