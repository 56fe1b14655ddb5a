"""One parameter tensor: a heat map, a histogram and statistics."""

from workbench.arrays import FLOAT32
from workbench.graph.types import format_shape
from workbench.widgets.panel import Commands, Content, Panel, script, style
from workbench.widgets.pictures import picture_of


class ParametersPanel(Panel):
    _esm, _css = script("parameters.js"), style("tensor.css", "parameters.css")

    def _commands(self) -> Commands:
        return {"select": self._workspace.select_parameter}

    def _describe(self) -> Content:
        parameters, name = self._workspace.subject.parameters, self._workspace.selection.parameter
        assert name is not None
        return {
            "choices": [(p.name, f"{p.name} {format_shape(p.shape)}") for p in parameters.values()],
            "selected": name,
            "picture": picture_of(parameters[name].value.astype(FLOAT32, copy=False)),
        }
