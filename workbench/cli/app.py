"""The commands, gathered."""

from importlib.metadata import version
from typing import Annotated

import typer

from workbench.cli.compile import compile_kernels
from workbench.cli.info import info
from workbench.cli.lab import lab
from workbench.cli.quantize import quantize
from workbench.cli.run import run
from workbench.cli.train import train

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (lab, info, run, train, quantize):
    app.command()(command)
app.command("compile")(compile_kernels)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("onnx-workbench"))
        raise typer.Exit


@app.callback()
def _workbench(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Look inside an ONNX model, run it, and train it on your own files.

    Exit codes: 0 done, 1 a file, the model or the data was refused, 2 wrong usage, 3 training
    diverged, 130 interrupted.
    """
