"""Puts a panel's script and its styles together. Their paths start at the widgets' folder."""

import re
from pathlib import Path

_WIDGETS = Path(__file__).parents[1]
_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.[\w./]+)";$', re.MULTILINE)


def script(path: str) -> str:
    """A module with its imports written out in place, since anywidget sends only one text."""
    included: set[Path] = set()

    def include(file: Path) -> str:
        if (file := file.resolve()) in included:
            return ""
        included.add(file)
        text = _IMPORT.sub(lambda found: include(file.parent / found[1]), file.read_text("utf-8"))
        assert "\nimport " not in f"\n{text}", (
            f'In {file.name}, write: import {{ a }} from "./b.js";'
        )
        return text

    return include(_WIDGETS / path)


def style(*paths: str) -> str:
    """Each panel brings a copy of the theme, so its own rules are nested to outweigh any copy."""
    theme, *own = ((_WIDGETS / path).read_text("utf-8") for path in ("shared/theme.css", *paths))
    return f"{theme}\nbody:not(#_) {{\n{''.join(own)}}}\n"
