"""Tree ensembles: reads their two encodings into a `Forest`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.operators.ml.attributes import as_rows, choose, ml_operator, one_list, per_column
from workbench.operators.ml.forest import BranchTest, Forest, Nodes, Votes, check_range
from workbench.operators.ml.scores import (
    TRANSFORMS,
    best_labels,
    binary_labels,
    both_classes,
    transformed,
)
from workbench.primitives.elementwise import cast
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import ShapeError, Tensor, constant

Column = tuple[Any, ...]

# In the order of TreeEnsemble's numbers for them.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_MODES = {mode.name: int(mode) for mode in BranchTest if mode != BranchTest.BRANCH_MEMBER}
# A node that runs eagerly is applied at every call, and must not build its tables each time.
_CACHED_FORESTS = 8


def _columns(attributes: Mapping[str, Any]) -> dict[str, Column]:
    """Lists and tensors alike as tuples, which can be a cache's key."""
    return {
        name.removesuffix("_as_tensor"): tuple(
            values.ravel().tolist() if isinstance(values, np.ndarray) else values
        )
        for name, values in attributes.items()
        if not name.startswith("nodes_hitrates") and len(values)
    }


def _table(prefix: str, **columns: Sequence[float]) -> list[Array]:
    """Columns of equal length. Thresholds and weights are floats, and the others integers."""
    if len({len(column) for column in columns.values()}) > 1:
        found = ", ".join(f"{prefix}{name} has {len(column)}" for name, column in columns.items())
        raise ValueError(f"its lists must have one length, but {found}")
    floats = ("values", "splits", "weights")
    return [np.array(c, np.float64 if name in floats else INT64) for name, c in columns.items()]


def _scores(x: Tensor, forest: Forest, aggregate: str) -> Tensor:
    x = as_rows(x)
    if x.shape[1] < forest.width:
        raise ShapeError(f"the trees read {forest.width} features, but there are {x.shape[1]}")
    evaluate = partial(forest.scores, aggregate=aggregate)
    return in_numpy(evaluate, x, shape=(x.shape[0], forest.targets), dtype=np.float64)


@ml_operator("TreeEnsemble", since=5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int = 1,
    n_targets: int | None = None,
    post_transform: int = 0,
    **lists: Any,
) -> Tensor:
    if n_targets is None:
        n_targets = max(lists["leaf_targetids"]) + 1
    aggregate = choose("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    transform = choose("post_transform", post_transform, dict(enumerate(TRANSFORMS.values())))
    forest = _forest_by_position(n_targets, **_columns(lists))
    return cast(transform(_scores(x, forest, aggregate)), x.dtype)


@lru_cache(_CACHED_FORESTS)
def _forest_by_position(
    targets: int,
    *,
    leaf_targetids: Column,
    leaf_weights: Column,
    nodes_falseleafs: Column,
    nodes_falsenodeids: Column,
    nodes_featureids: Column,
    nodes_modes: Column,
    nodes_splits: Column,
    nodes_trueleafs: Column,
    nodes_truenodeids: Column,
    tree_roots: Column,
    membership_values: Column = (),
    nodes_missing_value_tracks_true: Column = (),
) -> Forest:
    """Here branches and leaves are listed apart. The leaves' rows go after the branches'."""
    modes, features, splits, true_ids, true_leaf, false_ids, false_leaf, missing = _table(
        "nodes_",
        modes=nodes_modes,
        featureids=nodes_featureids,
        splits=nodes_splits,
        truenodeids=nodes_truenodeids,
        trueleafs=nodes_trueleafs,
        falsenodeids=nodes_falsenodeids,
        falseleafs=nodes_falseleafs,
        missing_value_tracks_true=nodes_missing_value_tracks_true or [0] * len(nodes_modes),
    )
    target_ids, weights = _table("leaf_", targetids=leaf_targetids, weights=leaf_weights)
    branches, leaves, roots = len(modes), len(weights), np.array(tree_roots, INT64)
    check_range("mode", modes, BranchTest.LEAF)
    check_range("node", roots, branches)

    def rows(ids: Array, is_leaf: Array) -> Array:
        check_range("node", ids[is_leaf == 0], branches)
        check_range("leaf", ids[is_leaf != 0], leaves)
        return np.where(is_leaf, ids + branches, ids)

    columns = features, splits, rows(true_ids, true_leaf), rows(false_ids, false_leaf), missing
    nodes = Nodes(
        np.pad(modes, (0, leaves), constant_values=BranchTest.LEAF),
        *(np.pad(column, (0, leaves)) for column in columns),
    )
    sets = _member_sets(membership_values, np.count_nonzero(modes == BranchTest.BRANCH_MEMBER))
    votes = Votes(branches + np.arange(leaves), target_ids, weights)
    return Forest(nodes, roots, votes, targets, sets)


def _member_sets(delimited: Column, count: int | np.integer) -> list[Array]:
    values = np.array(delimited, np.float64)
    sets = [part[~np.isnan(part)] for part in np.split(values, np.flatnonzero(np.isnan(values)))]
    if not sets[-1].size:  # the last set may end in a delimiter too
        sets.pop()
    if len(sets) != count:
        raise ValueError(f"membership_values has {len(sets)} sets for {count} nodes that test one")
    return sets


@ml_operator("TreeEnsembleRegressor", since=1)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str = "SUM",
    n_targets: int | None = None,
    post_transform: str = "NONE",
    **lists: Any,
) -> Tensor:
    columns = _columns(lists)
    base_values = columns.pop("base_values", (0,))
    votes = _pop_votes(columns, "target_")
    targets = max(votes["ids"], default=0) + 1 if n_targets is None else n_targets
    aggregate = choose("aggregate_function", aggregate_function, {a: a for a in _AGGREGATES})
    scores = _scores(x, _forest_by_id(targets, "target_", **votes, **columns), aggregate)
    return transformed(_with_base(scores, base_values), post_transform)


