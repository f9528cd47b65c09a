"""Arguments that do not fit, and unusual arrays that do."""

import numpy as np
from support.checks import adds, build, data, equal, file, raises
from support.programs import BUFFERS, FULL, MATMULS, add


def test_wrong_argument_count():
    exe = build(add())
    for count in (0, 1, 3):
        with raises(r"\b(2|two)\b"):
            exe(*[data(37, 67)] * count)
    adds(exe)


def test_wrong_dtype():
    exe = build(add())
    for dtype, name in [(np.float64, "f64|float64"), (np.int32, "i32|int32"), (object, "object")]:
        with raises("f32|float32", name):
            exe(data(37, 67), data(37, 67, dtype=dtype))


def test_wrong_rank_or_shape():
    exe = build(add())
    for shape in [(), (37 * 67,), (37, 67, 1), (67, 37), (37, 68), (1, 67)]:
        with raises(r"37\D+67|rank|dimension"):
            exe(data(37, 67), data(*shape))
    with raises():
        build(BUFFERS)(data(389, 521), data(389, 521), data(388, 521))


def test_argument_is_not_an_array():
    exe, a = build(add()), data(37, 67)
    for value in (None, "text", 1.5, [[1.0], [1.0, 2.0]], a.tolist()):
        with raises("argument 1"):
            exe(a, value)


def test_wrong_scalar():
    exe = build(FULL)
    for value in (None, "7", 1.5, 2**40, data(2, dtype=np.int32)):
        with raises():
            exe(2, 3, value)
    equal(exe(2, 3, -7), np.full((2, 3), -7))


def test_dynamic_sizes_disagree():
    exe = build(add("tensor<?x?xf32>"))
    for shape in [(36, 67), (37, 68), (1, 67)]:
        with raises():
            exe(data(37, 67), data(*shape))
    adds(exe)
    with raises():
        build(MATMULS)(data(37, 68), data(67, 67))


# Unusual arrays.


def test_strided_inputs():
    exe = build(add())
    adds(exe, np.asfortranarray(data(37, 67)))
    adds(exe, data(80, 140)[1:75:2, 3:137:2])
    adds(exe, data(37, 67)[::-1, ::-1], data(37, 67)[:, ::-1])


def test_broadcast_input():
    row, column = np.broadcast_to(data(67), (37, 67)), np.broadcast_to(data(37, 1), (37, 67))
    adds(build(add()), row, column)


def test_unaligned_input():
    exe = build(add())
    for offset in (1, 4):
        a = np.frombuffer(bytearray(offset + 37 * 67 * 4), np.float32, offset=offset)
        a[:] = data(37 * 67)
        adds(exe, a.reshape(37, 67))
    records = np.zeros((37, 67), [("tag", np.uint8), ("value", np.float32)])  # Five bytes apart.
    records["value"] = data(37, 67)
    adds(exe, records["value"])


def test_read_only_input():
    pages = np.memmap(file(data(37, 67).tobytes()), np.float32, "r", shape=(37, 67))
    adds(build(add()), pages)


def test_byte_swapped_input():
    adds(build(add()), data(37, 67, dtype=np.dtype(np.float32).newbyteorder()))


def test_empty_input():
    exe = build(add("tensor<?x?xf32>"))
    adds(exe, data(0, 67))
    adds(exe, data(37, 0))


def test_read_only_memref():
    exe, out = build(BUFFERS), data(389, 521)
    before, out.flags.writeable = out.copy(), False
    with raises("read.?only|writ"):
        exe(data(389, 521), data(389, 521), out)
    equal(out, before, "the read-only array")


def test_non_contiguous_memref():
    exe, a, b = build(BUFFERS), data(389, 521), data(389, 521)
    for part in (np.s_[:389, :521], np.s_[:389, ::2], np.s_[520:131:-1, :521]):
        whole = data(521, 1042)
        expected = whole.copy()
        exe(a, b, whole[part])
        expected[part] = a + a + b
        equal(whole, expected, "the array behind the view")


def test_same_array_twice():
    a = data(131, 131)
    expected = a @ a @ a
    equal(build(MATMULS)(a, a), expected)
    adds(build(add("tensor<?x?xf32>")), a, a)
    exe, b, out = build(BUFFERS), data(389, 521), data(389, 521)
    exe(b, b, out)  # Memrefs that are only read may always overlap.
    equal(out, 3 * b, "the output")


def test_overlapping_memrefs():
    exe, b = build(BUFFERS), data(389, 521)
    for shift in (0, 1, 200):
        whole = data(589, 521)
        expected = whole.copy()
        with raises("argument 0", "argument 2", "overlap"):
            exe(whole[:389], b, whole[shift : shift + 389])
        equal(whole, expected, f"the buffer, with the output {shift} rows past the input,")


def test_an_unknown_vector_width(monkeypatch):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "wide")
    with raises("LINFUSE_VECTOR_BITS", "wide"):
        build(add())
