"""Operators that resample images."""

import numpy as np

from tests.operators.case import Fed, Fixed, case
from tests.support import floats, ints

IMAGE, VOLUME = floats(2, 4, 5, 7), floats(1, 2, 3, 4, 5)
GRID = floats(2, 3, 4, 2, low=-2.5, high=2.5)
ROIS = np.array([[0.3, 0.4, 5.2, 3.7], [-2.6, 1.2, 9.1, 6.3], [2.1, 2.2, 2.4, 2.7]], np.float32)
MODES = ["nearest", "linear", "cubic"]
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
]


def fixed(*values):
    return Fixed(np.array(values, np.float32))


def resize(*inputs, transform="half_pixel", **attributes):
    return case("Resize", IMAGE, *inputs, coordinate_transformation_mode=transform, **attributes)


CASES = [
    *(resize(None, fixed(1, 1, 1.7, 0.63), mode=m, transform=t) for m in MODES for t in TRANSFORMS),
    *(resize(None, None, ints(2, 4, 1, 16), mode="linear", transform=t) for t in TRANSFORMS),
    *(
        resize(None, fixed(1, 1, 2, 3), transform="asymmetric", nearest_mode=rounding)
        for rounding in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    ),
    *(
        resize(None, None, ints(2, 3), axes=[2, 3], mode=m, antialias=1, exclude_outside=exclude)
        for m in MODES[1:]
        for exclude in [0, 1]
    ),
    resize(None, fixed(1, 1, 2, 2), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    *(
        resize(None, None, ints(9, 9), axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)
        for policy in ["not_larger", "not_smaller"]
    ),
    resize(
        fixed(0, 0, -0.2, 0.3, 1, 1, 0.8, 1.4),
        None,
        ints(2, 4, 4, 5),
        mode="linear",
        transform="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    resize(fixed(), fixed(), ints(2, 4, 8, 9), transform="tf_half_pixel_for_nn", opset=11),
    case("Resize", VOLUME, None, fixed(1, 1, 2, 2, 2), mode="linear"),
    *(case("Resize", IMAGE, fixed(1, 1, 0.6, 1.5), mode=m, opset=10) for m in MODES[:2]),
    *(case("Upsample", IMAGE, fixed(1, 1, 2, 1.5), mode=m, opset=9) for m in MODES[:2]),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    *(
        case("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=align)
        for mode in MODES
        for padding in ["zeros", "border", "reflection"]
        for align in [0, 1]
    ),
    case("GridSample", IMAGE, GRID, mode="bilinear", opset=16),
    case("GridSample", VOLUME, floats(1, 2, 2, 3, 3, low=-1.2, high=1.2)),
    case("AffineGrid", floats(2, 2, 3), ints(2, 1, 3, 4)),
    case("AffineGrid", floats(1, 3, 4), ints(1, 1, 2, 3, 4), align_corners=1),
    *(
        case(
            "RoiAlign",
            IMAGE,
            ROIS,
            Fed(ints(1, 0, 1)),
            output_height=2,
            output_width=3,
            opset=opset,
            **more,
        )
        for opset in [10, 16]
        for more in [{}, {"sampling_ratio": 2, "spatial_scale": 0.7}, {"mode": "max"}]
    ),
    case("MaxRoiPool", IMAGE, np.c_[np.float32([1.25, 0.25, 1.25]), ROIS], pooled_shape=[2, 3]),
    case(
        "Col2Im",
        floats(2, 12, 8),
        ints(4, 6),
        ints(2, 3),
        strides=[1, 3],
        dilations=[2, 1],
        pads=[1, 0, 1, 1],
    ),
    case("DeformConv", IMAGE, floats(3, 4, 2, 2), floats(2, 8, 4, 6), oracle="onnx"),
    case(
        "DeformConv",
        IMAGE,
        floats(6, 2, 2, 3),
        floats(2, 24, 3, 4),
        floats(6),
        floats(2, 12, 3, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
        opset=22,
    ),
    *(
        case(
            "NonMaxSuppression",
            floats(2, 300, 4, low=1, high=9),
            floats(2, 3, 300).round(1),
            ints(150),
            fixed(0.3),
            fixed(-0.5),
            center_point_box=centred,
            outputs=(np.int64,),
        )
        for centred in [0, 1]
    ),
]
