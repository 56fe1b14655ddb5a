"""A user's function as a loss. Its parameters say what it is given."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from workbench.arrays import FLOAT32, is_float
from workbench.errors import ArgumentError
from workbench.primitives.differentiation import watch
from workbench.primitives.reductions import mean
from workbench.primitives.tensor import ShapeError, Tensor, ancestry, constant, operands_of
from workbench.training.losses.loss import Loss, Mean, Named, aligned, without_ones
from workbench.training.settings import takes_two


@dataclass(frozen=True, kw_only=True)
class UsersLoss(Loss):
    function: Callable[..., Tensor] = field(repr=False)
    labels_dtype = None

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def positional(self) -> int:
        """How many of the output and the labels it takes."""
        if takes_two(self.function):
            return 2
        kinds = [parameter.kind for parameter in self._parameters]
        count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        return 2 if inspect.Parameter.VAR_POSITIONAL in kinds else min(count, 2)

    @cached_property
    def keywords(self) -> list[str]:
        """Its other parameters. One with a default is a setting, and is left alone."""
        if takes_two(self.function):
            return []
        return [
            x.name
            for place, x in enumerate(self._parameters)
            if x.default is x.empty
            and (x.kind is x.KEYWORD_ONLY or (x.kind is x.POSITIONAL_OR_KEYWORD and place >= 2))
        ]

    def value(self, output: Tensor, labels: Tensor | None, named: Named) -> Mean:
        if labels is not None and without_ones(labels.shape) == without_ones(output.shape):
            labels = aligned(labels, output)
        first = [_traced(x) for x in (output, labels)[: self.positional] if x is not None]
        named = {name: _traced(x) for name, x in named.items()}
        given = dict(zip(("the output", "the labels"), first, strict=False)) | named
        try:
            terms = self.function(*first, **named)
        except (ShapeError, TypeError, AttributeError) as error:
            raise ArgumentError(
                f"The loss function failed on {_listed(given)}: {error}. Write it with Tensor's "
                "operators and workbench.ops, where cast and reshape are too."
            ) from error
        if not isinstance(terms, Tensor) or not is_float(terms.dtype):
            raise ArgumentError(
                f"The loss function must return a float Tensor, not {terms!r}. Write it with "
                "Tensor's operators and workbench.ops."
            )
        samples = output.shape[0] if output.ndim else 1
        if _compares_pairs(terms, given.values(), samples):
            raise ArgumentError(
                f"The loss function joins shapes ({samples},) and ({samples}, 1), which compares "
                f"each sample with every other. It is given {_listed(given)}; reshape both or "
                "neither. If all pairs are meant, write x[:, None] and x[None, :]."
            )
        return Mean(mean(terms), constant(samples, FLOAT32))


def _traced(x: Tensor) -> Tensor:
    return watch(x) if x.is_constant else x


def _listed(given: Named) -> str:
    return " and ".join(f"{name} as {x.dtype} {x.shape}" for name, x in given.items())


def _compares_pairs(terms: Tensor, given: Iterable[Tensor], samples: int) -> bool:
    """As does a function that flattens only one of the output and the labels."""
    newest = max(x.serial for x in given)
    return samples > 1 and any(
        x.serial > newest
        and x.shape == (samples, samples)
        and {y.shape for y in operands_of(x)} >= {(samples,), (samples, 1)}
        for x in ancestry([terms], stop=lambda x: x.serial <= newest)
    )
