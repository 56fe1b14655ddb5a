"""ONNX Runtime's quantisation tools. No other module imports that package.

int8 weights use seven bits (`reduce_range`). With all eight, that runtime's sums overflow on x86
processors without VNNI, and the file would give other results there than anywhere else.
"""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import onnx

from workbench.arrays import Array
from workbench.errors import ModelError, WorkbenchError

_BLOCK_SIZE = 32
_one_at_a_time = threading.Lock()


def static(
    model: onnx.ModelProto,
    bits: int,
    nodes: list[str],
    batches: Sequence[Mapping[str, Array]],
    per_channel: bool,
) -> onnx.ModelProto:
    """QDQ, with 8-bit activations."""
    with _tools() as path:
        from onnxruntime.quantization import QuantType, quantize_static

        pending = iter(batches)
        quantize_static(
            model,
            path,
            SimpleNamespace(get_next=lambda: next(pending, None)),
            op_types_to_quantize=list({x.op_type for x in model.graph.node if x.name in nodes}),
            nodes_to_quantize=nodes,
            per_channel=per_channel,
            reduce_range=bits == 8,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8 if bits == 8 else QuantType.QInt4,
            # Scores that are rounded tie, and cannot outgrow the range of the calibration.
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
        )
        return onnx.load(path)


def dynamic(model: onnx.ModelProto, kept: list[str]) -> onnx.ModelProto:
    with _tools() as path:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(
            model, path, per_channel=True, reduce_range=True, nodes_to_exclude=_also_as_matmul(kept)
        )
        return onnx.load(path)


def blockwise(model: onnx.ModelProto, kept: list[str]) -> onnx.ModelProto:
    """MatMulNBits, with 4 bits."""
    with _tools():
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        tool = MatMulNBitsQuantizer(
            model, block_size=_BLOCK_SIZE, nodes_to_exclude=_also_as_matmul(kept)
        )
        tool.model.replace_gemm_with_matmul()
        tool.process()
        return model


def halved(model: onnx.ModelProto, kept: list[str]) -> onnx.ModelProto:
    """float16 inside, between the same inputs and outputs."""
    with _tools():
        from onnxruntime.transformers.float16 import convert_float_to_float16

        result: onnx.ModelProto = convert_float_to_float16(
            model, keep_io_types=True, node_block_list=kept
        )
        return result


def _also_as_matmul(names: list[str]) -> list[str]:
    """The tools turn a Gemm into a MatMul of another name before they look at the list."""
    return [*names, *(f"{name}_MatMul" for name in names)]


@contextmanager
def _tools() -> Iterator[Path]:
    """Yields a path for the result. The tools configure the root logger unless it has a handler."""
    with _one_at_a_time, TemporaryDirectory() as folder:
        root, handler = logging.getLogger(), logging.NullHandler()
        root.addHandler(handler)
        try:
            yield Path(folder, "quantized.onnx")
        except ImportError as error:
            raise WorkbenchError(
                f"Quantising needs ONNX Runtime's tools ({error}). Install them with: "
                "pip install onnxruntime"
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # they have no class of their own
            raise ModelError(
                f"ONNX Runtime's tools cannot quantise this model: {error}. Try another kind, or "
                "name the node with keep_float=[...]."
            ) from error
        finally:
            root.removeHandler(handler)
