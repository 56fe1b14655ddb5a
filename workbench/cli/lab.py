"""`workbench lab`"""

import json
import os
from itertools import count
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from workbench.cli import arguments as a
from workbench.cli.reporting import note, reported
from workbench.data.loading import load as load_data
from workbench.data.owners import graph_of
from workbench.data.samples import bundled
from workbench.errors import ArgumentError, FileError
from workbench.file_kinds import Kind
from workbench.files import as_path, read_bytes, replacing
from workbench.graph.io.hub import is_on_hub
from workbench.model.model import load
from workbench.training.losses.choice import fitting_loss

_HOW_TO_RUN = "# Press Shift+Enter to open the dashboard."
_FOLDER = "Where the notebooks are copied to. Files that are there already stay as they are."
_JUPYTER = "An option for JupyterLab, such as --jupyter=--port=8890. Repeatable."


def lab(
    path: Annotated[str | None, typer.Argument(metavar="[MODEL]", help=a.MODEL)] = None,
    data: Annotated[Path | None, a.option("FILE", "To train MODEL on.", "--data", "-d")] = None,
    label: Annotated[str | None, a.option("COLUMN", "The column of labels.")] = None,
    folder: Annotated[Path, a.option("FOLDER", _FOLDER)] = Path("~/onnx-workbench"),
    browser: Annotated[bool, typer.Option(help="Open a browser, or only print the link.")] = True,
    jupyter: Annotated[list[str] | None, a.option("OPTION", _JUPYTER)] = None,
    device: a.Device = "cpu",
) -> None:
    """Start JupyterLab, with the notebooks or with a dashboard for MODEL."""
    with reported(reword=False):  # the options that it may advise are for the notebook
        if (data and not path) or (label and not data):
            raise ArgumentError("--label needs --data, and --data needs a MODEL.")
        if device != "cpu" and not path:
            raise ArgumentError("--device needs a MODEL.")
        code = _dashboard_code(path, data, label, device) if path else None
        folder = as_path(folder).absolute()
        notebooks = copy_examples(folder)
        first = _notebook_with(code, folder, Path(path).stem) if code and path else notebooks[0]
    note(f"Opening '{first}'. Ctrl-C stops JupyterLab.")
    arguments = [
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/{quote(first.relative_to(folder).as_posix())}",
        *([] if browser else ["--no-browser"]),
        # In a container one is often root, which Jupyter refuses unless told.
        *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    start_jupyter([*arguments, *(jupyter or ())])


def start_jupyter(arguments: list[str]) -> None:
    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(arguments)  # type: ignore[no-untyped-call]


def copy_examples(folder: Path) -> list[Path]:
    """Returns the notebooks, in order."""
    notebooks = sorted(bundled("notebooks").glob("*.ipynb"))
    assets = [file for file in bundled("assets").iterdir() if file.is_file()]
    for source in [*notebooks, *assets]:
        target = folder / source.parent.name / source.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(
                f"Cannot create '{target.parent}': {error.strerror}. Choose another --folder."
            ) from None
        if not os.path.lexists(target):
            with replacing(target, None) as file:
                file.write(read_bytes(source))
    return [folder / "notebooks" / notebook.name for notebook in notebooks]


def _dashboard_code(path: str, data: Path | None, label: str | None, device: a.Device) -> str:
    """The files are opened once here, so that a mistake shows before JupyterLab starts."""
    model = load(path, device=device)
    source = repr(path) if is_on_hub(path) else _literal(Path(path))
    source += ', device="gpu"' * (device == "gpu")
    lines = [_HOW_TO_RUN, "import workbench as wb", "", f"model = wb.load({source})"]
    if data is None:
        return "\n".join([*lines, "wb.Workbench(model)"])
    dataset = load_data(data, label, model=model)
    of_label = ""
    if label is not None:  # for an array it is a file, and the notebook runs in another folder
        is_file = dataset.label_name == Path(label).name and Path(label).is_file()
        of_label = f", {_literal(Path(label)) if is_file else repr(label)}"
    lines.append(f"data = wb.data.load({_literal(data)}{of_label}, model=model)")
    if (loss := fitting_loss(graph_of(model), dataset)) == "cross_entropy":
        return "\n".join([*lines, "wb.Workbench(model, data=data)"])
    lines.append(f"session = wb.TrainingSession(model, loss={loss!r})")
    return "\n".join([*lines, "wb.Workbench(session, data=data)"])


def _literal(path: Path) -> str:
    return repr(str(as_path(path).absolute()))


def _notebook_with(code: str, folder: Path, stem: str) -> Path:
    """A new notebook, or the one that an earlier call made for the same files."""
    names = (f"{stem.lstrip('.')}{f'-{n}' if n > 1 else ''}.ipynb" for n in count(1))
    target = next(p for p in map(folder.joinpath, names) if not p.exists() or _made_for(p, code))
    if not target.exists():
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        cell = {"cell_type": "code", "source": code, "execution_count": None}
        notebook = {
            "cells": [{**cell, "metadata": {}, "outputs": []}],
            "metadata": {"kernelspec": kernel, "workbench": {"code": code}},
            "nbformat": 4,
            "nbformat_minor": 4,
        }
        with replacing(target, Kind.JSON) as file:
            file.write(json.dumps(notebook, indent=1).encode())
    return target


def _made_for(notebook: Path, code: str) -> bool:
    try:
        return bool(json.loads(notebook.read_bytes())["metadata"]["workbench"]["code"] == code)
    except (OSError, ValueError, KeyError, TypeError):
        return False
