"""How a trace learns a few integers or truth values, such as a count or a condition.

The program up to there runs first, only to find them. Then the whole is traced again, with the
answer among its feeds. That computes the beginning twice, which is why a graph that need not be
differentiated breaks before the node that asks; see `graph_breaks`.
"""

from collections.abc import Callable
from typing import Any

from workbench.arrays import BOOL, Array
from workbench.compiler.program import Program
from workbench.engine.pytree import Values, known, leaves
from workbench.primitives.tensor import Tensor, ValueNeeded, ancestry, answering, setting

_ANSWERS = "\0answers"  # no value's name
_MAX_QUESTIONS, _FEW_VALUES = 8, 16


class Question(Program):
    """The beginning of a program. Its one result is what the rest needs to know."""


class Asked(ValueNeeded):
    """The value is one that `asking` will find, if this reaches it."""


def with_answer(feeds: Values, answer: Array) -> dict[str, Any]:
    return {**feeds, _ANSWERS: [*feeds.get(_ANSWERS, []), known(answer)]}


def asking(build: Callable[..., Program], feeds: dict[str, Any], *buffers: Values) -> Program:
    answers = feeds.pop(_ANSWERS, [])
    sources = {*leaves([x for values in (feeds, *buffers) for x in values.values()], Tensor)}
    given: dict[Tensor, Tensor] = {}
    refusals = 0

    def can_be_found(tensor: Tensor) -> bool:
        """A float would be another at every call, and a loop's state is another in every round."""
        is_few = (tensor.dtype == BOOL or tensor.dtype.kind == "i") and tensor.size <= _FEW_VALUES
        return is_few and all(x.origin or x.is_folded or x in sources for x in ancestry([tensor]))

    def answer(tensor: Tensor) -> Tensor | None:
        """Each trace asks in the same order, which a question that was dropped would upset."""
        nonlocal refusals
        if tensor not in given and can_be_found(tensor):
            if len(given) < len(answers):
                given[tensor] = answers[len(given)]
            elif (refusals := refusals + 1) == 1 and len(answers) < _MAX_QUESTIONS:
                raise Asked(tensor)
        return given.get(tensor)

    try:
        with setting(answering, answer):
            return build(feeds, *buffers)
    except Asked as question:
        return Question({"answer": question.tensor})
