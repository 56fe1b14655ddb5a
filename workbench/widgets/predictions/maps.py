"""Pictures of all predictions at once, in the forms that the predictions panel's scripts draw."""

import numpy as np

from workbench.analysis.cancellable import Cancellable
from workbench.analysis.predictions.plane import FeaturePlane
from workbench.analysis.predictions.results import Predictions
from workbench.analysis.tensors import heat_maps
from workbench.arrays import Array
from workbench.widgets.shared.panel import Content
from workbench.widgets.shared.workspace import Workspace

MAX_CLASSES = 16
_RESOLUTION, _CURVE_POINTS = 96, 256
_UNITS, _UNIT_RESOLUTION = 24, 24
_NAMED_CLASSES, _OUTPUTS = 10, 100


def confusion(known: Predictions) -> Content:
    matrix = known.confusion(limit=MAX_CLASSES)
    return matrix._asdict() | {"counts": matrix.counts.tolist(), "of": known.classes}


def residuals(known: Predictions, output: int) -> Content:
    found = known.residuals(output=output)
    return found._asdict() | {
        "predicted": _floats(found.predicted),
        "values": _floats(found.values),
        "output": output,
        "outputs": min(known.predicted[0].size, _OUTPUTS),
    }


def curve(plane: FeaturePlane) -> Cancellable[Content]:
    x, y = yield from plane.curve(plane.affordable(_CURVE_POINTS))
    return {"name": plane.names[0], "curve": {"x": _floats(x), "y": _floats(y)}}


def fit(plane: FeaturePlane, known: Predictions) -> Content:
    """The samples that go under the curve."""
    y = known.predicted if known.labels is None else known.labels
    return {"x": _floats(plane.points), "y": _floats(y)}


def grid(plane: FeaturePlane, workspace: Workspace) -> Cancellable[Content]:
    resolution = plane.affordable(_RESOLUTION)
    boundary = yield from plane.boundary(resolution)
    content: Content = {
        "names": plane.names,
        "ranges": plane.ranges,
        "resolution": resolution,
        "grid": _floats(boundary.predicted),
        "certainty": None if boundary.certainty is None else _floats(boundary.certainty),
        "lines": [_floats(line) for line in boundary.lines],
        "points": _floats(plane.points),
    }
    if layers := list(plane.layers):
        layer, resolution = _layer_at(workspace, layers), plane.affordable(_UNIT_RESOLUTION)
        units = yield from plane.units(layer, resolution)
        content["units"] = {
            "layers": layers,
            "layer": layer,
            "count": len(units),
            "resolution": resolution,
            "levels": [heat_maps.as_matrix(unit).levels.tobytes() for unit in units[:_UNITS]],
        }
    return content


def points(known: Predictions) -> Content:
    """The samples that go over the grid."""
    return {
        "predicted": _floats(known.predicted),
        "labels": _floats(known.predicted if known.labels is None else known.labels),
        "classes": [known.name_of(i) for i in range(min(known.classes, _NAMED_CLASSES))],
    }


def _layer_at(workspace: Workspace, layers: list[str]) -> str:
    """The one that the selected node is part of."""
    nodes, selected = list(workspace.graph.node_ids.values()), workspace.selection.node
    later = nodes[nodes.index(selected) :] if selected in nodes else []
    return next((node for node in later if node in layers), layers[-1])


def _floats(values: Array) -> bytes:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).tobytes()
