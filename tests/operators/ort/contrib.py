"""One node of ONNX Runtime's own domain, and the checks that each such operator goes through."""

from dataclasses import dataclass, field

import numpy as np
from onnx import helper

import workbench as wb
from tests.support import (
    assert_close,
    assert_gradients_match_differences,
    floats,
    make_proto,
    node,
    run_onnxruntime,
)


def contrib_proto(nodes, feeds, outputs, constants=None, **options):
    proto = make_proto(nodes, feeds, outputs, constants, **options)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def contrib(operator, inputs, outputs, **attributes):
    return node(operator, inputs, outputs, domain="com.microsoft", **attributes)


class Draw:
    """Seeded choices and arrays."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(value, None)

    def floats(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def ints(self, low, high, *shape, dtype=np.int32):
        """Both bounds can occur."""
        return self.random.integers(low, high + 1, shape).astype(dtype)


@dataclass
class Use:
    """Inputs and attributes that are None are absent, and so are outputs without a type."""

    operator: str
    inputs: dict
    attributes: dict = field(default_factory=dict)
    outputs: tuple = (np.float32,)
    constants: tuple = ()
    """The inputs that are not fed."""

    def build(self, dtype=np.float32):
        """The model and its feeds, with float32 replaced by `dtype`."""
        given = {name: np.asarray(x) for name, x in self.inputs.items() if x is not None}
        given = {name: x.astype(dtype) if x.dtype == "f" else x for name, x in given.items()}
        types = [dtype if kind == np.float32 else kind for kind in self.outputs]
        outputs = {f"y{index}": kind for index, kind in enumerate(types) if kind}
        inputs = [name if name in given else "" for name in self.inputs]
        while not inputs[-1]:
            inputs.pop()
        results = [f"y{index}" if kind else "" for index, kind in enumerate(types)]
        attributes = {name: x for name, x in self.attributes.items() if x is not None}
        only = contrib(self.operator, inputs, results, **attributes)
        constants = {name: given.pop(name) for name in self.constants if name in given}
        return contrib_proto([only], given, outputs.items(), constants), given

    def run(self, dtype=np.float32):
        proto, feeds = self.build(dtype)
        return wb.load(proto).run(feeds)

    def expected(self):
        return run_onnxruntime(*self.build())


def assert_agrees(use, expected=None, tolerance=2e-5):
    """With onnxruntime, on both engines, and on the CPU without a step in NumPy."""
    (proto, feeds), expected = use.build(), expected or use.expected()
    assert_close(wb.load(proto, engine="reference").run(feeds), expected, tolerance)
    assert_close((model := wb.load(proto)).run(feeds), expected, tolerance)
    assert not model.profile(feeds).numpy_steps


def assert_differentiates(use):
    """Finite differences check float64, and that checks the compiled float32."""
    wide, wide_feeds = use.build(np.float64)
    assert_gradients_match_differences(wide, wide_feeds)
    (proto, feeds), exact = use.build(), wb.load(wide, engine="reference")
    seeds = {name: floats(*y.shape) for name, y in exact.run(wide_feeds).items() if y.dtype == "d"}
    expected = {name: x.astype("f") for name, x in exact.gradients(wide_feeds, seeds).items()}
    assert expected
    assert_close(wb.load(proto).gradients(feeds, seeds), expected, 1e-4)
