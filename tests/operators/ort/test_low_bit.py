"""The operators whose weights have a few bits, beside onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.support import assert_close, floats, make_proto, node, run_onnxruntime
from workbench.errors import ModelError


def codes(random, *shape):
    return random.integers(0, 256, shape, np.uint8)


def model_of(name, inputs, fed, **attributes):
    names = [key if value is not None else "" for key, value in inputs.items()]
    stored = {key: x for key, x in inputs.items() if key != fed and x is not None}
    call = node(name, names, ["y"], domain="com.microsoft", **attributes)
    proto = make_proto([call], {fed: inputs[fed]}, ["y"], stored)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def assert_agrees(proto, feeds):
    expected = run_onnxruntime(proto, feeds)
    for engine in ("auto", "reference"):
        assert_close(wb.load(proto, engine=engine).run(feeds), expected)


def assert_gradient_matches_differences(proto, x, name="x"):
    """It is linear in `name`, so a large step is exact."""
    model = wb.load(proto)
    y, step = model.run({name: x})["y"], floats(*x.shape, seed=1)
    seed = floats(*y.shape, seed=2)
    slope = np.sum(model.gradients({name: x}, {"y": seed}, wrt=[name])[name] * step, dtype=float)
    difference = np.sum((model.run({name: x + step})["y"] - y) * seed, dtype=float)
    assert slope == pytest.approx(difference, rel=1e-3)


def nbits(seed):
    random = np.random.default_rng(seed)
    bits, block = (2, 4, 8)[seed % 3], int(random.choice([16, 32, 64]))
    depth, columns = int(random.integers(10, 300)), int(random.integers(1, 70))
    blocks = -(-depth // block)
    zeros = [None, codes(random, columns, -(-blocks * bits // 8))]
    zeros += [floats(columns, blocks, low=0, high=15)] * (bits == 4)
    inputs = {
        "x": floats(*random.integers(1, 5, 1 + seed % 2), depth),
        "codes": codes(random, columns, blocks, block * bits // 8),
        "scales": floats(columns, blocks),
        "zeros": zeros[seed // 3 % len(zeros)],
        "groups": None,
        "bias": floats(columns) if random.integers(2) else None,
    }
    return inputs, {"K": depth, "N": columns, "bits": bits, "block_size": block}


@pytest.mark.parametrize("seed", range(18))
def test_matmul_nbits(seed):
    inputs, attributes = nbits(seed)
    proto = model_of("MatMulNBits", inputs, "x", **attributes)
    assert_agrees(proto, {"x": inputs["x"]})
    assert_gradient_matches_differences(proto, inputs["x"])


def test_matmul_nbits_takes_fed_scales_and_gives_their_gradient():
    inputs, attributes = nbits(4)
    proto = model_of("MatMulNBits", inputs, "scales", **attributes)
    assert_agrees(proto, {"scales": inputs["scales"]})
    assert_gradient_matches_differences(proto, inputs["scales"], "scales")


def test_matmul_nbits_with_rows_that_choose_their_block():
    random = np.random.default_rng(0)
    groups = random.permutation(np.arange(96, dtype=np.int32) // 32)
    inputs = {"x": floats(3, 96), "codes": codes(random, 20, 3, 16), "scales": floats(20, 3)}
    inputs |= {"zeros": codes(random, 20, 2), "groups": groups}
    assert_agrees(
        model_of("MatMulNBits", inputs, "x", K=96, N=20, bits=4, block_size=32), {"x": inputs["x"]}
    )


@pytest.mark.parametrize("seed", range(10))
def test_matmul_bnb4(seed):
    random = np.random.default_rng(seed)
    depth, columns = int(random.choice([33, 40, 96, 128])), int(random.integers(1, 50))
    block, size = int(random.choice([16, 64])), depth * columns
    inputs = {"x": floats(1 + seed % 3, depth), "codes": codes(random, (size + 1) // 2)}
    inputs["peaks"] = abs(floats(-(-size // block)))
    proto = model_of(
        "MatMulBnb4", inputs, "x", K=depth, N=columns, block_size=block, quant_type=seed % 2
    )
    assert_agrees(proto, {"x": inputs["x"]})
    assert_gradient_matches_differences(proto, inputs["x"])


@pytest.mark.parametrize("seed", range(14))
def test_gather_block_quantized(seed):
    random = np.random.default_rng(seed)
    shape, block = [int(random.integers(17, 60)), 4 * int(random.integers(5, 30))], 16
    attributes = {"block_size": block, "gather_axis": 0, "quantize_axis": 1}
    if seed < 6:
        attributes["bits"] = bits = (2, 4, 8)[seed % 3]
        blocks = [shape[0], -(-shape[1] // block)]
        table = codes(random, shape[0], shape[1] * bits // 8)
        zeros = codes(random, shape[0], -(-blocks[1] * bits // 8))
    else:
        attributes |= {"gather_axis": seed % 2, "quantize_axis": (axis := seed // 2 % 2)}
        blocks = [-(-n // block) if i == axis else n for i, n in enumerate(shape)]
        dtype, low = (ml_dtypes.int4, -8) if seed % 3 else (ml_dtypes.uint4, 0)
        table, zeros = (random.integers(low, low + 16, s).astype(dtype) for s in (shape, blocks))
    ids = np.array([[0, 16, -3], [5, 1000, 5]])
    inputs = {
        "table": table,
        "ids": ids,
        "scales": floats(*blocks),
        "zeros": zeros if seed % 5 % 2 else None,
    }
    assert_agrees(model_of("GatherBlockQuantized", inputs, "ids", **attributes), {"ids": ids})


def test_codes_that_do_not_fill_the_matrix_are_refused():
    inputs, attributes = nbits(1)
    proto = model_of("MatMulNBits", inputs, "x", **attributes | {"N": attributes["N"] + 1})
    with pytest.raises(ModelError, match="MatMulNBits"):
        wb.load(proto).run(inputs["x"])
