"""What takes a software adapter many minutes. `make test-gpu` runs it."""

import numpy as np
import pytest

import workbench as wb
from tests.backends import test_seam as seam
from tests.backends.cpu.test_attention import both_ways, operands
from tests.backends.gpu.support import (
    assert_convolution_agrees,
    assert_gpu_agrees,
    assert_random_network_agrees,
    published_convolutions,
    with_gradients,
)
from tests.engine import test_sizes as sizes
from tests.operators.cases import CASES
from tests.support import assert_close, floats
from workbench.backends.gpu.kernels import products
from workbench.backends.reference.backend import REFERENCE
from workbench.primitives.attention.attend import Attend
from workbench.primitives.convolution import Convolve
from workbench.primitives.windows import Slide

pytestmark = pytest.mark.gpu


@pytest.mark.outside_data
@pytest.mark.parametrize("number", range(43))
def test_the_layers_of_squeezenet_and_resnet(number, outside_data):
    assert_convolution_agrees(published_convolutions(outside_data)[number])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_every_operator_and_its_gradient(case):
    proto, feeds = case.build()
    model, reference = wb.load(proto, device="gpu"), wb.load(proto, engine="reference")
    assert_close(model.run(feeds), outputs := reference.run(feeds))
    if feeds and np.float32 in case.outputs:
        seeds = {name: floats(*y.shape) for name, y in outputs.items() if y.dtype == np.float32}
        assert_close(model.gradients(feeds, seeds), reference.gradients(feeds, seeds))


@pytest.mark.parametrize("tile", [*products._TILES, products._LARGE], ids=str)
def test_every_tile(tile, monkeypatch):
    monkeypatch.setattr(products, "_is_best", lambda candidate, sizes: candidate == tile)
    assert_gpu_agrees(lambda a, b: [a @ b, b.T @ a.T], floats(2, 150, 45), floats(2, 45, 133))


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    random, window = np.random.default_rng(seed), []
    for _ in range(1 + seed % 3):
        taps, stride, dilation, outputs = random.integers(1, 5, 4).tolist()
        reach, start = (outputs - 1) * stride + (taps - 1) * dilation + 1, -int(random.integers(3))
        size = max(reach + start + int(random.integers(-1, 3)), 1)
        window.append(Slide(size, outputs, taps, stride, dilation, start))
    groups, channels, filters = random.choice([1, 2, 5], 3).tolist()
    x = floats(2, groups * channels, *(slide.size for slide in window))
    w = floats(groups * filters, channels, *(slide.taps for slide in window))
    assert_gpu_agrees(with_gradients(Convolve(tuple(window), groups)), x, w)


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (33, 31), (5, 130)])
def test_attention_both_ways_with_masks(queries, keys, safe):
    arrays = operands(queries, keys, 40, 7, batch=2, shared=2)
    bias, keep = floats(2, 1, queries, keys), np.float32(floats(queries, keys) > -0.5)
    bias[0, :, 1:2] = np.finfo(np.float32).min
    bias[1, :, 2:3] = -np.inf if safe else 0
    assert_gpu_agrees(both_ways(Attend(0.2, safe)), *arrays, bias, keep)


@pytest.mark.parametrize("seed", range(3, 19))
def test_deeper_random_networks(seed):
    assert_random_network_agrees(seed, depth=4)


@pytest.mark.parametrize("seed", [1, 2, 5, 7])
def test_random_networks_at_many_sizes(seed, gpu, monkeypatch):
    monkeypatch.setattr(sizes, "CPU", gpu)
    sequences = [(2, 2, 32), (3, 33, 32), (1, 70, 32), (8, 5, 32), (2, 130, 32)]
    images = [(4, 3, 4, 4), (2, 3, 7, 16), (3, 3, 17, 5), (2, 3, 9, 33)]
    for layer, shapes, axes in [
        (sizes.Stretchable.sequence_layer, sequences, (True, True, False)),
        (sizes.Network.image_layer, images, (True, False, True, True)),
    ]:
        free = {"x": axes} if seed % 2 else {}
        sizes.assert_any_order_agrees(sizes.network(seed, layer), sizes.calls_for(shapes), free)


@pytest.mark.parametrize(
    "job", ["checkpoints", "snapshots", "time_travel", "edits", "buffers", "steering", "exports"]
)
def test_a_job_on_a_session(job, gpu, tmp_path):
    losses = []
    for backend in (REFERENCE, gpu):
        seam.fit(session := seam.new_session(backend))
        getattr(seam, job)(session, tmp_path)
        seam.fit(session)
        losses.append(session.history.loss)
    np.testing.assert_allclose(*losses, rtol=1e-3)