@ml_operator("TreeEnsembleClassifier", since=1)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> tuple[Tensor, Tensor]:
    labels = one_list("class labels", ints=classlabels_int64s, strings=classlabels_strings)
    columns = _columns(lists)
    base_values = columns.pop("base_values", (0,))
    votes = _pop_votes(columns, "class_")
    if len(labels) != 2 or set(votes["ids"]) != {0}:
        scores = _scores(x, _forest_by_id(len(labels), "class_", **votes, **columns), "SUM")
        scores = cast(_with_base(scores, base_values), FLOAT32)
        return best_labels(scores, labels), transformed(scores, post_transform)

    # Exporters give a binary model one score, under class id 0, and mean the second class by it.
    # It is a probability (random forests) or a margin (boosting); the specification is silent.
    if len(base_values) > 2 or len(set(base_values)) > 1:
        raise NotImplementedError("a binary classifier with one score, but several base values")
    score = _scores(x, _forest_by_id(1, "class_", **votes, **columns), "SUM")
    score = cast(_with_base(score, base_values[:1]), FLOAT32)
    is_probability = post_transform == "PROBIT" or (
        post_transform == "NONE" and min(votes["weights"]) >= 0
    )
    label = binary_labels(score > (0.5 if is_probability else 0), labels)
    return label, transformed(both_classes(score, is_probability=is_probability), post_transform)


def _pop_votes(columns: dict[str, Column], prefix: str) -> dict[str, Column]:
    return {
        name: columns.pop(prefix + name, ()) for name in ("treeids", "nodeids", "ids", "weights")
    }


def _with_base(scores: Tensor, base_values: Column) -> Tensor:
    return scores + constant(per_column("base_values", np.array(base_values, np.float64), scores))


@lru_cache(_CACHED_FORESTS)
def _forest_by_id(
    targets: int,
    vote_prefix: str,
    *,
    nodes_falsenodeids: Column,
    nodes_featureids: Column,
    nodes_modes: Column,
    nodes_nodeids: Column,
    nodes_treeids: Column,
    nodes_truenodeids: Column,
    nodes_values: Column,
    nodes_missing_value_tracks_true: Column = (),
    **vote_columns: Column,
) -> Forest:
    """Here a node is known by the id of its tree and its own id."""
    trees, ids, modes, features, thresholds, true_ids, false_ids, missing = _table(
        "nodes_",
        treeids=nodes_treeids,
        nodeids=nodes_nodeids,
        modes=[choose("a node's mode", name, _MODES) for name in nodes_modes],
        featureids=nodes_featureids,
        values=nodes_values,
        truenodeids=nodes_truenodeids,
        falsenodeids=nodes_falsenodeids,
        missing_value_tracks_true=nodes_missing_value_tracks_true or [0] * len(nodes_modes),
    )
    row_of = {key: row for row, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))}
    if len(row_of) != len(ids):
        raise ValueError("a tree has two nodes with the same id")

    def rows(tree_ids: Array, node_ids: Array) -> Array:
        keys = zip(tree_ids.tolist(), node_ids.tolist(), strict=True)
        try:
            return np.array([row_of[key] for key in keys], INT64)
        except KeyError as error:
            tree, node = error.args[0]
            raise ValueError(f"it refers to node {node} of tree {tree}, which is absent") from None

    is_branch = modes != BranchTest.LEAF
    if_true, if_false = (rows(trees, np.where(is_branch, c, ids)) for c in (true_ids, false_ids))
    orphans = np.setdiff1d(np.arange(len(ids)), [if_true[is_branch], if_false[is_branch]])
    roots = orphans[np.unique(trees[orphans], return_index=True)[1]]
    vote_trees, vote_nodes, target_ids, weights = _table(vote_prefix, **vote_columns)
    nodes = Nodes(modes, features, thresholds, if_true, if_false, missing)
    return Forest(nodes, roots, Votes(rows(vote_trees, vote_nodes), target_ids, weights), targets)
