"""Convolution, pooling and normalisation."""

import numpy as np

from tests.operators.case import case
from tests.support import floats, ints

IMAGE, LINE, VOLUME = floats(2, 4, 6, 7), floats(2, 3, 9), floats(1, 2, 4, 3, 5)
SCALE, BIAS, MEAN = (floats(4, seed=seed) for seed in range(3))
VARIANCE = floats(4, low=0.5, high=2)

CASES = [
    case("Conv", IMAGE, floats(5, 4, 3, 2), floats(5), pads=[1, 0, 2, 1], strides=[2, 1]),
    case("Conv", IMAGE, floats(6, 2, 2, 2), group=2, dilations=[2, 3]),
    case("Conv", IMAGE, floats(4, 1, 3, 3), BIAS, group=4, auto_pad="SAME_LOWER", strides=[2, 2]),
    case("Conv", LINE, floats(2, 3, 4), auto_pad="SAME_UPPER"),
    case("Conv", VOLUME, floats(3, 2, 2, 2, 3), auto_pad="VALID"),
    case(
        "ConvTranspose",
        IMAGE,
        floats(4, 3, 3, 3),
        floats(6),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 0, 2],
        output_padding=[1, 2],
    ),
    case("ConvTranspose", LINE, floats(3, 2, 3), strides=[2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", LINE, floats(3, 2, 3), strides=[2], output_shape=[16]),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    case("MaxPool", LINE, kernel_shape=[2], dilations=[3], outputs=(np.float32, np.int64)),
    case(
        "MaxUnpool", floats(1, 1, 3), ints(1, 2, 5).reshape(1, 1, 3), kernel_shape=[2], strides=[2]
    ),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    case("AveragePool", VOLUME, kernel_shape=[2, 2, 2], auto_pad="SAME_UPPER", count_include_pad=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], p=3),
    *(case(f"Global{kind}Pool", IMAGE) for kind in ["Average", "Max", "Lp"]),
    case("BatchNormalization", IMAGE, SCALE, BIAS, MEAN, VARIANCE, opset=7),
    case(
        "BatchNormalization",
        IMAGE,
        SCALE,
        BIAS,
        MEAN,
        VARIANCE,
        training_mode=1,
        outputs=(np.float32,) * 3,
    ),
    case("InstanceNormalization", IMAGE, SCALE, BIAS),
    case("GroupNormalization", IMAGE, SCALE, BIAS, num_groups=2),
    case("MeanVarianceNormalization", IMAGE, opset=13),
    case("LpNormalization", IMAGE, axis=1),
    case("LpNormalization", LINE, p=1),
    case("LRN", 10 * IMAGE, size=3, alpha=0.01),
]
