"""Generated programs give the right results. build_tools/fuzz.py runs many more of them."""

import pytest
from support.differential import check_buffer_program, check_program


@pytest.mark.parametrize("seed", range(10))
def test_program(seed):
    check_program(seed + 100_000, 1 + seed % 4)


def test_programs_on_buffers():
    fused = [check_buffer_program(seed, 1 + seed % 7) for seed in range(24)]
    assert sum(fused) > len(fused) / 4
