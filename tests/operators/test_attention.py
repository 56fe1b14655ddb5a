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
