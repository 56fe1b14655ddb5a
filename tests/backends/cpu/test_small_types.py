"""Products whose weights stay packed, and products of integers."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, eagerly, floats, on_cpu, steps_of
from workbench.backends.cpu.codegen.target import Machine
from workbench.backends.cpu.integers import lowering
from workbench.backends.cpu.products import tiles, vecmat
from workbench.backends.cpu.products.dots import PAIRS, Dot, dot_of_bytes, fastest_dot
from workbench.compiler.program import Program
from workbench.compiler.views import PackedWeights
from workbench.operators.convolution import conv, conv_integer
from workbench.operators.ort.low_bit import bnb4_weights, nbits_weights
from workbench.operators.quantization import dequantize_linear, matmul_integer
from workbench.primitives.elementwise import cast, relu
from workbench.primitives.indexing import gather
from workbench.primitives.quantization.packed import widen_halves
from workbench.primitives.tensor import constant

HALVES = [np.float16, ml_dtypes.bfloat16]
# The layouts of VNNI and of NEON, in code that every processor runs, and this one's own.
DOTS = [PAIRS, Dot(np.dtype(np.uint8)), Dot(np.dtype(np.int8)), fastest_dot()]


@pytest.fixture(params=DOTS, ids=["pairs", "unsigned", "signed", "native"])
def dot(request, monkeypatch):
    for module in (lowering, vecmat):
        monkeypatch.setattr(module, "fastest_dot", lambda: request.param)
    return request.param


def levels(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return random.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def assert_stays_packed(function, *arrays):
    assert_cpu_agrees(function, *arrays)
    compiled = on_cpu(lambda feeds: Program({"y": function(*feeds.values())}))
    steps = compiled.executable({str(i): x for i, x in enumerate(arrays)}).steps
    assert not any(
        isinstance(view.buffer, PackedWeights) for step in steps for view in step.views()
    )
    assert any(step.name.startswith("packed") for step in steps)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_float_widens_and_every_tie_narrows_as_in_numpy(dtype):
    everything = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):  # on Arm, NumPy warns of the signalling NaNs
        wide = everything.astype(np.float32)
    with np.errstate(all="ignore"):
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
        samples = np.concatenate([wide, ties, *near, np.float32([65520, 7e4, 3.4e38, 1e-30])])
        expected = samples.astype(dtype).astype(np.float32)
    compiled = on_cpu(lambda x: Program({"a": cast(x["a"], np.float32), "b": cast(x["b"], dtype)}))
    results = compiled(feeds := {"a": everything, "b": samples})
    assert all(stretch.native for stretch in compiled.executable(feeds).stretches)
    np.testing.assert_array_equal(results["a"], wide)
    normal = ~(abs(samples) < np.finfo(np.float32).smallest_normal)
    np.testing.assert_array_equal(results["b"].astype(np.float32)[normal], expected[normal])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rows", [1, 2, 23])
def test_16_bit_weights_stay_so_in_a_product_from_either_side(dtype, rows):
    w, x = constant(floats(301, 37).astype(dtype)), floats(rows, 301)
    assert_stays_packed(lambda x: relu(x @ widen_halves(w)), x)
    assert_stays_packed(lambda y: y @ widen_halves(w).T, floats(rows, 37))
    assert_stays_packed(lambda x: widen_halves(w).T @ x.T, x)


@pytest.mark.parametrize("attributes", [{"strides": [2, 2]}, {"group": 2}, {"pads": [1] * 4}])
def test_16_bit_filters(attributes):
    w = constant(floats(24, 16 // attributes.get("group", 1), 3, 3).astype(np.float16))
    assert_cpu_agrees(lambda x: conv(x, widen_halves(w), **attributes), floats(2, 16, 9, 8))


def test_only_the_gathered_rows_of_a_table_are_widened():
    table = constant(floats(500, 40).astype(np.float16))
    lookup = lambda ids: gather(widen_halves(table), ids, 0)  # noqa: E731
    assert_cpu_agrees(lookup, ids := np.array([[3, -1, 7]]))
    assert steps_of(lambda ids: [lookup(ids)], ids) == ["check_range", "gather", "cast"]


@pytest.mark.parametrize("seed", range(12))
def test_blocks_of_few_bits_stay_packed_forward_and_backward(seed):
    random = np.random.default_rng(seed)
    bits, block = (2, 4, 8)[seed % 3], int(random.choice([16, 32, 128]))
    depth, columns = int(random.integers(130, 400)), int(random.integers(33, 90))
    blocks = -(-depth // block)
    zeros = [None, levels(np.uint8, columns, -(-blocks * bits // 8)), floats(columns, blocks)]
    stored = levels(np.uint8, columns, blocks, block * bits // 8), floats(columns, blocks)
    tensors = [x if x is None else constant(x) for x in (*stored, zeros[seed // 4])]

    def weights():
        return nbits_weights(*tensors, K=depth, N=columns, bits=bits, block_size=block)

    for rows in (1, 9):
        assert_stays_packed(lambda x: x @ weights(), floats(rows, depth))
        assert_stays_packed(lambda grad: grad @ weights().T, floats(rows, columns))


@pytest.mark.parametrize("rows", [1, 9])
def test_a_codebook_is_read_in_registers(rows):
    stored = constant(levels(np.uint8, 40 * 96 // 2)), constant(floats(60))
    coding = {"K": 96, "N": 40, "block_size": 64, "quant_type": 1}
    assert_stays_packed(lambda x: x @ bnb4_weights(*stored, **coding), floats(rows, 96))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("axis", "block", "shape"),
    [(0, 0, ()), (0, 0, (70,)), (1, 0, (45,)), (0, 32, (3, 45)), (1, 16, (70, 3))],
)
def test_dequantised_weights_stay_packed(dtype, axis, block, shape):
    stored = [constant(x) for x in (levels(dtype, 70, 45), floats(*shape), levels(dtype, *shape))]
    for rows in (1, 7):
        assert_stays_packed(
            lambda x: x @ dequantize_linear(*stored, axis=axis, block_size=block), floats(rows, 70)
        )


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 16), (2, 64)])
def test_a_row_that_may_be_rounded_to_bytes_is_exact_if_it_has_bytes_already(dot, bits, block):
    stored = levels(np.uint8, 50, 192 // block, block * bits // 8), floats(50, 192 // block)
    coding = {"K": 190, "N": 50, "bits": bits, "block_size": block, "accuracy_level": 4}
    x = np.maximum(levels(np.int8, 1, 190), -127) / np.float32(16)
    x[0, ::16], x[0, 64:128] = 127 / 16, 0

    def product(x):
        return x @ nbits_weights(*map(constant, stored), **coding)

    assert_stays_packed(product, x)
    assert_cpu_agrees(product, floats(1, 190), tolerance=0.02)


@pytest.mark.parametrize("seed", range(16))
def test_integer_products_are_exact(dot, seed):
    random = np.random.default_rng(seed)
    left, right = (np.dtype(random.choice(["u1", "i1"])) for _ in range(2))
    rows, depth, columns = (
        (1, 2, 19, 7)[seed % 4],
        int(random.integers(1, 700)),
        (3, 16, 40)[seed % 3],
    )
    a, b = levels(left, rows, depth), levels(right, depth, columns)
    zeros = levels(left), levels(right, *[columns] * (seed % 2))
    expected = (a.astype(int) - zeros[0]) @ (b.astype(int) - zeros[1])

    def build(feeds):
        weights = feeds["b"] if seed >= 12 else constant(b)
        return Program(
            {"y": matmul_integer(feeds["a"], weights, feeds["zero"], constant(zeros[1]))}
        )

    compiled, feeds = on_cpu(build), {"a": a, "b": b, "zero": zeros[0]}
    assert_close(compiled(feeds)["y"], expected.astype(np.int32))
    assert all(stretch.native for stretch in compiled.executable(feeds).stretches)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("large", [0, 3, 200])
def test_the_largest_bytes_do_not_saturate(dot, rows, large):
    b = np.clip(levels(np.int8, 400, 24), -64, 64)
    b[0 : 2 * large], b[2 : 2 * large : 4, 5], b[3 : 2 * large : 4, 5] = 127, -128, -128
    a = np.full((rows, 400), 255, np.uint8)
    compiled = on_cpu(lambda feeds: Program({"y": matmul_integer(feeds["a"], constant(b))}))
    assert_close(compiled({"a": a})["y"], a.astype(np.int32) @ b.astype(np.int32))


CONVOLUTIONS = [
    ((2, 3, 11, 9), (20, 3, 5, 3), {"strides": [2, 1], "pads": [2, 1, 0, 1]}),
    ((1, 34, 9, 10), (24, 34, 3, 3), {"pads": [1] * 4}),
    ((1, 62, 7, 7), (6, 31, 3, 3), {"group": 2, "dilations": [2, 1], "pads": [1] * 4}),
    ((2, 12, 20), (12, 1, 3), {"group": 12, "pads": [1, 1]}),
    ((1, 40, 1, 1), (33, 40, 1, 1), {}),
]


@pytest.mark.parametrize(("image", "filters", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_convolutions_are_exact(dot, image, filters, attributes, dtype):
    x, w, zeros = levels(dtype, *image), levels(dtype, *filters), levels(dtype, filters[0])

    def convolved(x, zero):
        return conv_integer(x, constant(w), zero, constant(zeros), **attributes)

    assert_cpu_agrees(convolved, x, levels(dtype))
    centred = x - np.float64(levels(dtype)), w - np.float64(zeros).reshape(-1, *[1] * (w.ndim - 1))
    plain = conv(*map(constant, centred), **attributes).numpy()
    assert_close(convolved(constant(x), constant(levels(dtype))).numpy(), plain.astype(np.int32))


def test_winograd_holds_the_largest_sums_of_bytes():
    x, w = (
        np.full((1, 1826, 8, 8), 255, np.uint8),
        constant(np.full((16, 1826, 3, 3), -128, np.int8)),
    )
    compiled = on_cpu(lambda feeds: Program({"y": conv_integer(feeds["x"], w, pads=[1] * 4)}))
    assert compiled({"x": x})["y"][0, 0, 4, 4] == -128 * 255 * 9 * 1826


def test_dequantised_operands_are_multiplied_as_integers():
    stored = [constant(x) for x in (levels(np.int8, 80, 30), floats(30), np.zeros(30, np.int8))]

    def product(x):
        scale, zero = constant(0.1, np.float32), constant(7, np.uint8)
        return dequantize_linear(x, scale, zero) @ dequantize_linear(*stored)

    assert_cpu_agrees(product, x := levels(np.uint8, 5, 80))
    assert steps_of(lambda x: [product(x)], x)[-1].startswith("integer matmul")


def test_one_executable_multiplies_integers_at_any_size():
    b = levels(np.int8, 30, 20)

    def build(feeds):
        y = matmul_integer(feeds["a"], constant(b), constant(3, np.uint8))
        return Program({"y": y, "z": matmul_integer(feeds["a"], feeds["a"].T)})

    compiled = on_cpu(build)
    for rows in (5, 6, 7, 40, 2, 33):
        feeds = {"a": levels(np.uint8, rows, 30)}
        assert_close(compiled(feeds), eagerly(build, feeds))


PROCESSORS = [
    ("x86_64-unknown-linux-gnu", "znver4", "", "vpdpbusd", "vpdpbusd"),
    ("x86_64-unknown-linux-gnu", "alderlake", "", "vpdpbusd", "vpdpbusd"),
    ("x86_64-unknown-linux-gnu", "haswell", "", "vpmaddwd", "vpmaddubsw"),
    ("x86_64-unknown-linux-gnu", "x86-64-v4", "", "vpmaddwd", "vpmaddwd"),
    ("x86_64-unknown-linux-gnu", "x86-64", "", None, "pmaddwd"),
    ("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod", "sdot", "sdot"),
    ("arm64-apple-darwin23.0.0", "apple-m1", "", "sdot", "sdot"),
    ("aarch64-unknown-linux-gnu", "generic", "+neon", None, "smull"),
]


@pytest.mark.parametrize(("triple", "cpu", "features", "found", "instruction"), PROCESSORS)
def test_each_processor_gets_its_own_inner_loop(
    monkeypatch, triple, cpu, features, found, instruction
):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = Machine(triple, cpu, features)
    assert machine.byte_dot == found
    monkeypatch.setattr(tiles, "LANES", lanes := machine.register_file[0])
    source, _ = tiles.Tile(4, 2, 2, dot=dot_of_bytes(found, lanes)).generate()
    assert machine.selects(instruction, source)


def test_the_backward_pass_reads_the_panels_of_the_forward_one():
    stored = constant(levels(np.uint8, 64, 3, 16)), constant(floats(64, 3))

    def build(feeds):
        weights = nbits_weights(*stored, K=96, N=64, block_size=32)
        return Program({"y": feeds["x"] @ weights @ weights.T})

    forward, backward = on_cpu(build).executable({"x": floats(5, 96)}).steps
    assert forward.action.args.b.buffer is backward.action.args.b.buffer
