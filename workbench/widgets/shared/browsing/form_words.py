"""The library's errors name its arguments as the way out. In the form, those are controls."""

import re
from ast import literal_eval
from contextlib import suppress

TYPED = {
    "header": "Row of names",
    "delimiter": "Between cells",
    "decimal": "Decimal mark",
    "sheet": "Sheet",
    "na_values": "Counts as empty",
    "fill": "Fill gaps with",
    "features": "Features, in the model's order",
    "class_list": "Classes, in order",
    "size": "Side of images",
}
"""Text fields that appear once an error asks for them."""

_TITLES = {**TYPED, "label": "Label", "loss": "Loss", "categorical": "Categories"}
_TITLES |= {"dayfirst": "Order of dates", "encoding": "Encoding", "text": "Text"}
_SENTENCES = {
    r"name its encoding, as in .*": "choose its encoding below, under “Encoding”.",
    r"Pass dayfirst=True or .*": "Choose the order of dates below, under “Order of dates”.",
    r"Pass ignore=.*categorical=.*": (
        "Untick it under Features, tick it under Categories, or choose it as the label."
    ),
    r"To merge them, pass classes=.*": (
        "Tick “Merge labels that differ in spelling”, or “Labels name classes” to keep them apart."
    ),
    r"(Correct the labels, or give|If there are \d+ classes, use|For other classes, use) [^.]*"
    r"model\.replace_head[^.]*\.": "Tick “New last layer”.",
    r"Give it a last layer with model\.replace_head.*": "Tick “New last layer”.",
    r"Start from the bare encoder, or cut .*": "Choose the bare encoder as the model.",
    r"Say with text=\.\.\. which column has the texts": "Choose their column under “Text”",
    r"For texts, give their column .*": (
        "Texts need their column under “Text”, and the model's name on the Hub or the path of its "
        "tokenizer.json under “Tokenizer”."
    ),
    r"Load them with model=, and without tokenizer=": "Leave “Tokenizer” empty",
    r"Pass model= to .*": "Check that the data is meant for this model.",
    r"load the table with model= and ": "",
    r"Subtract 1, or load them with classes=True": "Tick “Labels name classes”",
    r"load (them|two other numbers) with classes=True": "tick “Labels name classes”",
    r", or set ignore_index": "",
    r"Train it without adapters, and .*": "Choose something else under “What trains”.",
    r"(with )?ignore=(\[\.\.\.\]|'[^']*')": "by unticking it under Features",
    r"(?<=[Pp]ass )by unticking it|(?<=Try )by unticking it": "over it by unticking it",
    r"missing='drop'": "“Drop rows with gaps”",
    r"classes=True": "“Labels name classes”",
    r"label=\[\]": "None under “Label”",
    r"\bdata_dir\b": "“Folder of its weights”",
    r"Pass strict=False to load what fits": "Tick “Take what fits” to load the rest",
}
_TEXT = r"""'[^']*'|"[^"]*\""""
_ARGUMENT = re.compile(
    rf"(with )?\b({'|'.join([*_TITLES, 'missing', 'classes'])})=({_TEXT}|\[[^\]]*\]|\w*)"
)
_FIELDS = {"missing": "fill", "classes": "class_list"}


def in_the_forms_words(problem: str) -> str:
    for asked, way_out in _SENTENCES.items():
        problem = re.sub(asked, way_out, problem)
    problem = _ARGUMENT.sub(_as_control, problem)
    return re.sub(r"\b([Pp])ass(?= (“|\S+ under “))", _choose, problem)


def _choose(found: re.Match[str]) -> str:
    return "Choose" if found[1] == "P" else "choose"


def _as_control(found: re.Match[str]) -> str:
    _, name, value = found.groups()
    title = _TITLES[_FIELDS.get(name, name)]
    return f"{'' if value in ('', '[...]') else f'{value} '}under “{title}”"


def fields_named_in(problem: str) -> list[str]:
    """For a problem that is in the form's words."""
    return [name for name, title in _TITLES.items() if f"“{title}”" in problem]


def merged_classes(problem: str) -> list[str]:
    """The spellings to keep, if the library's error offers to merge labels."""
    if found := re.search(r"To merge them, pass classes=(\[.*\]);", problem):
        with suppress(ValueError, SyntaxError):
            return list(literal_eval(found[1]))
    return []
