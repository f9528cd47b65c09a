"""Every named op gives what its scalar loops give."""

import linfuse
import numpy as np
import pytest
from linfuse._runtime.samples import sample_arguments
from linfuse._stages.reference import reference_pipeline
from support.named_ops import named_ops

OPS = named_ops()


def signed(sample):
    return 4 * sample - 2 if np.asarray(sample).dtype.kind == "f" else sample


@pytest.mark.parametrize("name", OPS)
def test_named_op(name):
    fused = linfuse.compile(OPS[name], cache=False)
    plain = linfuse.compile(OPS[name], pipeline=reference_pipeline())
    arguments = list(map(signed, sample_arguments(fused.signature)))
    # The longest sum has under a hundred terms of about one.
    np.testing.assert_allclose(fused(*arguments), plain(*arguments), rtol=1e-5, atol=1e-5)
