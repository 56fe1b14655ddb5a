"""Convolution and pooling with seeded random attributes, against their definitions in float64."""

import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import workbench as wb
from tests.operators.case import Fixed, case
from tests.support import assert_close, floats


@st.composite
def geometries(draw, pooling=False):
    """Attributes, the input's sizes, and the padding before and after each axis."""
    rank = draw(st.integers(1, 3))

    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    sizes, taps = np.array(per_axis(1, 24 // rank)), np.array(per_axis(1, 4))
    strides, dilations = np.array(per_axis(1, 3)), np.array(per_axis(1, 2))
    spans = (taps - 1) * dilations + 1
    attributes = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    before = after = 0 * sizes
    if auto_pad == "NOTSET":
        before, after = (np.minimum(per_axis(0, 3), taps - 1 if pooling else 3) for _ in range(2))
        attributes["pads"] = np.concatenate([before, after])
    elif auto_pad != "VALID":
        total = np.maximum(0, (-(-sizes // strides) - 1) * strides + spans - sizes)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    assume((sizes + before + after >= spans).all())
    attributes = {name: value.tolist() for name, value in attributes.items()}
    return (
        {**attributes, "auto_pad": auto_pad},
        sizes.tolist(),
        list(zip(before, after, strict=True)),
    )


def windows(x, attributes, padding, fill):
    """(batch, channels, outputs..., taps...), in float64."""
    taps, strides, dilations = (attributes[k] for k in ("kernel_shape", "strides", "dilations"))
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding], constant_values=fill)
    spans = [(n - 1) * d + 1 for n, d in zip(taps, dilations, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    return every[(..., *(slice(None, None, step) for step in strides + dilations))]


def convolved(x, w, attributes, padding):
    groups, rank = x.shape[1] // w.shape[1], x.ndim - 2
    parts = zip(
        np.split(windows(x, attributes, padding, 0), groups, 1), np.split(w, groups), strict=True
    )
    axes = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, axes) for a, b in parts], -1), -1, 1)


def run_both_engines(case):
    """The executable's result, having checked it and its gradients against the reference engine."""
    proto, feeds = case.build()
    model, reference = wb.load(proto), wb.load(proto, engine="reference")
    result = model.run(feeds)["y0"]
    assert_close(result, reference.run(feeds)["y0"])
    seed = floats(*result.shape, seed=3)
    assert_close(model.gradients(feeds, seed), reference.gradients(feeds, seed))
    assert model.profile(feeds).numpy_steps == []
    return result


channel_counts = st.sampled_from([1, 1, 2, 3, 16, 19])
batches = st.sampled_from([1, 2, 3])


@given(
    geometries(),
    batches,
    st.sampled_from([1, 1, 2, 17]),
    channel_counts,
    channel_counts,
    st.booleans(),
)
def test_conv(geometry, batch, groups, inputs, outputs, fixed_weights):
    attributes, sizes, padding = geometry
    x = floats(batch, groups * inputs, *sizes)
    w = floats(groups * outputs, inputs, *attributes["kernel_shape"], seed=1)
    y = run_both_engines(
        case("Conv", x, Fixed(w) if fixed_weights else w, group=groups, **attributes)
    )
    assert_close(y, convolved(x, w, attributes, padding).astype(np.float32))


@given(geometries(), st.sampled_from([1, 2, 17]), channel_counts, channel_counts)
def test_conv_transpose_is_the_adjoint_of_conv(geometry, groups, inputs, outputs):
    attributes, sizes, padding = geometry
    x = floats(2, groups * inputs, *sizes)
    w = floats(groups * outputs, inputs, *attributes["kernel_shape"], seed=1)
    forward = convolved(x, w, attributes, padding)
    y = floats(*forward.shape, seed=2)
    steps = zip(
        sizes,
        padding,
        *(attributes[k] for k in ("kernel_shape", "strides", "dilations")),
        strict=True,
    )
    explicit = {
        **attributes,
        "auto_pad": "NOTSET",
        "pads": [int(pair[side]) for side in (0, 1) for pair in padding],
        "output_padding": [int(n + sum(p) - (k - 1) * d - 1) % s for n, p, k, s, d in steps],
    }
    back = run_both_engines(case("ConvTranspose", y, w, group=groups, **explicit))
    assert np.sum(back * x, dtype=float) == pytest.approx(np.sum(forward * y), rel=1e-4, abs=1e-2)


@given(
    geometries(pooling=True),
    batches,
    channel_counts,
    st.booleans(),
    st.sampled_from(["max", "inside", "padded"]),
)
def test_pooling(geometry, batch, channels, ceil_mode, kind):
    attributes, sizes, padding = geometry
    x = floats(batch, channels, *sizes).round(1)  # with ties
    declared = np.pad(
        np.ones((1, 1, *sizes)), [(0, 0), (0, 0), *padding], constant_values=kind == "padded"
    )
    overhang = [0] * len(sizes)
    if ceil_mode and attributes["auto_pad"] == "NOTSET":
        attributes["ceil_mode"] = 1
        for axis, (size, (before, after)) in enumerate(zip(sizes, padding, strict=True)):
            taps, stride, dilation = (
                attributes[k][axis] for k in ("kernel_shape", "strides", "dilations")
            )
            room = size + before + after - (taps - 1) * dilation - 1
            if room + -room % stride < size + before:  # the last window starts in the input
                overhang[axis] = -room % stride
    padding = [
        (before, after + more) for (before, after), more in zip(padding, overhang, strict=True)
    ]
    taps = tuple(range(-len(sizes), 0))

    if kind == "max":
        expected = windows(x, attributes, padding, -np.inf).max(taps)
        y = run_both_engines(case("MaxPool", x, **attributes))
    else:
        counts = windows(declared, attributes, [(0, more) for more in overhang], 0).sum(taps)
        expected = windows(x, attributes, padding, 0).sum(taps) / np.maximum(counts, 1)
        y = run_both_engines(
            case("AveragePool", x, count_include_pad=int(kind == "padded"), **attributes)
        )
    assert_close(y, expected.astype(np.float32))


@pytest.mark.parametrize(("channels", "groups"), [(5, 1), (32, 1), (20, 20)])
def test_a_weight_gradient_over_many_pixels_is_summed_in_parts(channels, groups):
    x, w = floats(9, channels, 40, 41), floats(channels, channels // groups, 3, 3)
    run_both_engines(case("Conv", x, w, group=groups, pads=[1, 1, 1, 1]))


@pytest.mark.parametrize("batch_and_channels", [(0, 3), (2, 0)])
def test_an_empty_image_convolves(batch_and_channels):
    x = floats(*batch_and_channels, 5, 5)
    y = run_both_engines(case("Conv", x, floats(4, x.shape[1], 3, 3), floats(4)))
    assert_close(y, np.broadcast_to(floats(4)[:, None, None], (len(x), 4, 3, 3)))


@pytest.mark.parametrize(
    ("auto_pad", "expected"), [("SAME_UPPER", [1, 10, 102, 20]), ("SAME_LOWER", [10, 102, 20, 200])]
)
def test_same_padding_of_a_transposed_convolution_crops_the_odd_cell_last_for_upper(
    auto_pad, expected
):
    x, w = np.float32([[[1, 2]]]), np.float32([[[1, 10, 100]]])
    y = run_both_engines(case("ConvTranspose", x, w, strides=[2], auto_pad=auto_pad))
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("w", "attributes", "message"),
    [
        (floats(2, 2, 3, 3), {}, "do not lead from"),
        (floats(2, 3, 9, 9), {}, "a window of 9 does not fit into 5"),
        (floats(2, 3, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape is"),
        (floats(2, 3, 3, 3), {"strides": [0, 1]}, "at least 1"),
        (floats(2, 3, 3, 3), {"pads": [1, 1]}, "describe 2 axes"),
        (floats(2, 3, 3), {}, "does not fit sizes"),
    ],
)
def test_a_convolution_that_does_not_fit_is_refused(w, attributes, message):
    proto, feeds = case("Conv", floats(1, 3, 5, 5), w, **attributes).build()
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load(proto).run(feeds)


@pytest.mark.outside_data
def test_the_layers_of_squeezenet_and_resnet_match_float64(outside_data):
    def filled(shape):
        k = np.arange(np.prod(shape))
        return (0.1 * (3 * k % 10) + 0.01 * (3 * (k // 10) % 10)).astype(np.float32).reshape(shape)

    layers = json.loads((outside_data / "conv-cases.json").read_text())["cases"]
    assert len(layers) == 43
    for layer in layers:
        x, w = filled(layer["inputShape"]), filled(layer["kernelShape"])
        attributes = {k: layer[k] for k in ("strides", "dilations")}
        same = layer.get("autoPad") == "SAME_UPPER"
        attributes |= {"auto_pad": "SAME_UPPER"} if same else {"pads": layer["pads"]}
        attributes["kernel_shape"] = list(w.shape[2:])
        # Every layer that says SAME has an odd kernel and a stride of 1.
        pads = [taps // 2 for taps in w.shape[2:]] * 2 if same else layer["pads"]
        expected = convolved(x, w, attributes, np.reshape(pads, (2, 2)).T.tolist())
        bias = [filled(layer["biasShape"])] if layer["biasShape"] else []
        expected += bias[0][:, None, None] if bias else 0
        proto, feeds = case(
            "Conv", x, *map(Fixed, [w, *bias]), group=layer["group"], opset=7, **attributes
        ).build()
        y = wb.load(proto).run(feeds)["y0"]
        assert list(y.shape) == layer["outputShape"]
        assert (abs(y - expected) <= np.maximum(1e-3, 1e-5 * abs(expected))).all(), layer


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (case("AveragePool", np.full((1, 1, 256, 256), 30, "f"), kernel_shape=[256, 256]), 30),
        (case("GlobalLpPool", np.full((1, 1, 56, 56), 5, "f")), 280),
        (case("Gemm", np.full((1, 100), 30, "f"), np.full((100, 1), 30, "f"), alpha=0.01), 900),
    ],
)
def test_float16_sums_are_rounded_only_at_the_end(only, expected):
    proto, feeds = only.build(np.float16)
    assert wb.load(proto).run(feeds)["y0"].item() == expected


def test_an_empty_zero_point_is_absent_and_an_empty_image_normalises():
    x, w = np.uint8([[[1, 2, 3]]]), np.uint8([[[1, 10]]])
    proto, feeds = case("ConvInteger", x, w, np.uint8([]), outputs=(np.int32,)).build()
    assert wb.load(proto).run(feeds)["y0"].tolist() == [[[21, 32]]]
    proto, feeds = case("InstanceNormalization", floats(2, 3, 0), floats(3), floats(3)).build()
    assert wb.load(proto).run(feeds)["y0"].shape == (2, 3, 0)


@pytest.mark.parametrize("name", ["Conv", "MaxPool", "AveragePool"])
def test_huge_pads_take_no_more_memory_than_the_result(name):
    far = 10**6
    x = floats(1, 1, 2, 2)
    inputs = (x, np.ones((1, 1, 2, 2), np.float32)) if name == "Conv" else (x,)
    window = {"kernel_shape": [2, 2], "pads": [far] * 4, "strides": [far] * 2}
    proto, feeds = case(name, *inputs, **window).build()
    model, reference = wb.load(proto), wb.load(proto, engine="reference")
    expected = {"Conv": x.sum(), "MaxPool": x.max(), "AveragePool": x.mean()}[name]
    assert model.run(feeds)["y0"][0, 0, 1, 1] == pytest.approx(expected)
    seed = floats(1, 1, 3, 3)
    assert_close(model.gradients(feeds, seed), reference.gradients(feeds, seed))
