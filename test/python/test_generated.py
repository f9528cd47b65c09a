"""Generated programs give the right results. build_tools/fuzz.py runs many more of them."""

import pytest
from support.differential import check_buffer_program, check_program, dynamic_program


@pytest.mark.parametrize("seed", range(150))
def test_program(seed):
    check_program(seed, 1 + seed % 4)


@pytest.mark.parametrize("seed", range(18))
def test_program_of_dynamic_sizes(seed):
    check_program(seed, 1 + seed % 2, dynamic_program)


def test_programs_on_buffers():
    fused = [check_buffer_program(seed, 1 + seed % 7) for seed in range(24)]
    assert sum(fused) > len(fused) / 4
