"""What a kernel is, and the instruction that calls one.

A kernel is `kernel(args, chunk, scratch)`. It does one chunk of an instruction's work; chunks
are independent, and may run on any thread. `scratch` is that thread's own memory. A kernel that
returns True stops the run; its instruction must have a single chunk.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Any, TypeAlias, get_args, get_type_hints

import numba
from llvmlite import ir

from workbench.backends.cpu.codegen import library
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.staging import compiling, inline, staged
from workbench.backends.cpu.codegen.values import BYTE, FLOAT, INT32, INT64, Value, builder, integer
from workbench.compiler.views import Buffer, View
from workbench.sizes.arithmetic import alike, is_symbolic, late

# An argument is a pointer inside a kernel. When planning, it is given as a View, as a dense
# array that may be late, or as a sequence of integers and Views, which becomes a table.
Floats: TypeAlias = Annotated[Any, FLOAT]
Integers: TypeAlias = Annotated[Any, INT64]
ShortIntegers: TypeAlias = Annotated[Any, INT32]
Bytes: TypeAlias = Annotated[Any, BYTE]
Vector: TypeAlias = Any

SCRATCH_BYTES = 96 << 10
"""What an instruction gets unless it asks for more."""
MAX_SCRATCH_BYTES = 512 << 10

# Handing a chunk to another thread costs about a microsecond, so it should hold several.
CYCLES_PER_CHUNK = 12_000
MAX_CHUNKS = 256


@late
def chunk_count(items: int, cycles_per_item: float) -> int:
    """Into how many chunks to divide `items`. It never depends on the number of threads.

    It is even if the items allow, so that two threads meet in the middle at every step.
    """
    chunks = int(items * cycles_per_item / CYCLES_PER_CHUNK)
    return max(1, min(chunks + chunks % 2, MAX_CHUNKS, items)) if chunks > 1 else 1


@late
def chunk_size(items: int, cycles_per_item: float) -> int:
    """How many of `items` go into a chunk."""
    return max(1, ceil_div(items, chunk_count(items, cycles_per_item)))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@late
def power_of_two_within(limit: int) -> int:
    """The greatest, but at least 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


@cache
def _announce() -> None:
    """Once in a process. numba takes seconds, and silence would look like a hang."""
    if sys.stderr:  # `print` writes its newline apart, which Jupyter can show as an empty error
        sys.stderr.write("Compiling kernels for this processor. They are kept for next time.\n")


_names: set[str] = set()


@dataclass(frozen=True, eq=False)
class NativeFunction:
    """numba code from int64 arguments to an int64, compiled on first use and cached on disk."""

    name: str
    function: Callable[..., int]

    def __post_init__(self) -> None:
        assert self.name not in _names, "machine code is cached by name, so each needs its own"
        _names.add(self.name)

    def generate(self) -> tuple[str, str]:
        _announce()
        arguments = [numba.int64] * self.function.__code__.co_argcount
        native = numba.cfunc(numba.int64(*arguments), error_model="numpy", forceinline=True)
        with compiling():
            compiled = native(self.function)
        return compiled.inspect_llvm(), compiled.native_name

    @cached_property
    def address(self) -> int:
        return library.address_of(self.name, self.generate)


def read_record(record: Any, address: Value) -> Any:
    """Emits the reading of a NamedTuple, each of whose fields takes one 64-bit word."""
    hints = get_type_hints(record, include_extras=True).values()

    def field(word: Value, hint: Any) -> Value | Pointer:
        if hint is float:
            return word.to(INT32, "trunc").to(FLOAT, "bitcast")
        return word if hint is int else Pointer.at(word, get_args(hint)[1])

    words = Pointer.at(address, INT64)
    return record(*(field(words[index], hint) for index, hint in enumerate(hints)))


def record_reader(record: Any) -> Callable[..., Any]:
    """`read_record` for numba code."""
    return staged(lambda address: read_record(record, address))


@staged
def floats_at(address: Value) -> Pointer:
    return Pointer.at(address, FLOAT)


@staged
def integers_at(address: Value) -> Pointer:
    return Pointer.at(address, INT64)


@staged
def address_of(pointer: Pointer) -> Value:
    return pointer.address


@staged
def call_address(function: Value, arguments: tuple[Value | Pointer | int, ...]) -> Value:
    """Calls a native function from int64 arguments to an int64. Pointers pass as addresses."""
    words = [(a.address if isinstance(a, Pointer) else integer(a)).ir for a in arguments]
    signature = ir.FunctionType(INT64, [INT64] * len(words))
    return Value(builder().call(Pointer.at(function, signature).ir, words))


@staged
def _status(stop: Value | None) -> Value:
    return integer(0) if stop is None else stop.to(INT64, "zext")


def kernel(body: Callable[[Any, int, Floats], bool | None], name: str = "") -> NativeFunction:
    """Makes a kernel of numba code. Kernels that share their code need a `name` each."""
    read = record_reader(get_type_hints(body)["args"])
    run = inline(body)

    def entry(arguments: int, chunk: int, scratch: int) -> Any:
        return _status(run(read(arguments), chunk, floats_at(scratch)))

    return NativeFunction(name or body.__name__, entry)


@dataclass(frozen=True)
class Instruction:
    """A kernel, its arguments (a NamedTuple), and how many chunks its work has."""

    kernel: NativeFunction
    args: tuple[Any, ...]
    chunks: int = 1
    overwrites: Sequence[tuple[Buffer, Buffer]] = ()
    """Pairs of an input and an output that may have the same memory."""
    name: str = ""
    """For profiles, if the kernel's own says too little."""
    scratch_bytes: int = SCRATCH_BYTES

    def __post_init__(self) -> None:
        assert self.scratch_bytes <= MAX_SCRATCH_BYTES
        if is_symbolic(self.scratch_bytes):
            object.__setattr__(self, "scratch_bytes", MAX_SCRATCH_BYTES)

    @property
    def label(self) -> str:
        return self.name or self.kernel.name


def overwrites(inputs: Sequence[View], outputs: Sequence[View]) -> list[tuple[Buffer, Buffer]]:
    """For a kernel that reads each element before it writes the one in the same position."""
    return [
        (source.buffer, output.buffer)
        for output in outputs
        for source in inputs
        if source.dtype.itemsize == output.dtype.itemsize
        and alike(source.buffer.nbytes, output.buffer.nbytes)
        and all(
            replace(view, buffer=output.buffer).coincides_with(output)
            for view in (*inputs, *outputs)
            if view.buffer in (source.buffer, output.buffer)
        )
    ]
