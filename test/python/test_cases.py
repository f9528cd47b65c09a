"""The programs in test/cases give their stored results."""

import linfuse
import pytest
from support.cases import CASES, check
from support.targets import of_width


@pytest.mark.parametrize(("threads", "vector_bits"), [(2, 512), (2, 256), (1, 128)])
@pytest.mark.parametrize("source", CASES, ids=lambda path: path.stem)
def test_case(source, threads, vector_bits):
    function = linfuse.compile(source, threads=threads, target=of_width(vector_bits, threads))
    check(function, source, calls=2)  # The second call meets whatever the first left behind.
