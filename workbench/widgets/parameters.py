"""One parameter tensor: a heat map, a histogram and statistics."""

from __future__ import annotations

from math import prod

import traitlets

from workbench.analysis import tensors
from workbench.arrays import FLOAT32, Array
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType, format_shape
from workbench.widgets.panel import Commands, Content, Panel, script
from workbench.widgets.workspace import Workspace


class ParametersPanel(Panel):
    _esm = script("parameters.js")

    choices: traitlets.List[tuple[str, str]] = traitlets.List().tag(sync=True)
    """The name and shape of every parameter."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.choices = [(p.name, format_shape(p.shape)) for p in workspace.parameters.values()]
        self._pixels = _sample_size(workspace.graph)
        self._quantity = "values"
        self._as_images = True

    def commands(self) -> Commands:
        return {"select": self._workspace.select, "show": self._show, "fold": self._fold}

    def _show(self, quantity: str) -> None:
        self._quantity = quantity

    def _fold(self, as_images: bool) -> None:
        self._as_images = as_images

    def describe(self) -> Content:
        name = self._workspace.selected
        assert name is not None
        axis = tensors.image_axis(self._workspace.parameters[name].shape, self._pixels)
        content: Content = {
            "selected": name,
            "quantity": self._quantity,
            "trains": self._workspace.training is not None,
            "as_images": None if axis is None else self._as_images,
        }
        tensor = self._read(name)
        if tensor is None:
            return content | {"absence": "This parameter is frozen, so it has no gradient."}
        if axis is not None and self._as_images:
            heat_map = tensors.as_images(tensor, axis)
        else:
            heat_map = tensors.as_matrix(tensor)
        histogram = tensors.histogram(tensor)
        return content | {
            "heat_map": heat_map._asdict()
            | {"levels": heat_map.levels.tobytes(), "shape": heat_map.levels.shape},
            "histogram": histogram._asdict() | {"counts": histogram.counts.tolist()},
            "statistics": tensors.statistics(tensor)._asdict(),
        }

    def _read(self, name: str) -> Array | None:
        training = self._workspace.training
        if training is None or self._quantity == "values":
            return self._workspace.parameters[name].value.astype(FLOAT32, copy=False)
        if self._quantity == "gradients":
            return training.session.parameters[name].grad
        return training.buffers.change(name)


def _sample_size(graph: Graph) -> int:
    """How many numbers one sample of the first input has, or 0 if that is not known."""
    shape = next((t.shape for t in graph.inputs.values() if isinstance(t, TensorType)), None)
    return prod(size if isinstance(size, int) else 0 for size in shape[1:]) if shape else 0
