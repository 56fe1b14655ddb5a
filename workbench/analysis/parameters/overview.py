"""Where each parameter lies in the flat buffer, and the tensors that belong to it."""

from contextlib import nullcontext
from math import prod
from typing import NamedTuple

from workbench.analysis.buffers.named import INITIAL, Buffers
from workbench.analysis.parameters.dequantizing import dequantized
from workbench.analysis.parameters.uses import has_filters, use_of
from workbench.analysis.probe import Subject, checked_subject
from workbench.analysis.tensors import heat_maps, reading
from workbench.arrays import Array, Shape, frozen_copy, is_float
from workbench.data.owners import graph_of
from workbench.display.tables import Table
from workbench.errors import ArgumentError, unknown_name
from workbench.graph.graph import Graph
from workbench.graph.metadata import ROUNDED
from workbench.graph.types import TensorType, format_shape
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of

KINDS = "trainable", "frozen", "running statistic"


class Span(NamedTuple):
    name: str
    kind: str
    """"trainable", "frozen" or "running statistic"."""
    shape: Shape
    start: int
    size: int


class ParameterMap(Table[Span]):
    headings = "Parameter", "Kind", "Shape", "Start", "Size"
    numeric_columns = 2

    def _cells(self, row: Span) -> tuple[str, ...]:
        return row.name, row.kind, format_shape(row.shape), f"{row.start:,}", f"{row.size:,}"

    def footer(self) -> str:
        trainable = sum(row.size for row in self if row.kind == "trainable")
        return f"{sum(row.size for row in self):,} values, of which {trainable:,} train."


def parameter_map(subject: Subject) -> ParameterMap:
    """Where each tensor lies in the flat buffer.

    Each has a `start` and a `size` in `get_contiguous_parameters()`, and a `kind`.
    """
    rows, start = [], 0
    statistics = graph_of(checked_subject(subject)).running_statistics
    for name, parameter in subject.parameters.items():
        kind = KINDS[2 if name in statistics else int(not parameter.trainable)]
        rows.append(Span(name, kind, parameter.shape, start, parameter.size))
        start += parameter.size
    return ParameterMap(rows)


def parameter_tensor(subject: Subject, name: str, *, quantity: str = "values") -> Array:
    """A copy of a parameter's values, gradients, change or moments.

    `quantity` is "values", "gradients", "change" since the buffer "initial", or what the optimizer
    keeps for it, such as "first_moment" and "second_moment".

    A quantised weight has only "values": the numbers that it stands for.
    """
    name = weight_name(subject, name)
    with trainer_of(subject).lock if isinstance(subject, TrainingSession) else nullcontext():
        found = borrowed_tensor(subject, name, quantity)
        if isinstance(found, str):
            raise ArgumentError(found)
        return frozen_copy(found.now - found.before if isinstance(found, reading.Delta) else found)


def weight_name(subject: Subject, name: str) -> str:
    """The file's name for a parameter or a quantised weight, from that name or an alias."""
    for own, weight in graph_of(checked_subject(subject)).quantized_weights.items():
        if name in (own, weight.alias or own):
            return own
    return subject.parameters[name].name


def quantities_of(subject: Subject, name: str) -> list[str]:
    if not isinstance(subject, TrainingSession) or name in graph_of(subject).quantized_weights:
        return ["values"]
    return ["values", "gradients", "change", *subject.optimizer.slots]


def borrowed_tensor(subject: Subject, name: str, quantity: str) -> reading.Viewed | str:
    """Borrowed, so a step may be writing to it; or a sentence on why there is none."""
    if quantity not in (known := quantities_of(subject, name)):
        raise unknown_name("quantity", quantity, known)
    if weight := (graph := graph_of(subject)).quantized_weights.get(name):
        graph.check_files()
        trained = graph.parameters.keys() & {name, *(x.name for x in weight.operands if x)}
        return dequantized(weight, {x: subject.parameters[x].value for x in trained})
    if not isinstance(subject, TrainingSession):
        graph_of(subject).check_files()
        return graph_of(subject).parameters[name]
    state = trainer_of(subject).state
    if quantity == "values":
        return state.values.download(name)
    if quantity == "change":
        return reading.Delta(state.values.download(name), Buffers(subject)[INITIAL][name])
    what = "gradient" if quantity == "gradients" else quantity.replace("_", " ")
    if name in graph_of(subject).running_statistics:
        return f"A running statistic has no {what}."
    group = state.gradients if what == "gradient" else state.optimizer_state
    key = name if what == "gradient" else f"{quantity}/{name}"
    return (
        group.download(key) if key in group else f"This parameter is frozen, so it has no {what}."
    )


def picture_kind(graph: Graph, name: str) -> str | None:
    """ "filters" or "images", if a parameter can be drawn as more than a matrix."""
    if has_filters(graph, name):
        return "filters"
    return None if _image_axis(graph, name) is None else "images"


def heat_map_of(graph: Graph, name: str, tensor: reading.Viewed, folded: bool) -> heat_maps.HeatMap:
    """Of a tensor that has the shape of that parameter or quantised weight."""
    heat_map = _heat_map_of(graph, name, tensor, folded)
    if (rounding := graph.ir.graph.meta.get(ROUNDED)) and name in rounding.parameters:
        note = f"trains in float, and is rounded to {rounding.parameters[name]}"
        return heat_map._replace(caption=f"{heat_map.caption}; {note}")
    if (weight := graph.quantized_weights.get(name)) is None:
        return heat_map
    note = f"dequantised from {weight.storage}" if weight.is_scaled else "codes without a scale"
    return heat_map._replace(caption=f"{heat_map.caption}; {note}")


def _heat_map_of(
    graph: Graph, name: str, tensor: reading.Viewed, folded: bool
) -> heat_maps.HeatMap:
    if folded and has_filters(graph, name):
        # ConvTranspose has its inputs first, so its second axis holds no colours to look for.
        return heat_maps.as_filters(tensor, colour=use_of(graph, name).operator != "ConvTranspose")
    if folded and (axis := _image_axis(graph, name)) is not None:
        return heat_maps.as_images(tensor, axis)
    return heat_maps.as_rows(tensor) if tensor.ndim == 1 else heat_maps.as_matrix(tensor)


def _image_axis(graph: Graph, name: str) -> int | None:
    inputs = (kind for kind in graph.inputs.values() if isinstance(kind, TensorType))
    shape = next((x.shape for x in inputs if is_float(x.dtype) or x.dtype.itemsize == 1), None)
    pixels = prod(size if isinstance(size, int) else 0 for size in shape[1:]) if shape else 0
    return heat_maps.image_axis(graph.weight_shapes[name], pixels)
