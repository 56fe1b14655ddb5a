"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import inspect
import re
import runpy
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import nbformat
import onnx
import pytest
from distributed import Client

from tests.test_package import PUBLIC
from tests.text_models import decoder, write_tokenizer
from workbench import WorkbenchError
from workbench.operators.registry import OPERATORS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [*ROOT.glob("*.md"), ROOT / "assets/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", text, re.S) for page, text in PAGES.items()}
del EXAMPLES["docs/api.md"]  # they run with all the other docstrings' examples

REFERENCE = runpy.run_path(ROOT / "docs" / "make_api_reference.py")
DOCUMENTED = dict(REFERENCE["documented"]())
DOCSTRING_EXAMPLES = {name: REFERENCE["example"](value) for name, value in DOCUMENTED.items()}
SHARED_NAMES = DOCSTRING_EXAMPLES.pop("workbench")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.download] if "hf://" in "".join(blocks) else [])
        for name, blocks in EXAMPLES.items()
        if blocks
    ],
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)
    try:
        exec("\n".join(EXAMPLES[page]), {})
    except WorkbenchError as error:
        if "it is not in the cache" in str(error):  # offline
            pytest.skip(str(error))
        raise


def test_the_list_of_operators_is_up_to_date():
    generator = runpy.run_path(ROOT / "docs" / "make_operator_list.py")
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"]()


def prose(path):
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, as_version=4).cells
        text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    else:
        text = path.read_text(encoding="utf-8")
    return re.sub(r"```.*?```", "", text, flags=re.S)


def links(path):
    """The file and the anchor of each link that stays in the project."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(path))):
        file, _, anchor = target.partition("#")
        yield (path.parent / file).resolve() if file else path, anchor


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in [*map(ROOT.joinpath, PAGES), *ROOT.glob("notebooks/*.ipynb")]
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_every_page_and_notebook_is_in_an_index():
    indexes = [ROOT / "docs/README.md", ROOT / "docs/dashboard.md"]
    listed = {*indexes, *(file for index in indexes for file, _ in links(index))}
    assert {*ROOT.glob("docs/**/*.md"), *ROOT.glob("notebooks/*.ipynb")} - listed == set()


def test_the_reference_is_up_to_date():
    assert PAGES["docs/api.md"] == REFERENCE["page"](), "Run python docs/make_api_reference.py"


def test_the_reference_covers_every_public_module():
    modules = REFERENCE["OWN_MODULES"] + REFERENCE["COMPATIBLE_MODULES"]
    assert set(modules) == {f"workbench{suffix}" for suffix in PUBLIC}


def test_every_public_name_has_a_docstring():
    def has_one(value):
        if inspect.isclass(value):  # not its parent's, nor the signature that a dataclass gets
            return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")
        return inspect.getdoc(value)

    lacking = [name for name, value in DOCUMENTED.items() if not has_one(value)]
    assert lacking == ["workbench.compat.onnx_backend.run_model"]  # ONNX's own method


@pytest.mark.parametrize("name", [name for name, code in DOCSTRING_EXAMPLES.items() if code])
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = DOCSTRING_EXAMPLES[name], {}
    exec(SHARED_NAMES, names)
    names["model"].save("model.onnx")
    onnx.save(decoder(), "decoder.onnx")
    write_tokenizer(tmp_path, framed=False)
    Path("table.csv").write_text("size,kind\n" + "1,cat\n2,dog\n" * 5)

    with ExitStack() as cleanup:
        cleanup.enter_context(mock.patch.dict(OPERATORS))
        if "client=client" in code:
            client = Client(
                processes=False,
                protocol="tcp",
                host="127.0.0.1",
                n_workers=1,
                threads_per_worker=1,
                dashboard_address=None,
            )
            names["client"] = cleanup.enter_context(client)
        exec(code, names)
        for widget in {"dashboard", "panel"} & names.keys():
            names[widget].close()
