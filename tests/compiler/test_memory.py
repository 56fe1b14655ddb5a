import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workbench.compiler.memory import ArenaUse, plan_memory
from workbench.compiler.views import Buffer

SIZES = st.integers(0, 999) | st.sampled_from([64, 640])


@given(st.lists(st.tuples(SIZES, st.integers(0, 9), st.integers(0, 9)), max_size=25))
def test_buffers_that_are_alive_together_never_overlap(specs):
    lives = {Buffer(size): range(min(a, b), max(a, b) + 1) for size, a, b in specs}
    uses = [[b for b, life in lives.items() if step in (life[0], life[-1])] for step in range(10)]
    offsets, size = plan_memory(list(map(ArenaUse, uses)))
    for step in range(10):
        owners = np.zeros(size, int)
        for buffer in (buffer for buffer, life in lives.items() if step in life):
            assert offsets[buffer] + buffer.nbytes <= size
            owners[offsets[buffer] : offsets[buffer] + buffer.nbytes] += 1
        assert owners.max(initial=0) <= 1


def test_a_buffer_gets_the_memory_of_the_last_one_of_its_size():
    first, small, second = Buffer(4096), Buffer(64), Buffer(4096)
    offsets, _ = plan_memory([ArenaUse([first]), ArenaUse([small]), ArenaUse([small, second])])
    assert offsets[second] == offsets[first]


def test_memory_that_would_grow_cold_does_not_wait_for_its_size():
    first, huge, second = Buffer(1 << 20), Buffer(1 << 30), Buffer(1 << 20)
    _, size = plan_memory([ArenaUse([first]), ArenaUse([huge]), ArenaUse([second])])
    assert size == huge.nbytes
