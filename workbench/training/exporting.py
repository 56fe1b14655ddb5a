"""Makes an inference model of what a session has learnt."""

import onnx_ir as ir

from workbench.data.dataset import Dataset
from workbench.data.meaning import with_meaning
from workbench.graph.edits import with_initializers, with_outputs
from workbench.graph.graph import Graph
from workbench.graph.inference import for_inference
from workbench.model.forward import Outputs
from workbench.training.trainer import Trainer


def exported(
    trainer: Trainer, source: Graph | None, outputs: Outputs, data: Dataset | None
) -> ir.Model:
    """Made of `source`, or else of the objective's eval graph."""
    objective, values = trainer.objective, trainer.state.values
    source = source or objective.eval_graph
    model = with_initializers(source.ir, {name: values[name] for name in source.parameters})
    model = for_inference(model)
    if (outputs := objective.default_outputs if outputs is None else outputs) is not None:
        model = with_outputs(model, Graph(model).value_names(outputs))
    if data is not None:
        model = with_meaning(Graph(model), data, objective.meaning or objective.stored_meaning)
    return model
