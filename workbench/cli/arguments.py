"""The arguments that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from workbench.data.options import Options
from workbench.errors import ArgumentError, FileError

Command = TypeVar("Command", bound=Callable[..., None])


def option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **settings)


MODEL = "An .onnx file, or hf://owner/repo/path on the Hugging Face Hub."
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL)]

Device = Annotated[Literal["cpu", "gpu"], typer.Option(help="Where the model computes.")]

Label = Annotated[
    list[str] | None,
    option(
        "COLUMN",
        "The column of labels; by default the one named label, target or class, or else the last. "
        "For .npz an array, and for .npy or IDX a file. Repeat it for several targets.",
    ),
]

_READING: dict[str, tuple[Any, Any]] = {
    "features": (list[str], option("COLUMN", "A column or array to use. Repeatable.")),
    "ignore": (list[str], option("COLUMN", "A column to leave out. Repeatable.")),
    "categorical": (
        list[str],
        option("COLUMN", "A column that becomes one feature per value. Repeatable."),
    ),
    "missing": (
        str,
        option("drop|NUMBER", "Leave out the rows that have empty cells, or fill those in."),
    ),
    "na_values": (list[str], option("TEXT", "A text that counts as empty. Repeatable.")),
    "header": (int, option("ROW", "The row of names, from 1; 0 for none.", min=0)),
    "decimal": (str, option(".|,", "The decimal mark, where a table leaves it open.")),
    "dayfirst": (
        bool,
        typer.Option(
            "--dayfirst/--no-dayfirst", help="Whether 03/04/2024 is in April, or in March."
        ),
    ),
    "delimiter": (str, option("CHAR", "What lies between cells; \\t for a tab.")),
    "encoding": (str, option("NAME", "Of text that is no Unicode, such as cp1252.")),
    "sheet": (str, option("NAME", "The sheet of an .xlsx file.")),
    "size": (int, option("PIXELS", "The side of images, if the model takes any.", min=1)),
    "crop": (
        float,
        option("SHARE", "Keep this share of a photo's shorter side, around its centre."),
    ),
    "preset": (
        str,
        option("imagenet", "Crop and standardize photos as a pretrained network expects."),
    ),
    "text": (list[str], option("COLUMN", "The column of texts. Give two for pairs of texts.")),
    "answer": (str, option("COLUMN", "For a language model, the answers to the texts.")),
    "tokenizer": (
        str,
        option("NAME|FILE", "On the Hub, or a tokenizer.json.  [default: the model's own]"),
    ),
    "max_length": (int, option("TOKENS", "Cut longer texts to so many tokens.", min=2)),
}


def reads_data(command: Command) -> Command:
    """Gives a command the options for reading a file, which arrive as its last `**reading`.

    Typer has no groups of options: it takes them all from the signature.
    """
    *own, reading = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(
            name, reading.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, described]
        )
        for name, (kind, described) in _READING.items()
    ]
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


def data_options(
    *, label: list[str] | None, missing: str | None, delimiter: str | None, **others: Any
) -> Options:
    try:
        fill = missing if missing in (None, "drop") else float(str(missing))
    except ValueError:
        raise ArgumentError(f"--missing takes drop or a number, not {missing!r}.") from None
    return Options.of(
        label=label[0] if label and len(label) == 1 else label,
        missing=fill,
        delimiter="\t" if delimiter == "\\t" else delimiter,
        **others,
    )


def require_writable(target: Path, option: str, sources: Iterable[Path | None]) -> None:
    """Before the work is done, and so that none of the command's own files is lost."""
    try:
        if target.is_dir():
            raise ArgumentError(f"{option} names the folder '{target}'. Name a file in it.")
        if not target.parent.is_dir():
            raise FileError(f"Cannot write '{target}': there is no folder '{target.parent}'.")
        if any(source and source.resolve() == target.resolve() for source in sources):
            raise ArgumentError(f"{option} would overwrite '{target}'. Choose another name.")
    except OSError as error:
        raise FileError(f"Cannot write '{target}': {error.strerror}.") from None
