"""Native code that runs a table of instructions, sharing their chunks with the pool's workers.

Threads meet on a *board* of 64-bit words. The caller deals each thread a queue of neighbouring
chunks, so that it meets the same data in its cache at every step. A thread that runs out steals
from the far end of another's. The caller waits for chunks, never for threads: a worker that is
asleep or descheduled delays nobody.
"""

from typing import NamedTuple

from workbench.backends.cpu.codegen.processor import (
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
    flush_denormals,
    pause,
    restore_mode,
)
from workbench.backends.cpu.codegen.staging import inline
from workbench.backends.cpu.kernel import (
    Integers,
    NativeFunction,
    call_address,
    integers_at,
    record_reader,
)


class TableRow(NamedTuple):
    """One row of the table."""

    kernel: int
    args: int
    chunks: int


ENTRY_BYTES = 8 * len(TableRow._fields)
_read_entry = record_reader(TableRow)

# Words of the board. Those that threads write have a cache line each.
LINE = 8
THREADS, YIELD_FUNCTION, CLOSING = range(3)
BUSY, DONE, QUEUES = (LINE * line for line in range(1, 4))

# A queue is one word, so that one atomic operation claims a chunk: first chunk, then end.
# The next words, which so come with the same cache line, are the address of the entry and whether
# its executable flushes denormals.
_HALF = 32
_LOW = (1 << _HALF) - 1

_AGAIN = 2  # from the last instruction of a loop, whose first begins the call

_SPINS_BEFORE_YIELD = 256
# Longer than most chunks take: on a busy machine, a caller that yields loses a whole time slice.
_CALLER_SPINS_BEFORE_YIELD = 4096
_YIELDS_BEFORE_SLEEP = 40


@inline
def _claim(queue: Integers, from_front: bool) -> int:
    """A chunk that is now ours, or -1."""
    while True:
        word = atomic_load(queue)
        first, end = word >> _HALF, word & _LOW
        if first >= end:
            return -1
        if compare_and_swap(queue, word, word + (1 << _HALF) if from_front else word - 1):
            return first if from_front else end - 1  # type: ignore[no-any-return]


@inline
def _work(board: Integers, thread: int, scratch: int) -> int:
    """Runs chunks until none is left, and returns how many.

    A worker whose own queue was empty steals nothing. The caller may be dealing just then, and
    the two would swap their chunks, and so the data in their caches.
    """
    finished = 0
    for turn in range(board[THREADS]):
        owner = thread + turn if thread + turn < board[THREADS] else thread + turn - board[THREADS]
        queue = board + QUEUES + LINE * owner
        chunk = _claim(queue, turn == 0)
        while chunk >= 0:
            # Read only now: the caller cannot move on while we hold a chunk.
            entry = _read_entry(queue[1])
            if thread and not finished:
                flush_denormals(queue[2])
            call_address(entry.kernel, (entry.args, chunk, scratch))
            finished += 1
            chunk = _claim(queue, turn == 0)
        if thread and not finished:
            break
    if finished:
        atomic_add(board + DONE, finished)
    return finished


@inline
def _wait(board: Integers, spins: int, patience: int) -> None:
    """Spins, but now and then lets another program have the core."""
    if spins % patience:
        pause()
    else:
        call_address(board[YIELD_FUNCTION], ())


@inline
def _share(board: Integers, entry_address: int, chunks: int, scratch: int, flush: int) -> None:
    board[DONE] = 0
    for thread in range(board[THREADS]):
        first, end = chunks * thread // board[THREADS], chunks * (thread + 1) // board[THREADS]
        queue = board + QUEUES + LINE * thread
        queue[1] = entry_address
        queue[2] = flush
        atomic_store(queue, first << _HALF | end)
    _work(board, 0, scratch)
    spins = 0
    while atomic_load(board + DONE) < chunks:
        spins += 1
        _wait(board, spins, _CALLER_SPINS_BEFORE_YIELD)


def _run(table: int, count: int, scratch: int, board_address: int, flush: int) -> int:
    """Returns how many instructions passed: `count`, unless one stopped the run."""
    board = integers_at(board_address)
    # If another caller has the workers, this one works alone.
    sharing = board_address != 0 and compare_and_swap(board + BUSY, 0, 1)
    mode = flush_denormals(flush)
    passed = 0
    while passed < count:
        entry = _read_entry(table + passed * ENTRY_BYTES)
        if entry.chunks == 1:
            status = call_address(entry.kernel, (entry.args, 0, scratch))
            if status == _AGAIN:
                passed = -1
            elif status:
                break
        elif sharing:
            _share(board, table + passed * ENTRY_BYTES, entry.chunks, scratch, flush)
        else:
            for chunk in range(entry.chunks):
                call_address(entry.kernel, (entry.args, chunk, scratch))
        passed += 1
    restore_mode(mode)
    if sharing:
        atomic_store(board + BUSY, 0)
    return passed


class RepeatArgs(NamedTuple):
    table: Integers
    counter: int  # positions count the table's words
    rounds: int
    rounds_per_call: int
    going: Integers  # a zero there ends the loop early
    cursors: int
    positions: Integers
    steps: Integers


_read_repeat = record_reader(RepeatArgs)


def _repeat(address: int, chunk: int, scratch: int) -> int:
    """Ends a round by moving the cursors. Now and then it stops, so that Ctrl-C is heard."""
    args = _read_repeat(address)
    done = args.table[args.counter] + 1
    ends = done >= args.rounds or args.going[0] == 0
    rounds = 1 - done if ends else 1  # at the end, back to the start
    for i in range(args.cursors):
        args.table[args.positions[i]] += rounds * args.steps[i]
    if ends:
        args.table[args.counter] = 0
        return 0
    args.table[args.counter] = done
    return _AGAIN if done % args.rounds_per_call else 1


def _serve(board_address: int, thread: int, scratch: int) -> int:
    """A worker's life awake. It returns once no executable has run for a moment."""
    board = integers_at(board_address)
    mode = flush_denormals(1)
    spins = idle = 0
    while idle < _SPINS_BEFORE_YIELD * _YIELDS_BEFORE_SLEEP and not atomic_load(board + CLOSING):
        spins = 1 if _work(board, thread, scratch) else spins + 1
        idle = 0 if atomic_load(board + BUSY) else idle + 1
        _wait(board, spins, _SPINS_BEFORE_YIELD)
    restore_mode(mode)
    return 0


run = NativeFunction("run", _run)
repeat = NativeFunction("repeat", _repeat)
serve = NativeFunction("serve", _serve)
