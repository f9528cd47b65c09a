"""Generated programs give what scalar loops give. build_tools/fuzz.py runs many more of them."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.differential import check_buffer_program, check_tensor_program

SEEDS = st.integers(0, 2**32)
LENGTHS = st.integers(1, 7)  # A failure shrinks to the shortest start of its program.


@settings(max_examples=100)
@given(SEEDS, LENGTHS)
@example(3935, 6)  # One row of what is staged is larger than its share of the cache.
@example(6345, 1)  # Of two accumulators in a reduction that is cut, only one starts from a fill.
def test_programs_on_tensors(seed, length):
    check_tensor_program(seed, length)


def test_programs_on_buffers():
    fused = []

    @settings(max_examples=60)
    @given(SEEDS, LENGTHS)
    def check(seed, length):
        fused.append(check_buffer_program(seed, length))

    check()
    assert sum(fused) > len(fused) / 4
