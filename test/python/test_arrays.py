"""Arrays from other libraries, `out=`, and how an executable shows itself."""

import array
import inspect

import linfuse
import numpy as np
import torch
from support.checks import data, equal, raises
from support.programs import add

ADDRESS = """func.func @main(%m: memref<3xf32>) -> index {
  %address = memref.extract_aligned_pointer_as_index %m : memref<3xf32> -> index
  return %address : index
}"""


def test_dlpack_and_buffers_are_not_copied():
    exe, tensor, floats = linfuse.compile(ADDRESS), torch.ones(3), array.array("f", [1, 2, 3])
    assert exe(tensor) == tensor.data_ptr()
    assert exe(floats) == floats.buffer_info()[0]


def test_bfloat16_from_pytorch():
    half = torch.full((3,), 0.5, dtype=torch.bfloat16)
    equal(linfuse.compile(add("tensor<3xbf16>"))(half, half), np.ones(3))


def test_out():
    exe, a, b = linfuse.compile(add("tensor<?x67xf32>")), data(37, 67), data(37, 67)
    expected = a + b
    for out in (data(37, 67), data(67, 37).T, torch.zeros(37, 67), b):
        assert exe(a, b, out=out) is out
        equal(np.asarray(out), expected)


def test_out_that_does_not_fit_is_left_alone():
    exe, a = linfuse.compile(add("tensor<?x67xf32>")), data(37, 67)
    for out, reason in [
        (np.zeros((36, 67), np.float32), "shape"),
        (np.zeros((37, 67)), "float64"),
        (np.broadcast_to(np.float32(0), (37, 67)), "read-only"),
    ]:
        with raises(reason):
            exe(a, a, out=out)
        assert not out.any()


def test_repr_and_signature():
    exe = linfuse.compile(add("tensor<?xi8>"), threads=3)
    assert (
        repr(exe)
        == "<linfuse.Executable @main(tensor<?xi8>, tensor<?xi8>) -> tensor<?xi8>, threads=3>"
    )
    assert list(inspect.signature(exe).parameters) == ["arg0", "arg1", "out"]
    (result,) = exe.signature.results
    assert (result.shape, result.dtype) == ((None,), np.int8)
