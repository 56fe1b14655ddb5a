"""Moves a session's state to and from the files that can hold all or part of it."""

import json
import math
from array import array
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from workbench.arrays import FLOAT32, Array, convert
from workbench.checkpoints.left_out import with_frozen
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.ort_format import OrtCheckpoint, OrtOptimizerState
from workbench.checkpoints.regrouping import (
    follows_file,
    parted_ties,
    regrouped,
    regrouped_snapshot,
    stored_layout,
)
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import ModelWeights
from workbench.checkpoints.state_dict import from_state_dict
from workbench.data.schema import Schema
from workbench.errors import ArgumentError, CheckpointError, quoted
from workbench.graph.graph import Graph
from workbench.graph.metadata import ADAPTERS, DATA_SCHEMA
from workbench.graph.nodes import values_read
from workbench.graph.parameters.sharing import untied
from workbench.training.io.contiguous import split
from workbench.training.optimizers import Optimizer
from workbench.training.step.state import State, parameters_of
from workbench.training.step.supervised import Supervised
from workbench.training.step.trainer import Trainer

Saved: TypeAlias = Snapshot | OrtCheckpoint | Mapping[str, Array]

_MOMENTUMS = {"first_moment": "momentum0", "second_moment": "momentum1"}
_MAX_STEPS = 10**8  # each takes a place in the history


def weights_in(content: Saved) -> Mapping[str, Array]:
    match content:
        case Snapshot():
            return content.parameters
        case OrtCheckpoint():
            return {**content.trainable, **content.frozen}
    return content


def schema_in(content: Saved | None) -> Schema | None:
    """What its weights expect of the data, if it says."""
    if isinstance(content, OrtCheckpoint):
        with suppress(ValueError):
            return Schema.from_data(json.loads(str(content.properties.get(DATA_SCHEMA, ""))))
    schema = content.schema if isinstance(content, Snapshot | ModelWeights) else None
    return replace(schema, scales_itself=False) if schema and schema != Schema() else None


def _schema_of_part(saved: Schema, own: Schema, graph: Graph, mismatch: Mismatch) -> Schema:
    """The first layer's weights say what the input is, and the last layer's what the output is."""
    adapters = graph.ir.graph.meta.get(ADAPTERS, {}).values()
    absent = {*mismatch.missing, *mismatch.misshapen} - {x for a in adapters for x in (a.a, a.b)}
    nodes = graph.needed_for([graph.classifier.scores])[0]
    read = [x.name for node in nodes for x in values_read(node) if x.name in graph.parameters]
    inputs, answers = (own if absent.intersection(end) else saved for end in (read[:1], read[-1:]))
    return inputs.with_answers_of(answers)


def _whole(content: Saved, graph: Graph, source: str, strict: bool) -> Saved:
    return with_frozen(content, graph, source, strict) if isinstance(content, Snapshot) else content


def fitting_weights(
    content: Saved, graph: Graph, source: str, strict: bool
) -> tuple[dict[str, Array], Mismatch]:
    if isinstance(content, OrtCheckpoint) and content.nominal:
        raise CheckpointError(f"{source} is a nominal checkpoint, with names but no values.")
    content = _whole(content, graph, source, strict)
    weights, left_out, unreachable = weights_in(content), list[str](), list[str]()
    if follows_file(weights, graph):
        weights = regrouped(weights, graph)
    elif not isinstance(content, Snapshot | OrtCheckpoint):
        weights, left_out, unreachable = from_state_dict(weights, graph)
    mismatch = Mismatch.between(weights, graph.parameters)
    fitting = {
        name: convert(value, FLOAT32, f"The tensor {name!r} in {source}")
        for name, value in weights.items()
        if name in graph.parameters and name not in mismatch.misshapen
    }
    if unreachable and (strict or not fitting):
        raise CheckpointError(
            f"{source} cannot be loaded: the exporter folded {quoted(unreachable)} into the model, "
            "with a BatchNorm or in some other way that the file does not record. Export the model "
            "again with these weights."
        )
    if mismatch and (strict or not fitting):
        way_out = "Pass strict=False to load what fits." if fitting else "No tensor in it fits."
        raise CheckpointError(f"{source} does not fit this model ({mismatch}). {way_out}")
    unused = [
        *mismatch.unexpected,
        *left_out,
        *(x for x in unreachable if x not in graph.parameters),
    ]
    return fitting, replace(mismatch, unexpected=unused)


def as_the_file_stores(buffer: Any, graph: Graph, trainable_only: bool) -> Saved | None:
    """The weights in a flat buffer, if it has a place for each of the file's own tensors."""
    layout = stored_layout(graph)
    if layout.keys() == graph.parameters.keys() or (trainable_only and graph.running_statistics):
        return None
    try:
        return split(buffer, layout, "")
    except ArgumentError:
        return None


def merged_adapters(graph: Graph, mismatch: Mismatch) -> list[str]:
    """The factors to set to zero: a weight that comes without its adapter is the whole weight."""
    absent = {*mismatch.missing, *mismatch.misshapen}
    adapters = graph.ir.graph.meta.get(ADAPTERS, {}).items()
    return [x.b for weight, x in adapters if x.b in mismatch.missing and weight not in absent]


