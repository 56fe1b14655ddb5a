"""LLVM values with Python's operators: computing with them emits code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

BIT, BYTE, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
FLOAT, VOID = ir.FloatType(), ir.VoidType()

Number: TypeAlias = "Value | float"

_builder: ContextVar[Any] = ContextVar("builder")


def builder() -> Any:
    """The `ir.IRBuilder` to which code goes."""
    return _builder.get()


@contextmanager
def emitting(into: Any) -> Iterator[None]:
    token = _builder.set(into)
    try:
        yield
    finally:
        _builder.reset(token)


def _operator(on_floats: str, on_integers: str, *, reflected: bool = False) -> Callable[..., Value]:
    def emit(self: Value, other: Number) -> Value:
        operands = (self.like(other), self) if reflected else (self, self.like(other))
        instruction = getattr(builder(), on_floats if self.is_float else on_integers)
        return Value(instruction(*(operand.ir for operand in operands)))

    return emit


def _comparison(relation: str) -> Callable[..., Value]:
    def emit(self: Value, other: Number) -> Value:
        compare = builder().fcmp_ordered if self.is_float else builder().icmp_signed
        return Value(compare(relation, self.ir, self.like(other).ir))

    return emit


@dataclass(frozen=True, eq=False)
class Value:
    """A float, a signed integer or a bit; or a vector of them."""

    ir: Any

    @property
    def lanes(self) -> int | None:
        return self.ir.type.count if isinstance(self.ir.type, ir.VectorType) else None

    @property
    def element(self) -> Any:
        return self.ir.type.element if self.lanes else self.ir.type

    @property
    def is_float(self) -> bool:
        return bool(self.element == FLOAT)

    def like(self, number: Number) -> Value:
        """`number` with this value's type. A scalar is repeated in every lane."""
        if not isinstance(number, Value):
            number = Value(self.element(float(number) if self.is_float else int(number)))
        return splat(number, self.lanes) if self.lanes and not number.lanes else number

    def to(self, element: Any, instruction: str) -> Value:
        """Converted by an LLVM cast instruction, such as "sitofp" or "bitcast"."""
        target = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(getattr(builder(), instruction)(self.ir, target))

    def regrouped(self, element: Any, lanes: int) -> Value:
        """The same bits as another number of lanes."""
        return Value(builder().bitcast(self.ir, ir.VectorType(element, lanes)))

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "sdiv")
    __rtruediv__ = _operator("fdiv", "sdiv", reflected=True)
    __and__, __or__, __xor__ = (_operator(name, name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = (_operator(name, name) for name in ("shl", "ashr"))
    __lt__, __le__, __gt__, __ge__ = (_comparison(sign) for sign in ("<", "<=", ">", ">="))
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.ir) if self.is_float else builder().neg(self.ir))

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return apply("fabs", self) if self.is_float else select(self < 0, -self, self)


def integer(number: Number) -> Value:
    return number if isinstance(number, Value) else Value(INT64(number))


class _Repeated(ir.Constant):  # type: ignore[misc]
    """A constant vector that is written out once, since lane by lane is slow to print and parse."""

    def __init__(self, vector_type: Any, scalar: Any) -> None:
        self.type, self.constant = vector_type, scalar

    def get_reference(self) -> str:
        return f"splat ({self.constant})"


def splat(scalar: Number, lanes: int) -> Value:
    """A vector with `scalar` in every lane. A Python number becomes float32."""
    value = scalar.ir if isinstance(scalar, Value) else FLOAT(float(scalar))
    vector_type = ir.VectorType(value.type, lanes)
    if isinstance(value, ir.Constant):
        return Value(_Repeated(vector_type, value))
    first = Value(builder().insert_element(vector_type(ir.Undefined), value, INT32(0)))
    return shuffle(first, first, [0] * lanes)


def shuffle(first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """The chosen lanes of the two vectors laid end to end."""
    choice = ir.VectorType(INT32, len(lanes))(list(lanes))
    return Value(builder().shuffle_vector(first.ir, second.ir, choice))


def lane_numbers(element: Any, lanes: int) -> Value:
    return Value(ir.VectorType(element, lanes)(list(range(lanes))))


def select(condition: Value, if_true: Number, if_false: Number) -> Value:
    model = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(model, Value)
    return Value(builder().select(condition.ir, model.like(if_true).ir, model.like(if_false).ir))


def type_suffix(llvm_type: Any) -> str:
    """How LLVM spells a type in the name of an intrinsic, as in `llvm.sqrt.v16f32`."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{type_suffix(llvm_type.element)}"
    return "p0" if isinstance(llvm_type, ir.PointerType) else str(llvm_type.intrinsic_name)


def call(name: str, result_type: Any, *arguments: Any) -> Value:
    """Calls a function by name, declaring it if need be."""
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result_type, [a.type for a in arguments]), name)
    return Value(builder().call(module.globals[name], arguments))


def apply(name: str, first: Value, *others: Number) -> Value:
    """Applies one of LLVM's intrinsics whose operands and result share a type."""
    operands = [first.ir, *(first.like(other).ir for other in others)]
    return call(f"llvm.{name}.{type_suffix(first.ir.type)}", first.ir.type, *operands)


def fma(a: Value, b: Number, c: Number) -> Value:
    """a * b + c, in one instruction where the processor has it."""
    return apply("fmuladd", a, b, c)


class Variable:
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        with builder().goto_entry_block():
            self._place = builder().alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(builder().load(self._place))

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.ir, self._place)


@contextmanager
def loop(start: Number, stop: Number, step: Number = 1) -> Iterator[Value]:
    """Emits `for index in range(start, stop, step)` around the block's code."""
    before = builder().block
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    index = Value(builder().phi(INT64))
    index.ir.add_incoming(integer(start).ir, before)
    builder().cbranch((index < stop).ir, body, after)
    builder().position_at_end(body)
    yield index
    index.ir.add_incoming((index + step).ir, builder().block)
    builder().branch(test)
    builder().position_at_end(after)


def choose(condition: Value, likely: Callable[[], Value], other: Callable[[], Value]) -> Value:
    """Like `select`, but runs only the chosen side."""
    sides = []
    with builder().if_else(condition.ir, likely=True) as blocks:
        for block, emit in zip(blocks, (likely, other), strict=True):
            with block:
                sides.append((emit().ir, builder().block))
    merged = builder().phi(sides[0][0].type)
    for side in sides:
        merged.add_incoming(*side)
    return Value(merged)
