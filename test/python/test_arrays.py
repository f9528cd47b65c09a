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


def test_out_may_be_a_pytorch_tensor_that_numpy_takes_for_read_only(monkeypatch):
    """As NumPy 2.0 takes all that come through DLPack."""
    from_dlpack = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(from_dlpack(x), x.shape))
    exe, out = linfuse.compile(add("tensor<3xf32>")), torch.zeros(3)
    exe(torch.ones(3), torch.ones(3), out=out)
    equal(out, [2, 2, 2])


def test_pytorch_negates_and_conjugates_lazily():
    conjugate = torch.tensor([1 + 2j, 3 + 4j]).conj()
    for lazy, kind, bit in [(conjugate, "complex<f32>", "conj"), (conjugate.imag, "f32", "neg")]:
        exe = linfuse.compile(add(f"tensor<2x{kind}>"))
        equal(exe(lazy, lazy), (lazy + lazy).tolist())
        with raises(f"resolve_{bit}"):
            exe(lazy, lazy, out=lazy)


# The sum and the difference.
TWO = """!t = tensor<?xf32>
func.func @main(%a: !t, %b: !t) -> (!t, !t) {
  %sum = arith.addf %a, %b : !t
  %difference = arith.subf %a, %b : !t
  return %sum, %difference : !t, !t
}"""


def test_plain_arrays_need_no_python(monkeypatch):
    monkeypatch.delattr(linfuse.Executable, "_prepare_and_call")
    exe, donating = linfuse.compile(TWO), linfuse.compile(TWO, donate={1: 0})
    whole = data(400)
    for start in (0, 50, 100, 150, 200):  # On each argument, across both, and apart.
        a, b, out = whole[:100], whole[100:200], (whole[start : start + 100], whole[300:])
        expected = a + b, a - b
        assert all(got is own for got, own in zip(exe(a, b, out=out), out, strict=True))
        equal(out, expected)
    expected = a + b, a - b
    total, difference = donating(a, b, out=(None, out[1]))
    assert total is b and difference is out[1]
    equal((total, difference), expected)


def test_arrays_of_out_may_interleave_but_not_overlap():
    exe, a, b, whole = linfuse.compile(TWO), data(100), data(100), np.zeros(200, np.float32)
    with raises("overlap"):
        exe(a, b, out=(whole[:100], whole[99:199]))
    assert not whole.any()
    exe(a, b, out=[whole[::2], whole[1::2]])
    equal(whole.reshape(100, 2).T, [a + b, a - b])


def test_a_donated_array_comes_back():
    exe, b = linfuse.compile(TWO, donate={0: 1}), np.ones(100, np.float32)
    for state in (np.zeros(100, np.float32), torch.zeros(100), array.array("f", [0] * 100)):
        assert exe(state, b)[1] is state
        assert exe(state, b, out=(None, state))[1] is state
        equal(np.asarray(state), -2 * b)


def test_a_donated_array_that_does_not_fit_is_left_alone():
    exe, b, whole = linfuse.compile(TWO, donate={0: 1}), data(100), np.zeros(200, np.float32)
    for arguments, out, reason in [
        ((np.frombuffer(bytes(400), np.float32), b), None, "read-only"),
        ((whole[::2], b), None, "contiguous"),
        ((whole[:100].view(">f4"), b), None, "byte order"),
        ((whole[:100], whole[99:199]), None, "overlap"),
        ((whole[:100], whole[::2]), None, "overlap"),
        ((whole[:100], b), (whole[50:150], None), "overlap"),
    ]:
        with raises(reason):
            exe(*arguments, out=out)
        assert not whole.any()
