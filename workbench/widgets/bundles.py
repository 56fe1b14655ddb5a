"""Puts a panel's script and its styles together from the files in static/."""

import re
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";$', re.MULTILINE)


def script(name: str) -> str:
    """A module with its imports written out in place, since anywidget sends only one text."""
    included: set[str] = set()

    def include(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _IMPORT.sub(lambda found: include(found[1]), (_STATIC / name).read_text("utf-8"))

    return include(name)


def style(*names: str) -> str:
    """Each panel brings a copy of the theme, so its own rules are nested to outweigh any copy."""
    theme, *own = ((_STATIC / name).read_text("utf-8") for name in ("theme.css", *names))
    return f"{theme}\nbody:not(#_) {{\n{''.join(own)}}}\n"
