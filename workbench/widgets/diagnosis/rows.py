"""The results of a diagnosis, as the pages of rows that diagnosis.js draws."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from workbench.analysis.diagnosis.comparison import Comparison
from workbench.analysis.diagnosis.node_profile import NodeProfile
from workbench.analysis.diagnosis.non_finite import NonFinite
from workbench.display.tables import PAGE_ROWS
from workbench.training.step.diagnosis import Refusal
from workbench.widgets.shared.panel import Content


class Listing(NamedTuple):
    rows: Sequence[Any]
    marked: int | None = None


def of_refusal(refusal: Refusal) -> Content:
    fault = refusal.fault
    told = {"cause": fault.cause, "advice": fault.advice, "node": fault.node} if fault else {}
    return {"step": refusal.step, "finding": refusal.finding, **told}


def of_numbers(found: NonFinite, scope: str) -> Content:
    at = next((i for i, row in enumerate(found) if row.node == found.node), None)
    return {
        "scope": scope,
        "harmful": bool(found),
        "verdict": found.footer(),
        "nodes": Listing(found.rows, at),
    }


def of_comparison(found: Comparison, scope: str) -> Content:
    first, activations = found.first_divergence, found.activations.rows
    return {
        "scope": scope,
        "verdict": found.verdict,
        "activations": Listing(activations, activations.index(first) if first else None),
        "weights": Listing(sorted(found.weights, key=lambda row: -row.relative)),
        "graph": Listing(found.graph.rows),
    }


def of_profile(found: NodeProfile, scope: str) -> Content:
    return {"scope": scope, "seconds": found.seconds, "nodes": Listing(found.rows)}


def paged(result: Content, pages: Mapping[str, int]) -> Content:
    """Each listing at its page among these, or else at that of its marked row."""
    return {
        part: _page(each, part, pages.get(part)) if isinstance(each, Listing) else each
        for part, each in result.items()
    }


def _page(listing: Listing, part: str, wanted: int | None) -> Content:
    rows, marked = listing
    last = max(len(rows) - 1, 0) // PAGE_ROWS
    page = (marked or 0) // PAGE_ROWS if wanted is None else min(max(wanted, 0), last)
    shown = range(len(rows))[page * PAGE_ROWS :][:PAGE_ROWS]
    return {
        "part": part,
        "rows": [rows[index]._asdict() for index in shown],
        "top": rows[0]._asdict() if rows else None,
        "start": shown.start,
        "count": len(rows),
        "page": page,
        "last_page": last,
        "marked": marked - shown.start if marked is not None and marked in shown else None,
    }
