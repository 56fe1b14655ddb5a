import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, make_proto, node


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(("opset", "visible"), [(23, slice(None)), (24, slice(1))])
def test_a_mask_of_one_column_is_broadcast_and_from_opset_24_on_padded(opset, visible, past):
    keys, values = np.zeros((1, 2, 5, 4), np.float32), floats(1, 2, 5, 4)
    feeds = {"q": floats(1, 2, 3, 4), "k": keys[:, :, past:], "v": values[:, :, past:]}
    feeds["mask"] = np.ones((3, 1), bool)
    if past:
        feeds |= {"past_k": keys[:, :, :past], "past_v": values[:, :, :past]}
    proto = make_proto([node("Attention", list(feeds), ["y"])], feeds, ["y"], opset=opset)
    expected = values[:, :, visible].mean(2, keepdims=True).repeat(3, 2)
    assert_close(wb.load(proto).run(feeds)["y"], expected)


@pytest.mark.parametrize("queries", [1, 70])
def test_grouped_heads_with_a_cache_are_one_pass_and_keep_their_gradients(queries):
    feeds = {"q": floats(2, queries, 48), "k": floats(2, queries, 16)}
    feeds |= {"v": floats(2, queries, 16, seed=1), "mask": floats(2, 1, queries, queries + 9) > -1}
    feeds |= {"past_k": floats(2, 2, 9, 8), "past_v": floats(2, 2, 9, 8, seed=1)}
    feeds["mask"][0, 0, 0] = False
    attention = node("Attention", list(feeds), ["y"], is_causal=1, q_num_heads=6, kv_num_heads=2)
    proto = make_proto([attention], feeds, ["y"], opset=24)
    model, wrt = wb.load(proto), [name for name in feeds if name != "mask"]
    assert not [row for row in model.profile(feeds).rows if "softmax" in row[1]]

    # float64 is never fused.
    wide = feeds | {name: feeds[name].astype(np.float64) for name in wrt}
    exact = wb.load(make_proto([attention], wide, [("y", np.float64)], opset=24))
    seed = {"y": floats(2, queries, 48, seed=2)}
    expected = exact.run(wide) | exact.gradients(wide, seed, wrt=wrt)
    actual = model.run(feeds) | model.gradients(feeds, seed, wrt=wrt)
    assert_close(actual, {name: x.astype(np.float32) for name, x in expected.items()})
