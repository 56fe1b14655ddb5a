import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support import floats, small_classifier
from workbench.cli.app import app


@pytest.fixture
def table():
    x = 100 + 20 * floats(90, 6)
    kinds = [["ash", "birch", "=1+1"][index] for index in x[:, :3].argmax(1)]
    return pd.DataFrame(x, columns=list("abcdef")).assign(kind=kinds)


@pytest.fixture
def workbench(tmp_path, monkeypatch, table):
    """Runs a command line in a folder that has model.onnx and trees.csv."""
    monkeypatch.chdir(tmp_path)
    small_classifier().save("model.onnx")
    table.to_csv("trees.csv", index=False)

    def run(line, *more, code=0):
        result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
