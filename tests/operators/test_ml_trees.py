from collections import defaultdict

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import workbench as wb
from tests.operators.ml import assert_matches_onnxruntime, ml_proto, run
from tests.support import assert_close, floats
from workbench.errors import ModelError

# Whole numbers, so that features often equal thresholds.
X = floats(40, 4).round()
HOLES = np.where(floats(40, 4, seed=1) > 1, np.nan, X)
CLASSIFIER = (np.int64, np.float32)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def random_trees(prefix, targets, *, modes=MODES, low=-1.0, high=1.0):
    """The attributes of five unbalanced trees, in which every leaf votes for every target."""
    random, lists = np.random.default_rng(0), defaultdict(list)

    def append(prefix, **row):
        for name, value in row.items():
            lists[prefix + name].append(value)

    for tree in range(5):
        size, index = 1, 0
        while index < size:
            branches = tree > 0 and size < 20 and (index == 0 or random.random() < 0.7)
            append(
                "nodes_",
                treeids=tree,
                nodeids=index,
                modes=str(random.choice(modes)) if branches else "LEAF",
                featureids=int(random.integers(4)),
                values=float(random.integers(-1, 2)),
                truenodeids=size * branches,
                falsenodeids=(size + 1) * branches,
                missing_value_tracks_true=int(random.integers(2)),
            )
            for target in range(0 if branches else targets):
                weights = random.uniform(low, high)
                append(prefix, treeids=tree, nodeids=index, ids=target, weights=weights)
            size, index = size + 2 * branches, index + 1
    return dict(lists)


def stump(**changes):
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0, 0, 0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
    } | changes


def ensemble(dtype=np.float32, **changes):
    """Two trees of TreeEnsemble. The first tests for members of {-1, 2}, and then of {0}."""
    return {
        "version": 5,
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": from_array(np.uint8([6, 6, 1])),
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": from_array(np.array([0, 0, 1], dtype)),
        "nodes_truenodeids": [0, 1, 3],
        "nodes_trueleafs": [1, 1, 1],
        "nodes_falsenodeids": [1, 2, 4],
        "nodes_falseleafs": [0, 1, 1],
        "membership_values": from_array(np.array([-1, 2, np.nan, 0, np.nan], dtype)),
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": from_array(np.array([1, -2, 3, 4, -5], dtype)),
    } | changes


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_regressors_match_onnxruntime(aggregate, targets):
    assert_matches_onnxruntime(
        "TreeEnsembleRegressor",
        X,
        n_targets=targets,
        aggregate_function=aggregate,
        base_values=[0.5, 1, 2][:targets],
        **random_trees("target_", targets),
    )


def test_a_missing_value_takes_the_branch_that_its_node_names():
    trees = random_trees("target_", 1, modes=MODES[:5])
    assert_matches_onnxruntime("TreeEnsembleRegressor", HOLES, n_targets=1, version=1, **trees)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_classifiers_with_text_labels_match_onnxruntime(transform):
    assert_matches_onnxruntime(
        "TreeEnsembleClassifier",
        X.astype(np.int64),
        outputs=(object, np.float32),
        classlabels_strings=["c", "a", "b"],
        base_values=[0.5, 0, -0.5],
        post_transform=transform,
        **random_trees("class_", 3),
    )


@pytest.mark.parametrize(
    ("low", "high", "attributes"),
    [(0, 0.2, {}), (-1, 1, {}), (-1, 1, {"post_transform": "LOGISTIC", "base_values": [0.3]})],
    ids=["forest", "raw margins", "boosting"],
)
def test_binary_classifiers_with_one_score_match_onnxruntime(low, high, attributes):
    trees = random_trees("class_", 1, low=low, high=high) | {"classlabels_int64s": [3, 5]}
    assert_matches_onnxruntime(
        "TreeEnsembleClassifier", X, outputs=CLASSIFIER, **trees, **attributes
    )


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensemble_matches_onnxruntime(aggregate, dtype):
    attributes = ensemble(dtype, aggregate_function=aggregate)
    assert_matches_onnxruntime("TreeEnsemble", HOLES.astype(dtype), outputs=[dtype], **attributes)


def test_tree_ensemble_numbers_its_transforms_as_the_specification_does():
    raw, softmax, logistic = (
        run("TreeEnsemble", X, **ensemble(post_transform=n))[0] for n in range(3)
    )
    assert_close(softmax, np.exp(raw) / np.exp(raw).sum(1, keepdims=True))
    assert_close(logistic, 1 / (1 + np.exp(-raw)))


def test_double_thresholds_are_not_rounded():
    tree = stump(nodes_values=None, nodes_values_as_tensor=from_array(np.array([0.1, 0, 0])))
    (y,) = run("TreeEnsembleRegressor", np.array([[0.1], [0.1 + 1e-12]]), **tree)
    assert y.tolist() == [[1], [2]]


def test_any_number_of_samples_runs():
    model = wb.load(ml_proto("TreeEnsembleRegressor", [X], **random_trees("target_", 2)))
    y = model.run(X)["y0"]
    for copies in (0, 400):
        assert_close(model.run(np.tile(X, (copies, 1)))["y0"], np.tile(y, (copies, 1)))


def test_trees_refuse_to_pass_a_gradient():
    model = wb.load(ml_proto("TreeEnsembleRegressor", [X], **stump()))
    with pytest.raises(ModelError, match="has no gradient"):
        model.gradients(X, X[:, :1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, "node 7 of tree 0"),
        ({"target_nodeids": [1, -1]}, "node -1 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_featureids": [4, 0, 0]}, "read 5 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"target_ids": [0, 1]}, "target 1"),
        ({"nodes_values": [0.0]}, "nodes_values has 1"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode is 'BRANCH'"),
    ],
)
def test_a_malformed_tree_is_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        run("TreeEnsembleRegressor", X, **stump(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [0, 2, 4]}, "cycle"),
        ({"nodes_falsenodeids": [3, 2, 4]}, "node 3"),
        ({"nodes_truenodeids": [5, 1, 3]}, "leaf 5"),
        ({"tree_roots": [-1]}, "node -1"),
        ({"membership_values": None}, "0 sets for 2 nodes"),
    ],
)
def test_a_malformed_tree_ensemble_is_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        run("TreeEnsemble", X, **ensemble(**changes))
