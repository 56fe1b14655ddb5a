import numpy as np
import pytest

import workbench as wb
from tests.operators.ort.contrib import Draw, Use, assert_agrees
from tests.support import assert_close, make_proto, node

F = np.float32


def weights(draw, *shape, dtype=None):
    """Of seven bits, since onnxruntime's products of eight saturate on some processors."""
    dtype, columns = dtype or draw.pick(np.int8, np.uint8), draw.pick((), shape[-1:])
    middle, leading = 0 if dtype is np.int8 else 64, shape[:-2]
    scale = draw.ints(3, 9, *leading, *columns).astype(F) / 1000
    zero = draw.ints(middle - 3, middle + 3, *leading, *columns, dtype=dtype)
    return draw.ints(middle - 60, middle + 60, *shape, dtype=dtype), scale, zero


def integer_product(draw):
    depth, rows = draw.pick(5, 64, 300), draw.pick((1,), (7,), (2, 3))
    b, b_scale, b_zero = weights(draw, depth, 9)
    inputs = {"a": draw.ints(0, 255, *rows, depth, dtype=np.uint8), "b": b}
    inputs |= {"a_scale": draw.pick(F(0.02), F([0.03])), "b_scale": b_scale}
    inputs |= {"a_zero": draw.maybe(np.uint8(120)), "b_zero": draw.maybe(b_zero)}
    inputs["bias"] = draw.maybe(draw.floats(9))
    return Use("MatMulIntegerToFloat", inputs, constants=draw.pick((), ("b", "b_scale", "b_zero")))


def dynamic_product(draw):
    depth, rows = draw.pick(5, 64, 300), draw.pick((1,), (7,), (2, 3))
    b, scale, zero = weights(draw, depth, 9)
    inputs = {"a": draw.floats(*rows, depth), "b": b, "scale": scale, "zero": draw.maybe(zero)}
    inputs["bias"] = draw.maybe(draw.floats(9))
    return Use("DynamicQuantizeMatMul", inputs, constants=("b", "scale", "zero"))


def attention(draw):
    batch, length, heads, cached = (
        draw.pick(1, 3),
        draw.pick(1, 6),
        draw.pick(1, 3),
        draw.pick(0, 4),
    )
    w, w_scale, w_zero = weights(draw, 10, 12 * heads)
    inputs = {"x": draw.ints(0, 255, batch, length, 10, dtype=np.uint8), "w": w}
    inputs |= {"bias": draw.floats(12 * heads), "x_scale": F(0.01), "w_scale": w_scale}
    inputs["mask"] = draw.maybe(draw.ints(1, cached + length, batch))
    inputs |= {"x_zero": np.uint8(120), "w_zero": w_zero}
    inputs["past"] = draw.floats(2, batch, heads, cached, 4) if cached else None
    attributes = {"num_heads": heads, "unidirectional": draw.maybe(1), "scale": draw.maybe(0.8)}
    return Use("QAttention", inputs, attributes, (F, F) if cached else (F,), ("w", "w_zero"))


