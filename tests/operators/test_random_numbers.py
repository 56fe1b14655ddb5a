import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.operators.running import load_operator, run_operator
from workbench.errors import ModelError

HALVES = np.full((2, 200), 0.5, np.float32)
USES = {
    "RandomNormal": ((), {"shape": [200]}),
    "RandomUniform": ((), {"shape": [200]}),
    "RandomNormalLike": ((HALVES,), {}),
    "RandomUniformLike": ((HALVES,), {}),
    "Bernoulli": ((HALVES,), {}),
    "Multinomial": ((HALVES,), {"sample_size": 50}),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("seed", [None, 0.0])
def test_numbers_are_fresh_at_each_run_unless_seeded(name, seed):
    inputs, attributes = USES[name]
    model, feeds = load_operator(name, *inputs, seed=seed, **attributes)
    first, second = (model.run(feeds)["y0"] for _ in range(2))
    assert np.array_equal(first, second) == (seed is not None)


def test_draws_follow_their_distributions():
    normal = run_operator("RandomNormal", shape=[20_000], mean=3.0, scale=2.0, seed=1.0)
    assert_allclose([normal.mean(), normal.std()], [3, 2], atol=0.05)
    like = np.zeros(20_000, np.float16)
    uniform = run_operator("RandomUniformLike", like, low=1.0, high=3.0, seed=1.0)
    assert (uniform.dtype, uniform.min()) == (np.float16, 1)
    assert 2.99 < uniform.max() < 3
    chances = np.float32([0, 0.2, 1])
    hits = run_operator("Bernoulli", np.tile(chances, (20_000, 1)), seed=1.0)
    assert_allclose(hits.mean(0), chances, rtol=0.05)
    logits = np.float32([[1000, -np.inf, 1000 + np.log(3)]])
    classes = run_operator("Multinomial", logits, sample_size=20_000, seed=1.0)
    assert_allclose(np.bincount(classes[0]) / 20_000, [0.25, 0, 0.75], rtol=0.05)


def test_logits_that_give_no_chances_are_refused():
    with pytest.raises(ModelError, match="NaN"):
        run_operator("Multinomial", np.float32([[0, np.nan]]))
