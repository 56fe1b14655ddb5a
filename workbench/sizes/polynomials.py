"""Sums of products of unknowns, in one form each, so that equal sizes are the same object."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of its unknowns, in rising order. The constant term has none."""
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Sorted, and with no coefficient of zero."""


def collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals = Counter[Monomial]()
    for monomial, coefficient in terms:
        totals[monomial] += coefficient
    return tuple(sorted(term for term in totals.items() if term[1]))


def total(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected(a + b)


def difference(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected([*a, *((monomial, -c) for monomial, c in b)])


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)


def divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a remainder with whole coefficients: a = quotient * b + remainder."""

    def rank(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
        return len(term[0]), term[0][::-1]

    lead, factor = max(b, key=rank)
    quotient, remainder = [], []
    while a:
        monomial, coefficient = term = max(a, key=rank)
        if coefficient % factor or Counter(lead) - Counter(monomial):
            remainder.append(term)
            a = difference(a, (term,))
        else:
            rest = tuple(sorted((Counter(monomial) - Counter(lead)).elements()))
            quotient.append((rest, coefficient // factor))
            a = difference(a, product((quotient[-1],), b))
    return collected(quotient), collected(remainder)
