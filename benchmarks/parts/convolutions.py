"""Single convolutions beside ONNX Runtime: each layer shape of SqueezeNet 1.1 and ResNet-50."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.bench import Bench
from benchmarks.engines import Job
from benchmarks.processes import ORT, OURS
from benchmarks.report import Ratio, Table, at_least, milliseconds, times

_WANTED_MEAN, _WANTED_LOWEST = 1, 0.6
_ROUND_SECONDS = 0.05


@dataclass(frozen=True)
class Layer:
    """On one square image."""

    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    padded: bool = True
    bias: bool = False

    def __str__(self) -> str:
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        return (
            f"{self.window}×{self.window}, {self.channels} → {self.filters} at {self.side}{stride}"
        )


def squeezenet() -> Iterator[Layer]:
    channels = 64
    yield Layer(224, 3, channels, 3, stride=2, padded=False, bias=True)
    for side, squeezed in [(55, 16), (27, 32), (13, 48), (13, 64)]:
        for _ in range(2):
            yield Layer(side, channels, squeezed, 1, bias=True)
            yield from (Layer(side, squeezed, 4 * squeezed, size, bias=True) for size in (1, 3))
            channels = 8 * squeezed
    yield Layer(13, channels, 1000, 1, bias=True)


def resnet50() -> Iterator[Layer]:
    """Two blocks of each stage; further ones repeat the second."""
    side, channels = 56, 64
    yield Layer(224, 3, channels, 7, stride=2)
    for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        yield Layer(side, channels, 4 * width, 1, stride)  # the shortcut
        for block_stride in (stride, 1):
            yield Layer(side, channels, width, 1)
            yield Layer(side, width, width, 3, block_stride)
            side, channels = side // block_stride, 4 * width
            yield Layer(side, width, channels, 1)


# A detector's first layer, whose output outgrows the caches, and two that are all overhead.
_EXTREMES = Layer(416, 3, 64, 3), Layer(7, 3, 8, 3), Layer(3, 2, 4, 1)
LAYERS = list(dict.fromkeys([*squeezenet(), *resnet50(), *_EXTREMES]))


def write(layer: Layer, folder: Path) -> Job:
    random, window = np.random.default_rng(0), [layer.window] * 2
    x = random.standard_normal((1, layer.channels, layer.side, layer.side), np.float32)
    weights = {"w": random.standard_normal((layer.filters, layer.channels, *window), np.float32)}
    if layer.bias:
        weights["b"] = random.standard_normal(layer.filters, np.float32)
    pads, strides = [layer.window // 2 if layer.padded else 0] * 4, [layer.stride] * 2
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", *weights], ["y"], pads=pads, strides=strides)],
        "convolution",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    job = Job(str(layer), folder)
    folder.mkdir(exist_ok=True)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), job.model)
    np.savez(folder / "data.npz", x=x[None])
    return job


def measure(bench: Bench) -> Iterator[Table]:
    each = Table("Each convolution", ["ms", OURS.name, ORT.name, "Ratio", "Share of peak"])
    ratios = []
    for index, layer in enumerate(LAYERS):
        job = write(layer, bench.scratch / f"convolution_{index}")
        race = bench.race({OURS: job, ORT: job}, seconds=_ROUND_SECONDS)
        ratios.append(race.ratio)
        share = f"{bench.share_of_peak(job, race):.0%}"
        each.add(job.name, *map(milliseconds, race.seconds.values()), times(race.ratio), share)
    yield each

    summary = Table("Convolutions", [f"{len(LAYERS)} shapes", "Ratio", "Wanted"])
    for name, ratio, wanted in [
        ("geometric mean", geometric_mean(ratios), _WANTED_MEAN),
        ("lowest", min(ratios), _WANTED_LOWEST),
    ]:
        summary.add(name, *at_least(ratio, wanted))
        summary.ratios.append(Ratio(f"convolutions, {name}", ratio, wanted))
    yield summary
