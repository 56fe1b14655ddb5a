"""Reads what `workbench run` feeds to a model, and runs it batch by batch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from workbench.arrays import Array, as_array
from workbench.data.alignment import with_inputs_aligned
from workbench.data.dataset import require_numbers
from workbench.data.in_model import takes_nan
from workbench.data.loading import read, read_by_input
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.rows import is_left_in_place
from workbench.data.shapes import arranged, sample_fits
from workbench.data.sources import open_source
from workbench.errors import FileError
from workbench.files import read_bytes
from workbench.graph.types import TensorType
from workbench.model.model import Model
from workbench.training.loop.suitability import require_features

_BATCH = 256


class Inputs(NamedTuple):
    feeds: Mapping[str, Any]
    by_rows: bool = False
    """Whether each row is a sample of its own, so that they may be cut into batches."""
    files: list[str] | None = None
    rows: Array | None = None
    """Each sample's row in its table, if any rows were left out."""
    left_out: Sequence[str] = ()


def read_inputs(path: Path, model: Model, options: Options) -> Inputs:
    """Named arrays are fed as they are. Any other file holds samples for the only input."""
    if path.suffix.lower() == ".json" and not _are_records(content := _json(path)):
        return Inputs(_named(content, model))
    source = open_source(path)
    if source.kind == "npz" and not options.features:
        arrays = source.arrays()
        if len(model.inputs) != 1 or model.inputs.keys() <= arrays.keys():
            return Inputs({name: arrays[name] for name in model.inputs if name in arrays})
    if source.is_table and len(model.inputs) > 1:
        if options.missing == "drop":
            raise FileError("With several inputs, every row gets a result. Fill in the gaps.")
        return Inputs(read_by_input(source, replace(options, label=[]), graph_of(model)))
    name, declared = next(iter(model.inputs.items()), ("", None))
    if len(model.inputs) != 1 or not isinstance(declared, TensorType):
        raise FileError(
            f"The model takes {model.inputs}. Give an .npz or .json file with those names."
        )
    if source.kind == "npy" and options.label is None:
        options.require_applicable("npy", f"'{path}'")
        x = source.array()
        if declared.shape is not None and x.ndim + 1 == len(declared.shape):
            x = x[None] if sample_fits(x.shape, declared) else x
        # Its rows may belong together, so it goes in whole wherever that is possible.
        too_many = is_left_in_place(x) or (declared.shape or ())[:1] == (1,)
        x = arranged(x, declared) if x.ndim else x
        return Inputs({name: x}, by_rows=bool(x.ndim) and too_many and _has_samples(model))
    if source.is_table and options.label is not None:
        # Its cells may be empty or of new classes, since nothing is learnt from them.
        labels = options.label if isinstance(options.label, list) else [options.label]
        options = replace(options, ignore=[*options.ignore, *labels], label=None)
    data = read(
        source, replace(options, label=options.label or []), expected_schema(model), declared
    )
    data = with_inputs_aligned(data, expected_schema(model), declared)
    require_features(data.x, declared, data.feature_names)
    if not takes_nan(graph_of(model)):
        require_numbers(data.x, f"'{path}'")
    files = [str(file) for file in getattr(data, "paths", ())]
    return Inputs(
        {name: data.x}, True, files or None, data.provenance.rows, data.provenance.left_out
    )


def _json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"'{path}' is not valid JSON: {error}.") from None


def _are_records(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and isinstance(content[0], dict)


def _named(content: Any, model: Model) -> Mapping[str, Any]:
    if isinstance(content, dict):
        return content
    return dict.fromkeys(list(model.inputs)[:1], as_array(content, "The input"))


def _has_samples(model: Model) -> bool:
    """Whether the input and all outputs declare one and the same first axis."""
    shapes = [getattr(t, "shape", None) for t in [*model.inputs.values(), *model.outputs.values()]]
    firsts = {shape[0] if shape else None for shape in shapes}
    return len(firsts) == 1 and (firsts == {1} or isinstance(firsts.pop(), str))


def run_all(model: Model, inputs: Inputs, outputs: list[str] | None) -> dict[str, Any]:
    if not inputs.by_rows:
        return model.run(inputs.feeds, outputs)
    ((name, x),) = inputs.feeds.items()
    first = (getattr(model.inputs[name], "shape", None) or [None])[0]
    if isinstance(first, int) and first != 1 and len(x) % first:
        model, first = model.with_dynamic_batch(), None
    size = first if isinstance(first, int) else _BATCH
    if len(x) <= size:
        return model.run({name: x[:]}, outputs)
    starts = tqdm(range(0, len(x), size), unit="batch", delay=0.5, leave=False, disable=None)
    parts = [model.run({name: x[start : start + size]}, outputs) for start in starts]
    return {output: _joined([part[output] for part in parts]) for output in parts[0]}


def _joined(parts: list[Any]) -> Array | list[Any]:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    return np.concatenate([np.atleast_1d(part) for part in parts])
