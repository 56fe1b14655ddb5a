"""Converts a model with ONNX Runtime's tools, at their default settings.

python -m benchmarks.conversions FORM SOURCE TARGET

Runs in the rivals' environment, with its overlay. float16 models keep float32 inputs and outputs.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from benchmarks.engines import Feeds
from benchmarks.streams import image

_CALIBRATION_IMAGES = 16


class _Images(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self._feeds = (image(random, 224) for _ in range(_CALIBRATION_IMAGES))

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def _float16(source: Path, target: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def _four_bits(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def _fused(source: Path, target: Path) -> None:
    optimizer.optimize_model(str(source)).save_model_to_file(str(target))


def _static(form: quantization.QuantFormat, source: Path, target: Path) -> None:
    quantization.quantize_static(source, target, _Images(), quant_format=form)


_FORMS: dict[str, Callable[[Path, Path], None]] = {
    "float16": _float16,
    "4-bit": _four_bits,
    "fused": _fused,
    "int8": quantization.quantize_dynamic,
    "QDQ": partial(_static, quantization.QuantFormat.QDQ),
    "QOperator": partial(_static, quantization.QuantFormat.QOperator),
}

if __name__ == "__main__":
    form, source, target = sys.argv[1:]
    _FORMS[form](Path(source), Path(target))
