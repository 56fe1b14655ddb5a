"""`workbench quantize`"""

import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm

from workbench.analysis.quantization.candidates import (
    LEARNING_RATE,
    SCHEMES,
    Candidate,
    Candidates,
    Trial,
)
from workbench.cli import arguments as a
from workbench.cli.reporting import Json, note, print_json, reported
from workbench.cli.texts import with_tokenizer
from workbench.cli.train import read_parts
from workbench.data.dataset import Dataset, is_labelled
from workbench.data.owners import expected_schema
from workbench.errors import ArgumentError, ModelError
from workbench.file_kinds import Kind
from workbench.files import require_replaceable
from workbench.model.model import load

Name = StrEnum("Name", {name: name for name in ["int8", "int4", *SCHEMES]})  # type: ignore[misc]

_DATA = "Samples to calibrate and train on, in any form that `train` takes."
_VALIDATION = "Data to score on, or the fraction of --data to hold out for that."
_EPOCHS = "Train the quantised model on --data for so long, to win accuracy back."


@a.reads_data
def quantize(
    path: a.ModelPath,
    data: Annotated[Path | None, a.option("FILE", _DATA, "--data", "-d")] = None,
    label: a.Label = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="The data has no labels, and only calibrates.")
    ] = False,
    validation: Annotated[str | None, a.option("FILE|FRACTION", _VALIDATION)] = None,
    kind: Annotated[Name | None, typer.Option(help="Make only this one.  [default: all]")] = None,
    keep_float: Annotated[
        list[str] | None, a.option("PATTERN", "Nodes to leave in float. Repeatable.")
    ] = None,
    epochs: Annotated[int, a.option("N", _EPOCHS, min=0)] = 0,
    lr: Annotated[float, a.option("RATE", "The first learning rate.")] = LEARNING_RATE,
    out: Annotated[Path | None, a.option("MODEL", "Where to save it.", "--out", "-o")] = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Compare smaller versions of a model, train one, and save it.

    \b
    Examples:
      workbench quantize model.onnx --data train.csv --validation 0.2
      workbench quantize model.onnx --data train.csv --validation 0.2 \\
          --kind int4-static --epochs 3 --out small.onnx
    """
    with reported(as_json):
        if kind is None and (out or epochs):
            raise ArgumentError("Choose one with --kind. Leave out --out and --epochs to see all.")
        if data is None and (validation or epochs):
            raise ArgumentError("--validation and --epochs need --data.")
        if out:
            a.require_writable(out, "--out", [Path(path), data, Path(validation or path)])
            require_replaceable(out, Kind.MODEL)
        model, samples, held_out = load(path), None, None
        if data is not None:
            options = a.data_options(label=[] if unlabelled else label, **reading)
            options = with_tokenizer(options, path, schema := expected_schema(model))
            samples, held_out = read_parts(data, validation, model, schema, options, False, 0)
        labelled = isinstance(samples, Mapping) or (
            isinstance(samples, Dataset) and is_labelled(samples)
        )
        if epochs and not labelled:
            raise ArgumentError("--epochs needs data with labels.")
        trial = Trial(model, samples, held_out, labelled=labelled, keep_float=keep_float or ())
        rows = [row for row in trial.candidates(_chosen(kind, data)) if row]
        if kind and rows[-1].problem:
            raise ModelError(f"{kind}: {rows[-1].problem}")
        if epochs:
            rows.append(_trained(trial, rows[-1], epochs, lr))
        if out and (chosen := rows[-1].model):
            chosen.save(out)
        if as_json:
            print_json({"out": out, "candidates": list(map(_as_data, rows))})
            return
        typer.echo(str(Candidates(rows)).rstrip())
        for row in (row for row in rows if row.layers):
            layers = ", ".join(f"{node} {added:.2%}" for node, added in row.layers[:3])
            typer.echo(f"Most error in {row.name} comes from: {layers}")
        source = "a made-up input" if data is None else f"a batch of {trial.batch_size}"
        note(f"Errors and times are for {source}, and times are those of this program.")
        if labelled and held_out is None:
            note("The scores are on the data that calibrates. Add --validation for fair ones.")
        if out:
            typer.echo(f"Saved {rows[-1].name} as '{out}'.")


def _chosen(kind: Name | None, data: Path | None) -> list[str]:
    """A plain int8 or int4 means what it does in `Model.quantize`."""
    return [
        name
        for name, scheme in SCHEMES.items()
        if kind in (None, name) or scheme == (kind, data is not None)
    ]


def _trained(trial: Trial, candidate: Candidate, epochs: int, rate: float) -> Candidate:
    with tqdm(total=100, unit="%", desc="Training", disable=not sys.stderr.isatty()) as bar:
        for news in trial.training(candidate, epochs, rate):
            if isinstance(news, float):
                bar.update(round(100 * news) - bar.n)
    assert isinstance(news, Candidate)
    return news


def _as_data(row: Candidate) -> dict[str, Any]:
    if row.problem:
        return {"name": row.name, "problem": row.problem}
    measures = {"bytes": row.size, "seconds": row.seconds, "output_error": row.error}
    score = row.score._asdict() if row.score else {}
    return {"name": row.name, **measures, **score, "layers": dict(row.layers)}