def load_into(trainer: Trainer, content: Saved, source: str, strict: bool) -> Mismatch:
    with trainer.lock:
        content = _whole(content, trainer.graph, source, strict)
        saved, before = schema_in(content), trainer.state.schema
        trainer.expecting(saved, source)
        if (parted := parted_ties(weights_in(content), trainer.graph)) and (
            trainer.hooks or not isinstance(trainer.objective, Supervised)
        ):
            raise CheckpointError(
                f"In {source}, {quoted(parted)} trained apart from the weight that this model ties "
                "it to. Load it into a new session, before that has a timeline or a dashboard."
            )
        with trainer.changing("loaded a file"):
            if parted:
                mismatch = _load_untied(trainer, parted, content, source, strict)
            else:
                state, mismatch = _loaded(trainer.state, trainer.graph, content, source, strict)
                trainer.adopt(state)
            if saved and mismatch:
                saved = _schema_of_part(saved, before or Schema(), trainer.graph, mismatch)
            trainer.follow(saved)
        return mismatch


def _load_untied(
    trainer: Trainer, names: list[str], content: Saved, source: str, strict: bool
) -> Mismatch:
    """Weights in which tied tensors have trained apart need a parameter for each."""
    objective, old = trainer.objective, trainer.state
    assert isinstance(objective, Supervised)
    assert trainer.source is not None
    file, graph = (Graph(untied(each.ir, names)) for each in (trainer.source, trainer.graph))
    parameters = parameters_of(graph, trainer.backend)
    blank = State(parameters, {*old.gradients, *names}, old.recipe, old.seed)
    blank.hold(old.masks)
    state, mismatch = _loaded(blank, graph, content, source, strict)
    trainer.objective, trainer.state = objective.of_graph(graph), state
    trainer.source, trainer.graph = file, graph
    trainer.forget_executables()
    return mismatch


def _loaded(
    state: State, graph: Graph, content: Saved, source: str, strict: bool
) -> tuple[State, Mismatch]:
    """The state to continue from. Where the file does not fit as a whole, only weights load."""
    fitting, mismatch = fitting_weights(content, graph, source, strict)
    if not mismatch and isinstance(content, Snapshot):
        return state.restored(regrouped_snapshot(content, graph), source), mismatch
    if not mismatch and isinstance(content, OrtCheckpoint):
        state = with_ort_progress(state, content, source)
    state.write(fitting)
    state.mark("parameters", "loaded a file")
    state.awaits_parameters &= len(fitting) < len(state.parameters)
    state.parameters.write(dict.fromkeys(merged_adapters(graph, mismatch), 0))
    return state, mismatch


def with_ort_progress(state: State, checkpoint: OrtCheckpoint, source: str) -> State:
    """A fresh run at the checkpoint's step, with its moments. That format has no history."""
    fresh = State(state.parameters, state.gradients, state.recipe, state.seed)
    fresh.hold(state.masks)
    fresh.properties = {k: x for k, x in checkpoint.properties.items() if k != DATA_SCHEMA}
    fresh.schema = schema_in(checkpoint) or state.schema
    saved = checkpoint.optimizer
    if saved is None:
        return fresh
    if not 0 <= saved.step <= _MAX_STEPS:
        raise CheckpointError(f"{source} is damaged: it claims to be at step {saved.step:,}.")
    fresh.progress.upload("steps", saved.step)
    fresh.losses, fresh.rates = (array("f", [math.nan]) * saved.step for _ in range(2))
    slots = [slot for slot in state.recipe.optimizer.slots if slot != "max_second_moment"]
    for name in filter(saved.momentums.__contains__, fresh.gradients):
        moments = {s: saved.momentums[name].get(_MOMENTUMS.get(s, "")) for s in slots}
        found = {f"{slot}/{name}": x for slot, x in moments.items() if x is not None}
        if len(found) < len(moments):
            continue  # saved by another kind of optimizer, so this one starts afresh
        if any(x.shape != fresh.gradients.specs[name].shape for x in found.values()):
            raise CheckpointError(f"{source} is damaged: the moments of {name!r} do not fit.")
        fresh.optimizer_state.write({**found, f"step/{name}": saved.step})
    return fresh


def ort_holds(optimizer: Optimizer) -> bool:
    """Whether ONNX Runtime's format has a place for its state, and so for the step count."""
    return optimizer.slots in [(), ("first_moment",), tuple(_MOMENTUMS)]


def as_ort_checkpoint(state: State) -> OrtCheckpoint:
    """Its tensors are borrowed, and good until the next change."""
    values = state.values.borrow()
    checkpoint = OrtCheckpoint(
        trainable={name: x for name, x in values.items() if name in state.gradients},
        frozen={name: x for name, x in values.items() if name not in state.gradients},
        properties=dict(state.properties),
    )
    if state.schema:
        checkpoint.properties[DATA_SCHEMA] = json.dumps(state.schema.as_data())
    optimizer = state.recipe.optimizer
    if not ort_holds(optimizer):
        return checkpoint
    momentums = {
        name: {
            _MOMENTUMS[s]: state.optimizer_state.download(f"{s}/{name}") for s in optimizer.slots
        }
        # ONNX Runtime expects a moment even of SGD.
        or {"momentum0": np.broadcast_to(np.float32(0), value.shape)}
        for name, value in checkpoint.trainable.items()
    }
    return replace(
        checkpoint, optimizer=OrtOptimizerState(len(state.losses), optimizer.lr, momentums)
    )
