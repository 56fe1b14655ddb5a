"""Compares what was computed with what a file holds, by nntrainer's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array, Shape


class Tolerance(NamedTuple):
    absolute: float
    relative: float = 0.0
    cosine: float | None = None
    """How far from 1 the cosine similarity may be, if it is compared."""
    ignores_zeros: bool = False


FLOAT32_RULE = Tolerance(1e-5, cosine=1e-6)
DROPOUT_RULE = Tolerance(1e-6, ignores_zeros=True)
# These files hold float32 results of weights and inputs that were rounded only afterwards.
FLOAT16_RULE = Tolerance(2e-2, 2e-2, cosine=1e-5)
UNCHANGED = Tolerance(0.0)


@dataclass(frozen=True)
class SectionCheck:
    """One section of a file. Without records, it has no `record` and no error."""

    passed: bool = True
    """Whether it meets the rule. The errors of a `skipped` section are measured all the same."""
    skipped: bool = False
    error: float = 0.0
    """The worst absolute error. If there is a NaN, it is NaN."""
    record: str | None = None
    index: Shape = ()
    actual: float = 0.0
    expected: float = 0.0
    cosine: float = 1.0
    """The lowest cosine similarity of any record, where the rule compares it."""
    cosine_record: str | None = None

    def __str__(self) -> str:
        if self.record is None:
            return "none"
        verdict = "skipped" if self.skipped else "passed" if self.passed else "FAILED"
        text = f"{verdict}, worst error {self.error:.2g}"
        if self.error:
            text += (
                f" in {self.record!r} at {self.index}: got {self.actual:.8g}, the file has "
                f"{self.expected:.8g}"
            )
        if not self.passed and self.cosine_record:
            text += f"; cosine similarity {self.cosine:.8g} in {self.cosine_record!r}"
        return text


@dataclass(frozen=True)
class Report:
    """What `check_golden` found. It is true if the check passed."""

    outputs: SectionCheck
    weight_gradients: SectionCheck
    final_weights: SectionCheck
    input_derivatives: SectionCheck
    inputs: SectionCheck = field(default_factory=SectionCheck)
    """The layer must leave them as they were."""

    def _sections(self) -> dict[str, SectionCheck]:
        return {f.name.replace("_", " "): getattr(self, f.name) for f in fields(self)}

    @property
    def passed(self) -> bool:
        return all(section.passed or section.skipped for section in self._sections().values())

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = (f"  {name}: {section}" for name, section in self._sections().items())
        return "\n".join(["Passed" if self.passed else "FAILED", *lines])


def compare(
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    rule: Tolerance,
    *,
    skipped: bool = False,
) -> SectionCheck:
    if not expected:
        return SectionCheck(skipped=skipped)
    with np.errstate(all="ignore"):  # a damaged file may hold any bits
        pairs = {n: (actual[n].astype(float), x.astype(float)) for n, x in expected.items()}
        worst = {name: _worst(*pair, rule) for name, pair in pairs.items()}
        cosines = {name: _cosine(*pair) for name, pair in pairs.items() if rule.cosine}
    record = max(worst, key=lambda name: worst[name].excess)
    excess, error, index = worst[record]
    least = min(cosines, key=lambda name: np.nan_to_num(cosines[name], nan=-2), default=None)
    cosine = 1.0 if least is None else cosines[least]
    return SectionCheck(
        passed=excess <= 0 and 1 - cosine <= (rule.cosine or 0),
        skipped=skipped,
        error=error,
        record=record,
        index=index,
        actual=float(actual[record][index]),
        expected=float(expected[record][index]),
        cosine=cosine,
        cosine_record=least,
    )


class _Worst(NamedTuple):
    excess: float
    """By how much the error exceeds what is allowed there. Infinite for NaN."""
    error: float
    place: Shape


def _worst(actual: Array, expected: Array, rule: Tolerance) -> _Worst:
    errors = np.abs(actual - expected)
    if rule.ignores_zeros:
        errors[((actual == 0) | (expected == 0)) & np.isfinite(errors)] = 0
    excess = errors - rule.absolute - rule.relative * np.abs(expected)
    excess[np.isnan(excess)] = np.inf
    place = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
    return _Worst(float(excess[place]), float(errors[place]), place)


def _cosine(a: Array, b: Array) -> float:
    if not a.any() or not b.any():
        return 1.0
    return float(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b)))
