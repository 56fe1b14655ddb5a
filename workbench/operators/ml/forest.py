"""Decision trees as flat tables, through which all trees and samples move a level at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from workbench.arrays import INT64, Array


class BranchTest(IntEnum):
    """A node's test. The branches have TreeEnsemble's numbers."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6
    LEAF = 7


# How a feature compares with a threshold, and for each mode the outcomes that pass its test.
_BELOW, _EQUAL, _ABOVE, _MISSING = _OUTCOMES = range(4)
_PASSING = {
    BranchTest.BRANCH_LEQ: (_BELOW, _EQUAL),
    BranchTest.BRANCH_LT: (_BELOW,),
    BranchTest.BRANCH_GTE: (_EQUAL, _ABOVE),
    BranchTest.BRANCH_GT: (_ABOVE,),
    BranchTest.BRANCH_EQ: (_EQUAL,),
    BranchTest.BRANCH_NEQ: (_BELOW, _ABOVE),
    BranchTest.BRANCH_MEMBER: (_EQUAL,),
    BranchTest.LEAF: (),
}
_PASSES = np.array([[outcome in _PASSING[mode] for outcome in _OUTCOMES] for mode in BranchTest])

_WALKS_AT_ONCE = 1 << 15  # so that the working arrays stay in the cache


@dataclass(frozen=True)
class Nodes:
    """Columns with a row for each node of every tree, leaves included. A child is a row number."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array


@dataclass(frozen=True)
class Votes:
    """Columns with a row for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


def check_range(what: str, indices: Array, count: int) -> None:
    outside = indices[(indices < 0) | (indices >= count)]
    if outside.size:
        raise ValueError(f"it refers to {what} {outside[0]}, but there are only {count}")


class Forest:
    """`member_sets` has the set of each BRANCH_MEMBER node, in their order."""

    def __init__(
        self,
        nodes: Nodes,
        roots: Array,
        votes: Votes,
        targets: int,
        member_sets: Iterable[Array] = (),
    ) -> None:
        count = len(nodes.modes)
        self.targets = targets
        self._roots, self._thresholds = roots, nodes.thresholds
        self._is_branch = nodes.modes != BranchTest.LEAF
        self._features = nodes.features
        features = nodes.features[self._is_branch]
        self.width = int(features.max(initial=-1)) + 1
        """How many features a sample needs."""
        check_range("feature", features, self.width)
        check_range("target", votes.targets, targets)
        _refuse_cycles(np.stack([nodes.if_true, nodes.if_false], 1), self._is_branch)

        self._tests_set = nodes.modes == BranchTest.BRANCH_MEMBER
        passes = _PASSES[nodes.modes]
        unordered = np.isnan(nodes.thresholds) & ~self._tests_set
        passes[unordered] = (nodes.modes == BranchTest.BRANCH_NEQ)[unordered, None]
        passes[:, _MISSING] = nodes.missing_is_true
        self._children = np.where(passes, nodes.if_true[:, None], nodes.if_false[:, None]).ravel()

        # As complex numbers, pairs of a node and a member sort and compare in one step.
        sets = zip(np.flatnonzero(self._tests_set), member_sets, strict=True)
        self._members = np.sort(np.concatenate([[np.inf], *(_pairs(*item) for item in sets)]))

        order = np.argsort(votes.leaves, stable=True)
        self._vote_targets, self._vote_weights = votes.targets[order], votes.weights[order]
        self._vote_counts = np.bincount(votes.leaves, minlength=count)
        self._first_votes = np.cumsum(self._vote_counts) - self._vote_counts

    def scores(self, x: Array, aggregate: str) -> Array:
        """(samples, targets), in float64. `aggregate` is SUM, AVERAGE, MIN or MAX."""
        scores = np.empty((len(x), self.targets))
        step = max(1, _WALKS_AT_ONCE // len(self._roots))
        for start in range(0, len(x), step):
            rows = x[start : start + step]
            scores[start : start + step] = self._tally(self._leaves(rows), len(rows), aggregate)
        return scores / len(self._roots) if aggregate == "AVERAGE" else scores

    def _leaves(self, x: Array) -> Array:
        """The leaf at which each sample ends in each tree, flat, with the trees innermost."""
        cells, has_missing = x.astype(np.float64).ravel(), np.isnan(x).any()
        leaves = np.tile(self._roots, len(x))
        row_starts = np.repeat(np.arange(len(x)) * x.shape[1], len(self._roots))
        walking = np.flatnonzero(self._is_branch[leaves])
        while walking.size:
            nodes = leaves[walking]
            values = cells[row_starts[walking] + self._features[nodes]]
            thresholds = self._thresholds[nodes]
            outcomes = (values >= thresholds).astype(np.int8) + (values > thresholds)
            if len(self._members) > 1:
                asking = self._tests_set[nodes]
                outcomes[asking] = self._is_member(nodes[asking], values[asking])
            if has_missing:
                outcomes[np.isnan(values)] = _MISSING
            leaves[walking] = nodes = self._children[nodes * len(_OUTCOMES) + outcomes]
            walking = walking[self._is_branch[nodes]]
        return leaves

    def _is_member(self, nodes: Array, values: Array) -> Array:
        pairs = _pairs(nodes, values)
        nearest = self._members.take(np.searchsorted(self._members, pairs), mode="clip")
        return np.asarray(nearest == pairs)

    def _tally(self, leaves: Array, samples: int, aggregate: str) -> Array:
        counts = self._vote_counts[leaves]
        walks = np.repeat(np.arange(len(leaves)), counts)
        shifts = self._first_votes[leaves] - (np.cumsum(counts) - counts)
        votes = shifts[walks] + np.arange(len(walks))
        cells = walks // len(self._roots) * self.targets + self._vote_targets[votes]
        weights, size = self._vote_weights[votes], samples * self.targets
        if aggregate in ("SUM", "AVERAGE"):
            return np.bincount(cells, weights, size).reshape(samples, self.targets)
        scores = np.zeros(size)
        scores[cells] = weights  # a target without votes stays 0
        (np.minimum if aggregate == "MIN" else np.maximum).at(scores, cells, weights)
        return scores.reshape(samples, self.targets)


def _pairs(nodes: Array | np.integer, values: Array) -> Array:
    pairs = np.empty(values.shape, np.complex128)
    pairs.real, pairs.imag = nodes, values
    return pairs


def _refuse_cycles(children: Array, is_branch: Array) -> None:
    """Takes away nodes that have no parent left, until only cycles could remain."""
    parents = np.bincount(children[is_branch].ravel(), minlength=len(children)).astype(INT64)
    level = np.flatnonzero(parents == 0)
    while level.size:
        below, counts = np.unique(children[level[is_branch[level]]], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    if parents.any():
        raise ValueError("a tree has a cycle: one of its nodes leads back to itself")
