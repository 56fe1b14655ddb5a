"""The results of a diagnosis, as the bounded lists that static/diagnosis.js draws."""

from collections.abc import Sequence
from typing import Any

from workbench.analysis.comparison import Comparison
from workbench.analysis.node_profile import NodeProfile
from workbench.analysis.non_finite import NonFinite
from workbench.training.diagnosis import Refusal
from workbench.widgets.panel import Content

_MAX_ROWS = 200


def of_refusal(refusal: Refusal) -> Content:
    fault = refusal.fault
    told = {"cause": fault.cause, "advice": fault.advice, "node": fault.node} if fault else {}
    return {"step": refusal.step, "finding": refusal.finding, **told}


def of_numbers(found: NonFinite, scope: str) -> Content:
    at = next((i for i, row in enumerate(found) if row.node == found.node), None)
    return {
        "scope": scope,
        "harmful": bool(found),
        "verdict": found._footer(),
        "nodes": _listed(found.rows, at),
    }


def of_comparison(found: Comparison, scope: str) -> Content:
    first, activations = found.first_divergence, found.activations.rows
    return {
        "scope": scope,
        "verdict": found.verdict,
        "activations": _listed(activations, activations.index(first) if first else None),
        "weights": _listed(sorted(found.weights, key=lambda row: -row.relative)),
        "graph": _listed(found.graph.rows),
    }


def of_profile(found: NodeProfile, scope: str) -> Content:
    return {"scope": scope, "seconds": found.seconds, "nodes": _listed(found.rows)}


def _listed(rows: Sequence[Any], marked: int | None = None) -> Content:
    """Of a long list, the part around the marked row."""
    start = max(min((marked or 0) - _MAX_ROWS // 2, len(rows) - _MAX_ROWS), 0)
    return {
        "rows": [row._asdict() for row in rows[start : start + _MAX_ROWS]],
        "start": start,
        "count": len(rows),
        "marked": None if marked is None else marked - start,
    }
