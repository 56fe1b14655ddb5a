"""Puts the notebook's own names into a line of Python that was written with `bench` and `wb`."""

import sys
import tokenize
from collections.abc import Mapping
from io import StringIO
from typing import NamedTuple


class Names(NamedTuple):
    """What a notebook calls a dashboard and this package."""

    variable: str | None
    package: str
    imported: bool
    number: int
    """The dashboard's, for `Workbench.opened`."""

    @classmethod
    def of(cls, dashboard: object, number: int, variables: Mapping[str, object]) -> "Names":
        def name_of(value: object, usual: str) -> str | None:
            # IPython's own names for results, such as `_`, pass to the next result.
            own = [n for n, x in variables.items() if x is value and not n.startswith("_")]
            return usual if usual in own else next(iter(own), None)

        package = name_of(sys.modules["workbench"], "wb")
        free = "onnx_workbench" if "wb" in variables else "wb"
        return cls(name_of(dashboard, "bench"), package or free, package is not None, number)

    def put_into(self, code: str) -> str:
        rows = StringIO(code).readlines()
        tokens = list(tokenize.generate_tokens(iter(rows).__next__))
        used = [
            token
            for before, token in zip([None, *tokens], tokens, strict=False)
            if token.string in ("bench", "wb") and not (before and before.string == ".")
        ]
        assigns = any(row.startswith("bench = ") for row in rows)
        looked_up = f"{self.package}.Workbench.opened({self.number})"
        names = {"wb": self.package, "bench": self.variable or ("bench" if assigns else looked_up)}
        for token in reversed(used):
            (line, start), (_, end) = token.start, token.end
            rows[line - 1] = rows[line - 1][:start] + names[token.string] + rows[line - 1][end:]
        if not self.imported and any(
            token.string == "wb" or names["bench"] == looked_up for token in used
        ):
            rows.insert(0, f"import workbench as {self.package}\n")
        return "".join(rows)
