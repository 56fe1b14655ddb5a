"""`OrtValue`: a NumPy array, or what else a graph's value can be, behind ONNX Runtime's methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.arrays import Array, DType
from workbench.compat.onnxruntime.descriptions import element_name
from workbench.compat.onnxruntime.providers import require_cpu
from workbench.errors import ArgumentError, whole_number
from workbench.limits import require_memory

ElementType: TypeAlias = npt.DTypeLike | int
"""NumPy's, or a number of `onnx.TensorProto`."""


class OrtValue:
    """Shares the memory of the array that it is made from, if that is contiguous."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Wraps an array."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise ArgumentError(
                f"An OrtValue is made from a NumPy array, not a {type(numpy_obj).__name__}."
            )
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Self:
        """The same bits in another type of that size, such as uint16 as bfloat16."""
        array, dtype = cls.ortvalue_from_numpy(data).numpy(), dtype_for(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise ArgumentError(f"{array.dtype} cannot be read as {dtype}: their sizes differ.")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> Self:
        """A new tensor of that shape and type."""
        require_cpu(device_type)
        sizes, dtype = checked_shape(shape), dtype_for(element_type)
        require_memory(int(np.prod(sizes, dtype=object)) * dtype.itemsize, "The OrtValue")
        return cls(np.zeros(sizes, dtype))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        """Wraps another library's tensor, by DLPack."""
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The tensor as an array, which shares its memory."""
        if not isinstance(self._content, np.ndarray):
            raise ArgumentError("This OrtValue is no tensor. Get such an output from session.run.")
        return self._content

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrites the tensor with data of the same type and size."""
        mine, given = self.numpy(), np.asarray(data)
        if (given.dtype, given.size) != (mine.dtype, mine.size):
            raise ArgumentError(
                f"The OrtValue holds {mine.dtype} of shape {mine.shape}, and cannot take "
                f"{given.dtype} of shape {given.shape}."
            )
        if not mine.flags.writeable:
            raise ArgumentError("The OrtValue's array is read-only. Make it from a copy.")
        mine[...] = given.reshape(mine.shape)

    def shape(self) -> list[int]:
        """The tensor's dimensions."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """The elements' type, by its number in ONNX."""
        return int(ir.DataType.from_numpy(self.numpy().dtype))

    def data_type(self) -> str:
        """The type's name, such as "tensor(float)"."""
        return _type_name(self._content)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The memory that the tensor takes."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it holds anything."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Whether it holds a tensor."""
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a sequence of tensors."""
        content = self._content
        return isinstance(content, list) and all(isinstance(x, np.ndarray) for x in content)

    def is_sparse_tensor(self) -> bool:
        """Always False."""
        return False

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    """What an OrtValue holds. Anything else is returned as it is."""
    return value._content if isinstance(value, OrtValue) else value  # noqa: SLF001


def require_ortvalue(value: object, what: str) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise ArgumentError(
            f"{what} is a {type(value).__module__}.{type(value).__name__}. Make it with "
            "OrtValue.ortvalue_from_numpy, of workbench.compat.onnxruntime."
        )
    return value


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(whole_number("Each size of shape", size, minimum=0) for size in shape)


def dtype_for(element_type: ElementType) -> DType:
    """Only types whose elements are whole bytes have the same memory here and in ONNX Runtime."""
    try:
        if isinstance(element_type, int):
            onnx_type = ir.DataType(element_type)
        else:
            onnx_type = ir.DataType.from_numpy(np.dtype(element_type))
        if onnx_type.bitwidth >= 8:
            return onnx_type.numpy()
    except (TypeError, ValueError):
        pass
    raise ArgumentError(
        f"The element type must be a numeric one of 8 bits or more, such as np.float32 or "
        f"onnx.TensorProto.FLOAT, not {element_type!r}."
    )


def _type_name(content: Any) -> str:
    match content:
        case np.ndarray():
            return f"tensor({element_name(content.dtype)})"
        case [first, *_]:
            return f"seq({_type_name(first)})"
    return "undefined"
