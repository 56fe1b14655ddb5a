"""Atomics and the floating-point mode: all that depends on the architecture beyond vector width."""

from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.staging import staged
from workbench.backends.cpu.codegen.target import TARGET
from workbench.backends.cpu.codegen.values import INT32, INT64, VOID, Value, builder, call, integer

_X86 = TARGET.architecture == "x86_64"
_ARM = TARGET.architecture == "aarch64"
_FLUSH_DENORMALS = (1 << 15 | 1 << 6) if _X86 else 1 << 24  # FTZ and DAZ; FZ


@staged
def atomic_load(word: Pointer) -> Value:
    return Value(builder().load_atomic(word.ir, "acquire", 8))


@staged
def atomic_store(word: Pointer, value: Value | int) -> None:
    builder().store_atomic(integer(value).ir, word.ir, "release", 8)


@staged
def atomic_add(word: Pointer, amount: Value | int) -> None:
    builder().atomic_rmw("add", word.ir, integer(amount).ir, "acq_rel")


@staged
def compare_and_swap(word: Pointer, expected: Value | int, new: Value | int) -> Value:
    """Whether the word held `expected`, and so now holds `new`."""
    outcome = builder().cmpxchg(
        word.ir, integer(expected).ir, integer(new).ir, "acq_rel", "acquire"
    )
    return Value(builder().extract_value(outcome, 1))


@staged
def pause() -> None:
    """Tells the processor that this thread is only waiting."""
    if _X86:
        call("llvm.x86.sse2.pause", VOID)
    elif _ARM:
        call("llvm.aarch64.hint", VOID, INT32(1))


def _get_mode() -> Value:
    if _X86:
        slot = _stack_slot()
        call("llvm.x86.sse.stmxcsr", VOID, slot)
        return Value(builder().load(slot)).to(INT64, "zext")
    return call("llvm.aarch64.get.fpcr", INT64) if _ARM else integer(0)


def _set_mode(mode: Value) -> None:
    if _X86:
        slot = _stack_slot()
        builder().store(mode.to(INT32, "trunc").ir, slot)
        call("llvm.x86.sse.ldmxcsr", VOID, slot)
    elif _ARM:
        call("llvm.aarch64.set.fpcr", VOID, mode.ir)


def _stack_slot() -> object:
    with builder().goto_entry_block():
        return builder().alloca(INT32)


@staged
def flush_denormals(flush: Value | int) -> Value:
    """With 1, denormals count as zero from now on, and with 0 they do not. Returns the old mode."""
    mode = _get_mode()
    _set_mode((mode & ~_FLUSH_DENORMALS) | (integer(flush) * _FLUSH_DENORMALS))
    return mode


restore_mode = staged(_set_mode)