def embedding(draw):
    shape, dtype = (draw.pick(1, 3), draw.pick(1, 6)), draw.pick(np.uint8, np.int8)
    low, has_segments = np.iinfo(dtype).min, draw.pick(True, False)
    shapes = {"words": (20, 8), "places": (9, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}
    inputs = {"ids": draw.ints(0, 19, *shape), "segment_ids": draw.ints(0, 1, *shape)}
    inputs |= {name: draw.ints(low, low + 255, *shapes[name], dtype=dtype) for name in shapes}
    inputs["mask"] = draw.maybe(draw.ints(0, 1, *shape))
    inputs |= {f"{name}_scale": F(draw.ints(5, 20) / 1000) for name in shapes}
    inputs |= {f"{name}_zero": draw.ints(low + 100, low + 150, dtype=dtype) for name in shapes}
    inputs = {n: x if has_segments or "segment" not in n else None for n, x in inputs.items()}
    return Use("QEmbedLayerNormalization", inputs, {"epsilon": draw.maybe(0.1)}, (F, np.int32))


def lstm(draw):
    direction, batch = draw.pick("forward", "reverse", "bidirectional"), draw.pick(1, 3)
    passes = 1 + (direction == "bidirectional")
    w, w_scale, w_zero = weights(draw, passes, 5, 24)
    r, r_scale, r_zero = weights(draw, passes, 6, 24, dtype=w.dtype.type)
    for zero in (z for z in (w_zero, r_zero) if z.ndim == 2):  # as ONNX Runtime demands
        zero[:] = 0 if zero.dtype == np.int8 else 64
    inputs = {"x": draw.floats(draw.pick(1, 4), batch, 5), "w": w, "r": r}
    inputs |= {"bias": draw.maybe(draw.floats(passes, 48)), "lengths": None}
    inputs |= {name: draw.maybe(draw.floats(passes, batch, 6)) for name in "hc"}
    inputs["peepholes"] = draw.maybe(draw.floats(passes, 18))
    scaling = {"w_scale": w_scale, "w_zero": w_zero, "r_scale": r_scale, "r_zero": r_zero}
    attributes = {"hidden_size": 6, "direction": direction, "input_forget": draw.maybe(1)}
    return Use("DynamicQuantizeLSTM", inputs | scaling, attributes, (F, F, F), ("w", "r", *scaling))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", [integer_product, dynamic_product, attention, embedding, lstm])
def test_results_are_onnxruntimes(make, seed):
    assert_agrees(make(Draw(seed)))


def assert_slopes_match(use, draw, names, size):
    proto, feeds = use.build()
    model = wb.load(proto)
    for name in names:
        step = F(size) * draw.floats(*feeds[name].shape)
        ahead, behind = (model.run(feeds | {name: feeds[name] + x})["y0"] for x in (step, -step))
        weighting = draw.floats(*ahead.shape)
        grad = model.gradients(feeds, {"y0": weighting}, wrt=[name])[name]
        expected = np.sum((ahead - behind) * weighting) / 2
        assert np.sum(grad * step) == pytest.approx(expected, rel=5e-3), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", [integer_product, dynamic_product, attention])
def test_the_gradient_of_a_bias_matches_finite_differences(make, seed):
    use = make(draw := Draw(seed))
    use.inputs["bias"] = draw.floats(use.inputs["w" if "w" in use.inputs else "b"].shape[1])
    assert_slopes_match(use, draw, ["bias"], 0.01)


def test_the_gradient_passes_straight_through_dynamic_rounding():
    b, scale, zero = weights(draw := Draw(0), 20, 9)
    inputs = {"a": draw.floats(7, 20), "b": b, "scale": scale, "zero": zero}
    proto, feeds = Use("DynamicQuantizeMatMul", inputs, constants=("b", "scale", "zero")).build()
    seed = draw.floats(7, 9)
    found, expected = wb.load(proto).gradients(feeds, seed)["a"], seed @ ((b - F(zero)) * scale).T
    inside = (feeds["a"] > feeds["a"].min()) & (feeds["a"] < feeds["a"].max())
    assert_close(found[inside], expected[inside])


def test_a_quantised_lstm_on_padded_sequences_stays_close_to_the_float_one():
    use = next(x for seed in range(99) if (x := lstm(Draw(seed))).inputs["x"].shape[:2] == (4, 3))
    given = use.inputs
    given["lengths"] = np.int32([4, 2, 1])
    feeds = {name: x for name, x in given.items() if x is not None and "_" not in name}
    for name in "wr":
        scale, zero = (
            F(given[f"{name}_{x}"]).reshape(len(given[name]), 1, -1) for x in ("scale", "zero")
        )
        feeds[name] = ((given[name] - zero) * scale).swapaxes(1, 2)
    attributes = {name: x for name, x in use.attributes.items() if x is not None}
    names, outputs = [name if name in feeds else "" for name in list(given)[:8]], ["y0", "y1", "y2"]
    plain = wb.load(make_proto([node("LSTM", names, outputs, **attributes)], feeds, outputs))
    assert_close(use.run(), plain.run(feeds), 0.01)
    assert_close(use.run(), use.expected(), 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_of_a_quantised_lstms_first_step_matches_finite_differences(seed):
    """Later steps round their state, which finite differences would see and gradients do not."""
    use = lstm(draw := Draw(seed))
    passes, batch = len(use.inputs["w"]), use.inputs["x"].shape[1]
    use.inputs |= {"x": use.inputs["x"][:1], "c": draw.floats(passes, batch, 6)}
    use.inputs |= {"bias": draw.floats(passes, 48), "peepholes": draw.floats(passes, 18)}
    assert_slopes_match(use, draw, ["bias", "c", "peepholes"], 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_of_a_quantised_embeddings_scales_matches_finite_differences(seed):
    use = embedding(draw := Draw(seed))
    assert_slopes_match(use, draw, [f"{x}_scale" for x in ("words", "gamma", "beta")], 1e-4)
