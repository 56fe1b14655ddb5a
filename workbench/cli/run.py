"""`workbench run`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from workbench.cli import arguments as a
from workbench.cli.inputs import Inputs, read_inputs, run_all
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
from workbench.data.owners import graph_of
from workbench.engine.probing import example_scores
from workbench.engine.support import require_support
from workbench.errors import ArgumentError
from workbench.files import require_replaceable
from workbench.model.model import Model, load

_INPUT = "A table, an image or a folder of images, or a .npy, .npz, IDX or .json file."
_OUT = f"Where to write the results: {', '.join(FORMATS)}. Without it, they are printed as CSV."
_EVEN_CHANCES = {"logits": 0.0, "probabilities": 0.5, "log-probabilities": np.log(0.5)}


@a.reads_data
def run(
    path: a.ModelPath,
    input_path: Annotated[Path, a.option("FILE", _INPUT, "--input", "-i")],
    out: Annotated[Path | None, a.option("FILE", _OUT, "--out", "-o")] = None,
    output: Annotated[
        list[str] | None, a.option("NAME", "An output, or any value in the graph. Repeatable.")
    ] = None,
    as_json: Json = False,
    label: Annotated[list[str] | None, a.option("COLUMN", "Labels, which are left out.")] = None,
    **reading: Any,
) -> None:
    """Run a model on the samples in a file.

    A model that `train` wrote finds its columns by name, and adds the predicted class. For a
    model with several inputs, give an .npz or .json file with their names.

    \b
    Example:
      workbench run iris.onnx --input new.csv --out predictions.csv
    """
    with reported(as_json):
        options = a.data_options(label=label, **reading)
        if out is not None:
            a.require_writable(out, "--out", [path, input_path])
            if out.suffix.lower() not in FORMATS:
                raise ArgumentError(f"--out must end in one of {', '.join(FORMATS)}.")
            require_replaceable(out, FORMATS[out.suffix.lower()])
        model = load(path)
        require_support(graph_of(model), output or None)
        inputs = read_inputs(input_path, model, options)
        names = model.class_names
        results = run_all(model, inputs, output or None)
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
