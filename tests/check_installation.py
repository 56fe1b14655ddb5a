"""Installs the package outside the checkout, and uses it as a newcomer would: `make test-package`.

Nothing is downloaded. A fresh environment gets links to those locked packages that the project
declares, and to no others, so a missing dependency shows.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import nbformat
import pytest
from hatchling.builders.sdist import SdistBuilder
from packaging.requirements import Requirement

from tests.jupyter_server import running

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir"]
EDITED, EDIT = "02_inspect_and_debug.ipynb", nbformat.writes(nbformat.v4.new_notebook())


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tracked(*patterns):
    return set(run("git", "ls-files", "-z", *patterns, cwd=ROOT).split("\0")[:-1])


def link_packages(requirements, folder):
    """Links these packages of the running environment into `folder`, with all that they need."""
    folder.mkdir(exist_ok=True)
    waiting, seen = [(text, "") for text in requirements], set()
    while waiting:
        text, extra = entry = waiting.pop()
        wanted = Requirement(text)
        if entry in seen or (wanted.marker and not wanted.marker.evaluate({"extra": extra})):
            continue
        seen.add(entry)
        package = distribution(wanted.name)
        waiting += [(need, e) for need in package.requires or () for e in wanted.extras or [""]]
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(package.locate_file(name))


class Installation:
    """An environment, and a user's empty home folder beside it."""

    def __init__(self, source, folder):
        prefix, self.home = folder / "environment", folder / "home"
        self.bin = prefix / "bin"
        self.notebooks = self.home / "my work" / "notebooks"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
        self.home.mkdir()
        self.variables = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            **{f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")},
            "IPYTHONDIR": str(folder / "ipython"),
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
        }
        venv.create(prefix, symlinks=True)
        link_packages(PROJECT["project"]["dependencies"], self.site)
        for name in ("etc", "share"):  # JupyterLab's pages, extensions and kernel
            (prefix / name).symlink_to(Path(sys.prefix, name))
        link_packages(PROJECT["build-system"]["requires"], folder / "build")
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        building = self.variables | {"PYTHONPATH": str(folder / "build")}
        run(*pip, "install", *OFFLINE, source, env=building, cwd=self.home)

    def python(self, *arguments):
        return run(self.bin / "python", *arguments, env=self.variables, cwd=self.home)

    @contextmanager
    def lab(self):
        """Runs `workbench lab`, and gives a function that fetches one of its pages."""
        options = ["--no-browser", "--jupyter=--ip=127.0.0.1", "--jupyter=--port=0"]
        command = [self.bin / "workbench", "lab", "--folder", self.notebooks.parent, *options]
        with running(command, self.home, self.variables) as server:
            address = "{url}%s?token={token}".format_map(server)
            yield lambda page: build_opener(ProxyHandler({})).open(address % page).read().decode()


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    (path,) = SdistBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")))
    return Path(path)


@pytest.fixture(scope="module")
def wheel(sdist):
    """Built from the sdist, so it also shows that the sdist is complete."""
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--no-deps", sdist, cwd=sdist.parent)
    return next(sdist.parent.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, wheel, tmp_path_factory):
    """From git, it is the last commit that is installed."""
    source = wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    return Installation(source, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def served(installed):
    """The names of the notebooks and JupyterLab's page, for a user who has edited one notebook."""
    assert tracked(f"notebooks/{EDITED}")
    installed.notebooks.mkdir(parents=True)
    (installed.notebooks / EDITED).write_text(EDIT)
    with installed.lab() as fetch:
        files = json.loads(fetch("api/contents/notebooks"))["content"]
        return {file["name"] for file in files}, fetch("lab")


def test_the_sdist_has_every_tracked_file(sdist):
    with tarfile.open(sdist) as archive:
        assert tracked() <= {name.partition("/")[2] for name in archive.getnames()}


def test_the_code_scripts_notebooks_and_assets_are_installed(installed):
    examples = tracked("notebooks/*.ipynb", "assets")
    wanted = tracked("workbench") | {f"workbench/bundled/{name}" for name in examples}
    assert {".py", ".js", ".css", ".ipynb", ".onnx"} <= {Path(name).suffix for name in wanted}
    assert not [name for name in wanted if not (installed.site / name).is_file()]
    found = installed.python("-c", "import workbench; print(workbench.__file__)")
    assert Path(found.strip()).is_relative_to(installed.site)


def test_lab_serves_copies_of_the_notebooks_and_keeps_edits(installed, served):
    notebooks, page = served
    assert notebooks >= {Path(name).name for name in tracked("notebooks/*.ipynb")}
    assert "anywidget" in page
    assert (installed.notebooks / EDITED).read_text() == EDIT


@pytest.mark.usefixtures("served")
def test_the_copied_quick_start_runs_and_shows_the_dashboard(installed):
    quick_start = installed.notebooks / "01_quick_start.ipynb"
    executed = installed.python(
        "-m", "nbconvert", "--to=notebook", "--execute", "--stdout", quick_start
    )
    cells = nbformat.reads(executed, as_version=4).cells
    shown = {kind for cell in cells for o in cell.get("outputs", ()) for kind in o.get("data", ())}
    assert {"application/vnd.jupyter.widget-view+json", "image/png"} <= shown
