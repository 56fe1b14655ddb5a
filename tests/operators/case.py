"""A small use of one operator, as a row of a table."""

from dataclasses import dataclass, field

import numpy as np

from tests.support import make_proto, node


@dataclass
class Case:
    """Float inputs and those wrapped in `Fed` are feeds; the others are constants."""

    operator: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    outputs: tuple = (np.float32,)
    oracle: str = "onnxruntime"
    """Or "onnx", the reference evaluator, where onnxruntime lacks the operator or errs."""

    @property
    def id(self):
        return f"{self.operator}-{self.opset}"

    def build(self, dtype=np.float32):
        """The model and its feeds, with float32 replaced by `dtype`."""
        feeds, constants, names = {}, {}, []
        for index, item in enumerate(self.inputs):
            names.append("" if item is None else f"x{index}")
            if item is not None:
                array = np.asarray(item.array if isinstance(item, Fed | Fixed) else item)
                fed = isinstance(item, Fed) or (
                    array.dtype.kind == "f" and not isinstance(item, Fixed)
                )
                array = array.astype(dtype) if array.dtype == np.float32 and fed else array
                (feeds if fed else constants)[names[-1]] = array
        outputs = [(f"y{i}", dtype if t == np.float32 else t) for i, t in enumerate(self.outputs)]
        only = node(self.operator, names, [name for name, _ in outputs], **self.attributes)
        return make_proto([only], feeds, outputs, constants, opset=self.opset), feeds


@dataclass
class Fed:
    """An input that is fed although it is no float."""

    array: np.ndarray


@dataclass
class Fixed:
    """A float input that is a constant, and keeps its type."""

    array: np.ndarray


def case(operator, *inputs, opset=21, outputs=(np.float32,), oracle="onnxruntime", **attributes):
    return Case(operator, inputs, attributes, opset, outputs, oracle)
