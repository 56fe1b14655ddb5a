"""Pictures of all predictions at once, in the forms that the predictions panel's scripts draw."""

import numpy as np

from workbench.analysis import tensors
from workbench.analysis.plane import Plane
from workbench.analysis.predictions import Predictions
from workbench.arrays import Array
from workbench.widgets.panel import Content
from workbench.widgets.workspace import Workspace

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


def fit(plane: Plane, known: Predictions) -> Content:
    x, y = plane.curve(_CURVE_POINTS)
    return {
        "name": plane.names[0],
        "x": _floats(plane.points),
        "y": _floats(known.predicted if known.labels is None else known.labels),
        "curve": {"x": _floats(x), "y": _floats(y)},
    }


def plane(plane: Plane, known: Predictions | None, workspace: Workspace) -> Content:
    parameters = workspace.probe.parameters()
    boundary = plane.boundary(_RESOLUTION, parameters)
    content: Content = {
        "names": plane.names,
        "ranges": plane.ranges,
        "resolution": _RESOLUTION,
        "grid": _floats(boundary.predicted),
        "certainty": None if boundary.certainty is None else _floats(boundary.certainty),
        "lines": [_floats(line) for line in boundary.lines],
        "points": _floats(plane.points),
    }
    if known is not None:
        content["predicted"] = _floats(known.predicted)
        content["labels"] = _floats(known.predicted if known.labels is None else known.labels)
        content["classes"] = [known.name_of(i) for i in range(min(known.classes, _NAMED_CLASSES))]
    if layers := list(plane.layers):
        layer = _layer_at(workspace, layers)
        units = plane.units(layer, _UNIT_RESOLUTION, parameters)
        content["units"] = {
            "layers": layers,
            "layer": layer,
            "count": len(units),
            "resolution": _UNIT_RESOLUTION,
            "levels": [tensors.as_matrix(unit).levels.tobytes() for unit in units[:_UNITS]],
        }
    return content


def _layer_at(workspace: Workspace, layers: list[str]) -> str:
    """The one that the selected node is part of."""
    nodes, selected = list(workspace.graph.node_ids.values()), workspace.selection.node
    later = nodes[nodes.index(selected) :] if selected in nodes else []
    return next((node for node in later if node in layers), layers[-1])


def _floats(values: Array) -> bytes:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).tobytes()
