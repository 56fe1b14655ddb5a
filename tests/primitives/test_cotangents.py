import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, floats
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.indexing import gather
from workbench.primitives.movement import Slice, stack, transpose, unstack
from workbench.primitives.tensor import ancestry, constant


def test_slices_that_overlap_repeat_stride_and_leave_gaps_all_count():
    every_row, every_column = range(9), range(4)
    rows = [range(1, 3), range(2, 5), range(1, 3), range(7, 8), range(8, 0, -3), range(0), range(9)]
    regions = [(r, every_column) for r in rows] + [(every_row, range(1, 2)), (range(3), range(2))]
    x, expected, seeds = watch(constant(floats(9, 4))), np.zeros((9, 4), np.float32), {}
    for index, region in enumerate(regions):
        seed = floats(*map(len, region), seed=index)
        seeds[Slice(region)(x)] = constant(seed)
        expected[np.ix_(*region)] += seed
    assert_close(gradients(seeds, [x])[0].numpy(), expected)


def test_thin_products_with_one_matrix_give_the_sum_of_their_gradients():
    weights, rows, seeds = floats(8, 9), floats(3, 2, 8), floats(3, 2, 9)
    w, x = watch(constant(weights)), watch(constant(rows))
    by_w, by_x = gradients({stack([a @ w for a in unstack(x, 0)], 0): constant(seeds)}, [w, x])
    assert_close(by_w.numpy(), np.einsum("tbi,tbo->io", rows, seeds))
    assert_close(by_x.numpy(), seeds @ weights.T)


def test_the_backward_pass_of_a_loop_over_a_tensor_grows_linearly():
    def elements_computed(steps):
        x = watch(constant(floats(steps, 4)))
        picked = [gather(x, constant(step), 0) for step in range(steps)]
        (grad,) = gradients({row * row: watch(constant(floats(4))) for row in picked}, [x])
        return sum(tensor.size for tensor in ancestry([grad]))

    assert elements_computed(80) <= 4.1 * elements_computed(20)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("picks", [(700,), (3, 5)])
def test_gathers_and_their_gradients_run_natively_in_any_layout(axis, order, picks):
    def both_ways(x, indices):
        x = watch(transpose(x, order))
        y = gather(x, indices, axis)
        return [y, *gradients({y: y * y}, [x])]

    assert_cpu_agrees(both_ways, floats(7, 9, 11), np.random.default_rng(0).integers(-7, 7, picks))
