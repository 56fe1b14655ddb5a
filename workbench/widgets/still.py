"""The picture that stands for a dashboard where widgets do not run, as in a saved notebook.

It is drawn with Pillow, since importing matplotlib would take longer than opening the dashboard.
"""

from collections.abc import Mapping
from importlib.metadata import distribution
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from workbench.analysis.tensors.heat_maps import FULL_LEVEL, as_matrix
from workbench.arrays import Array
from workbench.display.colours import INK, QUIET, TINT
from workbench.graph.types import format_shape
from workbench.widgets.shared.workspace import Workspace

_WIDTH, _HEIGHT, _MARGIN = 760, 300, 16
_NODES, _WEIGHTS, _NODE_WIDTH = 7, 3, 240
_LINE = "#c4c9d1"
_ADVICE = (
    "A still picture. Run the notebook for the live dashboard, "
    "or wb.Workbench.opened() for one that still runs."
)
_RAMP = np.array([(47, 111, 222), (245, 246, 248), (232, 113, 10)])


class _Sheet:
    def __init__(self) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        self._draw = ImageDraw.Draw(self.image)
        fonts = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
        self._font = ImageFont.truetype(f"{fonts}/DejaVuSans.ttf", 12)

    def box(self, left: int, top: int, width: int, height: int, fill: str | None = None) -> None:
        self._draw.rounded_rectangle(
            (left, top, left + width - 1, top + height - 1), 5, fill, _LINE
        )

    def write(self, text: str, left: int, top: int, width: int, colour: str = INK) -> None:
        text = " ".join(text[:200].split())
        while self._font.getlength(text) > width:
            text = text[:-2] + "…"
        self._draw.text((left, top), text, colour, self._font)


def still_of(workspace: Workspace) -> bytes:
    """A PNG of the first nodes and the first weights."""
    sheet, whole = _Sheet(), _WIDTH - 2 * _MARGIN
    sheet.box(0, 0, _WIDTH, _HEIGHT)
    sheet.write(f"ONNX Workbench: {workspace}", _MARGIN, 14, whole)
    sheet.write(_ADVICE, _MARGIN, _HEIGHT - 28, whole, QUIET)

    nodes = list(workspace.probe.declared.node_ids.items())
    shown = nodes if len(nodes) <= _NODES else nodes[: _NODES - 1]
    for row, (node, name) in enumerate(shown):
        sheet.box(_MARGIN, top := 44 + 31 * row, _NODE_WIDTH, 26, TINT)
        sheet.write(node.op_type, _MARGIN + 8, top + 6, 100)
        sheet.write(name, _MARGIN + 114, top + 6, _NODE_WIDTH - 122, QUIET)
    if more := len(nodes) - len(shown):
        sheet.write(f"and {more:,} more", _MARGIN + 8, 50 + 31 * len(shown), _NODE_WIDTH, QUIET)

    weights = [(n, x) for n, x in _parameters(workspace).items() if x.ndim > 1 and x.size]
    left = _NODE_WIDTH + 3 * _MARGIN
    width, height = _WIDTH - _MARGIN - left, 220 // max(len(weights[:_WEIGHTS]), 1)
    for row, (name, weight) in enumerate(weights[:_WEIGHTS]):
        top = 44 + height * row
        sheet.write(f"{name} {format_shape(weight.shape)}", left, top, width, QUIET)
        picture = _heat_map(weight).resize((width, height - 26), Image.Resampling.NEAREST)
        sheet.image.paste(picture, (left, top + 18))

    file = BytesIO()
    sheet.image.save(file, "png")
    return file.getvalue()


def _parameters(workspace: Workspace) -> Mapping[str, Array]:
    """Not copies, which take long for a large model."""
    trainer = workspace.trainer
    return trainer.state.parameters.borrow() if trainer else workspace.graph.parameters


def _heat_map(weight: Array) -> Image.Image:
    """Few and coarse cells keep the notebook small."""
    levels = as_matrix(weight).levels
    levels = levels[:: -(-levels.shape[0] // 24), :: -(-levels.shape[1] // 112)]
    channels = [np.interp(levels, (-FULL_LEVEL, 0, FULL_LEVEL), stops) for stops in _RAMP.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))
