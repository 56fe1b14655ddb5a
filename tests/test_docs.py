"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import ast
import inspect
import re
import runpy
from importlib import import_module
from pathlib import Path

import nbformat
import pytest

from tests.test_package import PUBLIC
from workbench import AdamW, WorkbenchError

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [*ROOT.glob("*.md"), ROOT / "assets/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", text, re.S) for page, text in PAGES.items()}

# The package's own parts use these on each other.
INTERNAL = {
    "BrowserView": {"set_shown"},
    "Dataset": {"for_input", "image_format", "provenance", "text_format"},
    "EarlyStopping": {"catch_up", "check"},
    "Layer": {"arity", "build", "kind"},
    "Loss": {
        "check_labels",
        "decisions",
        "has_own_weights",
        "labels_dtype",
        "metric_names",
        "metrics",
        "value",
    },
    "Optimizer": {"apply", "coefficients", "slots"},
    "Table": {"footer"},
    "Tensor": {"is_folded", "is_packed", "late", "node", "origin", "recipe", "serial", "value"},
    "Uniform": {"at"},
}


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
        if "the Hub cannot be reached" in str(error):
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


def section(text, heading):
    """From that heading to the next of the same level; empty if there is none."""
    return text.partition(f"\n{heading}\n")[2].partition(f"\n{heading.split()[0]} ")[0]


def entry(text, name):
    """A name's subsection, or else its row of a table, or else the whole text."""
    rows = re.findall(rf"^\| `{name}[`(].*", text, re.M)
    return section(text, f"### `{name}`") or "".join(rows) or text


def members(cls):
    """What the class itself offers, apart from its arguments and what other libraries add."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("workbench."):
            nodes = ast.walk(ast.parse(inspect.getsource(base)))
            stored = (n for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store)
            names |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
            names |= {*vars(base), *inspect.get_annotations(base)}
    names -= {*inspect.signature(cls.__init__).parameters, *getattr(cls, "class_traits", dict)()}
    return {name for name in names if not name.startswith("_")}


def assert_listed(text, name, value):
    """Where the page spells out arguments, they are the real ones, with the real defaults."""
    mentions = re.findall(rf"`{re.escape(name)}(\([^`]*\))?`", text)
    assert mentions, f"docs/api.md lacks {name}"
    for arguments in filter(None, mentions):
        written = eval(f"lambda {arguments[1:-1]}: None", {"AdamW": AdamW})
        assert parameters(written) == parameters(value), name


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "self"]


@pytest.mark.parametrize("suffix", PUBLIC)
def test_the_reference_lists_every_public_name_and_member(suffix):
    module = import_module(f"workbench{suffix}")
    text = section(PAGES["docs/api.md"], f"## `{module.__name__}`")
    for name in module.__all__:
        value = getattr(module, name)
        assert_listed(text, name, value)
        if inspect.isclass(value):
            internal = (INTERNAL.get(base.__name__, ()) for base in value.__mro__)
            for member in members(value).difference(*internal):
                assert_listed(entry(text, name), f".{member}", getattr(value, member, None))
