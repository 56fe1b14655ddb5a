"""What the form fills in for a model that takes tokens. The user sees it, and may change it."""

from typing import Any

import numpy as np

from workbench.data.options import Options
from workbench.data.sources import open_source
from workbench.graph.graph import Graph
from workbench.graph.tokens import TokenInputs, logits_of

TEXT_OPTIONS = "text", "answer", "tokenizer", "max_length"
_ROWS_SEEN, _FEWEST_WORDS = 200, 2


def suggested_columns(path: str, encoding: str | None, graph: Graph) -> dict[str, Any]:
    """The column with the most words is the text. Of two columns, the other is its label, or for
    a decoder its answer.
    """
    from workbench.data.tables.reading import read_table  # pandas takes long to import

    table = read_table(open_source(path), Options(encoding=encoding))
    cells = [column.objects()[:_ROWS_SEEN] for column in table.columns]
    words = [np.mean([*map(_words_in, own)] or [0]) for own in cells]
    if max(words, default=0) < _FEWEST_WORDS:
        return {}
    text = table.names[int(np.argmax(words))]
    if len(table.names) != 2:
        return {"text": [text]}
    if TokenInputs.of(graph, [logits_of(graph)]).named("cache"):
        first, second = table.names
        return {"text": [first], "answer": second} if min(words) else {"text": [text]}
    return {"text": [text], "label": next(name for name in table.names if name != text)}


def _words_in(cell: object) -> int:
    if isinstance(cell, list | tuple | np.ndarray):
        return sum(map(_words_in, cell))
    return sum(any(map(str.isalpha, word)) for word in cell.split()) if isinstance(cell, str) else 0


def consistent(options: dict[str, Any], changed: str) -> dict[str, Any]:
    """Without the options that the one which was `changed` rules out."""
    if not options.get("text"):
        unwanted = [*TEXT_OPTIONS] if changed == "text" else []
    elif changed == "answer" and options.get("answer"):
        options, unwanted = options | {"text": options["text"][:1]}, ["label"]
    else:
        unwanted = ["features", "ignore", "categorical"]
        unwanted += ["answer"] * bool(len(options["text"]) > 1 or options.get("label"))
    return {name: value for name, value in options.items() if name not in unwanted}
