"""Operators that run through the function that defines them in the specification."""

import numpy as np

from tests.operators.case import case
from tests.support import floats

OPTIONS = {"opset": 29, "outputs": (np.float32,) * 2, "oracle": "onnx"}
QUERY, KEY, VALUE = (floats(2, 3, 4, seed=seed) / 2 for seed in range(3))
DECAY, BETA = floats(2, 3, 4, low=-1, high=0), floats(2, 3, 2, low=0, high=1)
LINE, FILTERS, PAST = floats(2, 3, 5), floats(3, 1, 3), floats(2, 3, 2)

CASES = [
    case("CausalConvWithState", LINE, FILTERS, floats(3), PAST, activation="silu", **OPTIONS),
    case(
        "LinearAttention",
        QUERY,
        KEY,
        VALUE,
        floats(2, 2, 2, 2),
        DECAY,
        BETA,
        kv_num_heads=2,
        q_num_heads=2,
        **OPTIONS,
    ),
]
