"""Graph breaks for a program that cannot be split, as one that differentiates cannot.

When its trace needs a value, the program up to there runs first, only to find it. Then the whole
is traced again, with the value among its feeds. That computes the beginning twice, but natively.
"""

from collections.abc import Callable, Mapping
from typing import Any

from workbench.arrays import BOOL, Array
from workbench.compiler.program import Program
from workbench.engine.pytree import known
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.tensor import Tensor, ValueNeeded, answering, setting

QUESTION = "\0?"
"""The one result of such a beginning. No value's name."""

_MAX_QUESTIONS, _FEW_VALUES = 8, 16


def is_worth_asking(tensor: Tensor) -> bool:
    """A float would be another at every call, and so need another executable."""
    return (tensor.dtype == BOOL or tensor.dtype.kind == "i") and tensor.size <= _FEW_VALUES


def with_answer(feeds: Mapping[str, Any], answer: Array) -> dict[str, Any]:
    return {**feeds, f"{QUESTION}{len(feeds)}": known(answer)}


def asking(build: Callable[..., Program], feeds: dict[str, Any], *buffers: Any) -> Program:
    answers = [feeds.pop(name) for name in list(feeds) if str(name).startswith(QUESTION)]
    given: dict[Tensor, Tensor] = {}
    asked: list[Tensor] = []

    def answer(tensor: Tensor) -> Tensor | None:
        """Each trace asks in the same order. A loop's body is only being tried, and gets none."""
        if rolling.get() and tensor not in given:
            if len(given) < len(answers):
                given[tensor] = answers[len(given)]
            else:
                asked.append(tensor)
        return given.get(tensor)

    try:
        with setting(answering, answer):
            return build(feeds, *buffers)
    except ValueNeeded as need:
        if len(asked) != 1 or need.tensor is not asked[0] or len(answers) == _MAX_QUESTIONS:
            raise
        if not is_worth_asking(asked[0]):
            raise
        return Program({QUESTION: asked[0]})
