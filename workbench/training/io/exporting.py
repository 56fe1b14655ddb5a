"""Makes an inference model of what a session has learnt."""

from dataclasses import replace

from workbench.data.alignment import with_classes_aligned, with_inputs_aligned
from workbench.data.dataset import Dataset
from workbench.data.in_model import with_classes_if_scored, with_schema
from workbench.data.schema import Schema
from workbench.errors import ArgumentError
from workbench.graph.edits import with_initializers, with_outputs
from workbench.graph.graph import Graph
from workbench.model.forward import Outputs
from workbench.model.model import Model
from workbench.training.step.trainer import Trainer
from workbench.transforms.export import as_valid_onnx, in_inference_mode
from workbench.transforms.lora.merging import with_adapters_merged
from workbench.transforms.quantization.rounding import with_weights_rounded


def exported(
    trainer: Trainer,
    outputs: Outputs = None,
    data: Dataset | None = None,
    *,
    takes_raw: bool = True,
) -> Model:
    """Without `takes_raw`, it takes the same arrays as the session."""
    objective, values = trainer.objective, trainer.state.values
    source = trainer.source or objective.eval_graph
    model = with_initializers(source.ir, values.borrow(source.parameters))
    model = with_adapters_merged(with_weights_rounded(model), trainer.state.masks)
    model = in_inference_mode(model)
    if (chosen := objective.default_outputs if outputs is None else outputs) is not None:
        model = with_outputs(model, Graph(model).value_names(chosen))
    known = trainer.schema if data is None else trainer.expecting(trainer.state.schema)
    if (schema := _completed(known, data)) != objective.schema:
        model = with_schema(Graph(model), schema, takes_raw=takes_raw)
    if outputs is not None:
        model = with_classes_if_scored(source, model, objective.scored_output)
    return Model(Graph(as_valid_onnx(model)), trainer.backend)


def _completed(schema: Schema, data: Dataset | None) -> Schema:
    """A session that trained on bare arrays learns here what they were."""
    if data is None:
        return schema
    if not isinstance(data, Dataset):
        raise ArgumentError(f"data must be the training Dataset, not a {type(data).__name__}.")
    own = Schema.of(with_classes_aligned(with_inputs_aligned(data, schema, None), schema))
    completed = schema.completed_by(replace(own, image=schema.image or own.image))
    return completed.with_answers_of(schema) if schema.classes else completed
