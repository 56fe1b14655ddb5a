"""`workbench run`"""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from workbench.arrays import Array, as_array
from workbench.cli import arguments as a
from workbench.cli.reporting import Json, note, print_json, reported
from workbench.cli.results import (
    FILE,
    FORMATS,
    PREDICTION,
    ROW,
    columns_of,
    write_results,
    write_text,
)
from workbench.cli.texts import results_for, with_tokenizer
from workbench.data.alignment import with_inputs_aligned
from workbench.data.dataset import Dataset, require_numbers
from workbench.data.in_model import takes_nan
from workbench.data.loading import read, read_by_input
from workbench.data.options import Options
from workbench.data.owners import expected_schema, graph_of
from workbench.data.rows import is_left_in_place
from workbench.data.shapes import arranged, sample_fits
from workbench.data.sources import open_source
from workbench.engine.probing import example_scores
from workbench.engine.support import require_support
from workbench.errors import ArgumentError, FileError
from workbench.files import read_bytes, require_replaceable
from workbench.graph.types import TensorType
from workbench.model.model import Model, load
from workbench.training.loop.batches import require_features

_BATCH = 256
_INPUT = "A table, an image or a folder of images, or a .npy, .npz, IDX or .json file."
_OUT = f"Where to write the results: {', '.join(FORMATS)}. Without it, they are printed as CSV."
_MAX_TOKENS = "The most that a language model writes for each text."
_EVEN_CHANCES = {"logits": 0.0, "probabilities": 0.5, "log-probabilities": np.log(0.5)}


class Inputs(NamedTuple):
    feeds: Mapping[str, Any]
    by_rows: bool = False
    """Whether each row is a sample of its own, so that they may be cut into batches."""
    files: list[str] | None = None
    rows: Array | None = None
    """Each sample's row in its table, if any rows were left out."""
    left_out: Sequence[str] = ()
    texts: Dataset | None = None
    """In place of the feeds."""


def _read_inputs(path: Path, model: Model, options: Options) -> Inputs:
    """Named arrays are fed as they are. Any other file holds samples for the only input."""
    if path.suffix.lower() == ".json" and not _are_records(content := _json(path)):
        return Inputs(_named(content, model))
    source = open_source(path)
    if source.kind == "npz" and not options.features:
        arrays = source.arrays()
        if len(model.inputs) != 1 or model.inputs.keys() <= arrays.keys():
            return Inputs({name: arrays[name] for name in model.inputs if name in arrays})
    if options.names_texts or (source.is_table and expected_schema(model).text):
        texts = read(source, replace(options, label=[]), expected_schema(model), None)
        return Inputs({}, False, None, texts.provenance.rows, texts.provenance.left_out, texts)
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


def _run_all(model: Model, inputs: Inputs, outputs: list[str] | None) -> dict[str, Any]:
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


@a.reads_data
def run(
    path: a.ModelPath,
    input_path: Annotated[Path, a.option("FILE", _INPUT, "--input", "-i")],
    out: Annotated[Path | None, a.option("FILE", _OUT, "--out", "-o")] = None,
    output: Annotated[
        list[str] | None, a.option("NAME", "An output, or any value in the graph. Repeatable.")
    ] = None,
    device: a.Device = "cpu",
    as_json: Json = False,
    label: Annotated[list[str] | None, a.option("COLUMN", "Labels, which are left out.")] = None,
    max_tokens: Annotated[int, a.option("N", _MAX_TOKENS, min=1)] = 64,
    **reading: Any,
) -> None:
    """Run a model on the samples in a file.

    A model that `train` wrote finds its columns by name, and adds the predicted class. For a
    model with several inputs, give an .npz or .json file with their names. A language model
    writes on from each text of a table.

    \b
    Example:
      workbench run iris.onnx --input new.csv --out predictions.csv
    """
    with reported(as_json):
        options = a.data_options(label=label, **reading)
        if out is not None:
            a.require_writable(out, "--out", [Path(path), input_path])
            if out.suffix.lower() not in FORMATS:
                raise ArgumentError(f"--out must end in one of {', '.join(FORMATS)}.")
            require_replaceable(out, FORMATS[out.suffix.lower()])
        model = load(path, device=device)
        require_support(graph_of(model), output or None)
        options = with_tokenizer(options, path, expected_schema(model))
        inputs = _read_inputs(input_path, model, options)
        names = model.class_names
        if inputs.texts is None:
            results = _run_all(model, inputs, output or None)
        else:
            results = results_for(model, inputs.texts, output or None, max_tokens)
        results = {**_remarks(model, inputs, results, names), **results}
        for what in inputs.left_out:
            note(f"Left out {what}.")
        if out is not None:
            write_results(results, names, out)
            note(f"Wrote '{out}'.")
        if as_json:
            left_out = {"left_out": list(inputs.left_out)} if inputs.left_out else {}
            print_json(results if out is None else {"out": str(out), **left_out})
        elif out is None:
            write_text(columns_of(results, names), sys.stdout, ",")


def _remarks(
    model: Model, inputs: Inputs, results: dict[str, Any], class_names: list[str] | None
) -> dict[str, Any]:
    """Each sample's file, its row if others are missing, and the name of its likeliest class."""
    remarks = {FILE: np.array(inputs.files)} if inputs.files else {}
    remarks |= {} if inputs.rows is None else {ROW: np.asarray(inputs.rows)}
    output = next(iter(model.outputs))
    scores = results.get(output)
    if not class_names or not isinstance(scores, np.ndarray) or scores.ndim not in (1, 2):
        return remarks
    if output != graph_of(model).classifier.scores:  # the model gives its own verdict
        return remarks
    if scores.shape[1:] in ((), (1,)) and len(class_names) == 2:
        reading = example_scores(graph_of(model))
        chosen = (scores.ravel() > _EVEN_CHANCES[reading.kind if reading else "logits"]).astype(int)
    elif scores.ndim == 2 and scores.shape[1] >= len(class_names):
        chosen = scores[:, : len(class_names)].argmax(axis=1)
    else:
        return remarks
    known = ~np.isnan(scores).any(axis=tuple(range(1, scores.ndim)))
    return {**remarks, PREDICTION: np.where(known, np.array(class_names)[chosen], "")}
