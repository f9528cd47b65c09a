"""What generated programs have found, each in its smallest form and with the right value."""

import linfuse
import ml_dtypes
import numpy as np
import pytest
from linfuse._stages.reference import reference_pipeline
from support.checks import build, data, equal


@pytest.fixture(params=["default", "reference"])
def run(request):
    """Runs a function, given as its parameters, its result's type, and a body that defines %r."""

    def run(parameters, result, body, *arguments):
        constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(4))
        source = f"func.func @main({parameters}) -> {result} {{\n{constants}\n{body}\n"
        source += f"return %r : {result}\n}}"
        pipeline = reference_pipeline() if request.param == "reference" else None
        return linfuse.compile(source, threads=2, pipeline=pipeline, cache=False)(*arguments)

    return run


def test_a_loop_may_change_the_size_of_what_was_cast(run):
    body = """%start = tensor.cast %x : tensor<2xf32> to tensor<?xf32>
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %start) -> tensor<?xf32> {
      %longer = tensor.concat dim(0) %t, %x : (tensor<?xf32>, tensor<2xf32>) -> tensor<?xf32>
      scf.yield %longer : tensor<?xf32>
    }"""
    x = data(2)
    equal(run("%x: tensor<2xf32>, %n: index", "tensor<?xf32>", body, x, 2), np.tile(x, 3))


def test_a_strided_slice_may_keep_one_unit_dimension_and_drop_another(run):
    body = """%r = tensor.extract_slice %x[3, 0, 1] [1, 1, %c1] [%step, 2, %step]
        : tensor<7x?x2xf32> to tensor<1x?xf32>"""
    x = data(7, 1, 2)
    equal(run("%x: tensor<7x?x2xf32>, %step: index", "tensor<1x?xf32>", body, x, 3), x[3, :, 1:])


def test_the_size_of_a_strided_view_may_turn_out_to_be_one(run):
    body = """%one = arith.subi %c3, %c2 : index
    %v = memref.subview %x[%c1, 0, 0] [1, %c2, %one] [%step, %step, %step]
        : memref<?x5x2xf32> to memref<?x?xf32, strided<[?, ?], offset: ?>>
    %r = memref.alloc(%c2, %one) : memref<?x?xf32>
    memref.copy %v, %r : memref<?x?xf32, strided<[?, ?], offset: ?>> to memref<?x?xf32>"""
    x = data(2, 5, 2)
    equal(run("%x: memref<?x5x2xf32>, %step: index", "memref<?x?xf32>", body, x, 3), x[1, ::3, :1])


def test_a_masked_write_keeps_the_other_elements(run):
    body = """%lanes = arith.constant dense<7.0> : vector<2xf32>
    %mask = vector.constant_mask [1] : vector<2xi1>
    %r = vector.transfer_write %lanes, %x[%c0], %mask : vector<2xf32>, tensor<2xf32>"""
    equal(run("%x: tensor<2xf32>", "tensor<2xf32>", body, np.float32([1, 5])), [7, 5])


def test_a_transposed_write_keeps_the_other_elements(run):
    body = """%lanes = arith.constant dense<7.0> : vector<1x2xf32>
    %r = vector.transfer_write %lanes, %x[%c0, %c0]
        {permutation_map = affine_map<(i, j) -> (j, i)>} : vector<1x2xf32>, tensor<1x2xf32>"""
    equal(run("%x: tensor<1x2xf32>", "tensor<1x2xf32>", body, np.float32([[1, 5]])), [[7, 5]])


def test_a_write_within_a_mask_may_be_to_a_cast_argument(run):
    body = """%lanes = arith.constant dense<7.0> : vector<2xf32>
    %mask = vector.constant_mask [1] : vector<2xi1>
    %t = tensor.cast %x : tensor<3xf32> to tensor<?xf32>
    %r = vector.mask %mask { vector.transfer_write %lanes, %t[%c1] : vector<2xf32>, tensor<?xf32> }
        : vector<2xi1> -> tensor<?xf32>"""
    x = np.float32([1, 2, 3])
    equal(run("%x: tensor<3xf32>", "tensor<?xf32>", body, x), [1, 7, 3])
    equal(x, [1, 2, 3], "the argument")


def test_a_row_of_a_vector_may_be_chosen_in_the_call(run):
    body = """%rows = arith.constant dense<[[1, 2], [3, 4]]> : vector<2x2xi32>
    %row = vector.extract %rows[%i] : vector<2xi32> from vector<2x2xi32>
    %r = vector.reduction <add>, %row : vector<2xi32> into i32"""
    assert run("%i: index", "i32", body, 1) == 7


def test_an_extended_product_of_vectors_of_two_dimensions(run):
    body = """%v = vector.broadcast %x : i8 to vector<2x2xi8>
    %low, %high = arith.mului_extended %v, %v : vector<2x2xi8>
    %r = vector.extract %high[1, 1] : i8 from vector<2x2xi8>"""
    assert run("%x: i8", "i8", body, 100) == 100 * 100 >> 8


def test_the_carry_of_a_sum_of_indices(run):
    assert run("%x: index", "i1", "%sum, %r = arith.addui_extended %x, %x : index, i1", -1)


@pytest.mark.parametrize(
    ("op", "of", "result", "argument", "expected"),
    [
        ("isinf", "f32", "i1", np.inf, True),
        ("isnan", "f64", "i1", 1.0, False),
        ("cttz", "index", "index", 24, 3),
    ],
)
def test_math_on_one_scalar(run, op, of, result, argument, expected):
    assert run(f"%x: {of}", result, f"%r = math.{op} %x : {of}", argument) == expected


def test_an_atomic_region_on_floats(run):
    body = """%r = memref.generic_atomic_rmw %m[%c1] : memref<2xf32> {
    ^bb0(%old: f32):
      %new = arith.addf %old, %old : f32
      memref.atomic_yield %new : f32
    }"""
    m = np.float32([1, 5])
    assert run("%m: memref<2xf32>", "f32", body, m) == 5
    equal(m, [1, 10])


def test_a_transpose_of_no_dimensions(run):
    body = "%r = linalg.transpose ins(%x : tensor<f32>) outs(%y : tensor<f32>) permutation = []"
    arguments = np.array(3, np.float32), np.array(0, np.float32)
    assert run("%x: tensor<f32>, %y: tensor<f32>", "tensor<f32>", body, *arguments) == 3


@pytest.mark.parametrize(
    ("result", "op", "shape"),
    [
        ("?", "tensor.collapse_shape %x [[0, 1]] : !x into !r", (0,)),
        ("0x?", "linalg.add ins(%x, %x : !x, !x) outs(%x : !x) -> !r", (0, 3)),
        ("0x?", "tensor.cast %x : !x to !r", (0, 3)),
        ("?x0", "tensor.reshape %x(%shape) : (!x, tensor<2xi64>) -> !r", (5, 0)),
        ("2x?", "tensor.pad %x low[2, 0] high[0, 0] PADDING : !x to !r", (2, 3)),
        ("0x?", "tensor.pad %x low[0, 1] high[0, 0] PADDING : !x to !r", (0, 4)),
    ],
)
def test_an_op_on_a_tensor_without_elements(run, result, op, shape):
    of, result = "tensor<0x?xf32>", f"tensor<{result}xf32>"
    op = op.replace("PADDING", "{ ^bb0(%i: index, %j: index): tensor.yield %one : f32 }")
    body = f"""%shape = arith.constant dense<[5, 0]> : tensor<2xi64>
    %one = arith.constant 1.0 : f32
    %r = {op.replace("!x", of).replace("!r", result)}"""
    equal(run(f"%x: {of}", result, body, data(0, 3)), np.ones(shape))


def test_a_power_of_a_narrow_float_rounds_once(run):
    body = """%three = arith.constant dense<3.0> : tensor<64xbf16>
    %r = math.powf %x, %three : tensor<64xbf16>"""
    x = np.arange(129, 193).astype(ml_dtypes.bfloat16)
    expected = (x.astype(np.float64) ** 3).astype(x.dtype)
    equal(run("%x: tensor<64xbf16>", "tensor<64xbf16>", body, x), expected)


def test_two_results_may_take_slices_of_one_producer():
    source = """!part = tensor<11xf32>
    func.func @main(%x: tensor<12xf32>, %at: index) -> (!part, tensor<10xf32>) {
      %p = math.absf %x : tensor<12xf32>
      %a = tensor.extract_slice %p[1] [11] [1] : tensor<12xf32> to !part
      %b = tensor.extract_slice %p[0] [11] [1] : tensor<12xf32> to !part
      %sum = arith.addf %a, %b : !part
      %c = tensor.extract_slice %p[%at] [10] [1] : tensor<12xf32> to tensor<10xf32>
      %negated = arith.negf %c : tensor<10xf32>
      return %sum, %negated : !part, tensor<10xf32>
    }"""
    x = data(12)
    total, negated = linfuse.compile(source, threads=3)(x, 2)
    equal(total, abs(x[1:]) + abs(x[:-1]))
    equal(negated, -abs(x[2:]))


def test_a_view_with_steps_may_drop_one_of_two_unit_dimensions(run):
    body = """%v = memref.subview %x[0, 1, 0] [4, 1, 1] [1, 1, 2]
        : memref<4x2x1xf32> to memref<4x1xf32, strided<[2, 2], offset: 1>>
    %r = memref.load %v[%c2, %c0] : memref<4x1xf32, strided<[2, 2], offset: 1>>
    memref.store %r, %v[%c0, %c0] : memref<4x1xf32, strided<[2, 2], offset: 1>>"""
    x = np.arange(8, dtype=np.float32).reshape(4, 2, 1)
    assert run("%x: memref<4x2x1xf32>", "f32", body, x) == 5
    equal(x.ravel(), [0, 5, 2, 3, 4, 5, 6, 7])


def test_a_bound_argument_may_have_no_elements():
    source = "!t = tensor<3x0xf32>\nfunc.func @main(%x: !t) -> !t { return %x : !t }"
    assert linfuse.compile(source, constants={0: data(3, 0)})().shape == (3, 0)


def test_an_expansion_into_sizes_that_a_later_cast_makes_known(run):
    body = """%n = tensor.dim %x, %c0 : tensor<?x?xf32>
    %m = tensor.dim %x, %c1 : tensor<?x?xf32>
    %wide = tensor.expand_shape %x [[0, 1], [2, 3]] output_shape [%c1, %n, %c1, %m]
        : tensor<?x?xf32> into tensor<?x?x?x?xf32>
    %t = tensor.collapse_shape %wide [[0, 1], [2], [3]] : tensor<?x?x?x?xf32> into tensor<?x?x?xf32>
    %r = tensor.cast %t : tensor<?x?x?xf32> to tensor<7x1x2xf32>"""
    x = data(7, 2)
    equal(run("%x: tensor<?x?xf32>", "tensor<7x1x2xf32>", body, x), x[:, None])


@pytest.mark.parametrize(("dim", "other"), [(0, (0, 2)), (1, (3, 0))])
def test_a_concatenation_may_end_in_nothing(run, dim, other):
    of, result = "tensor<{}x{}xf32>".format(*other), "tensor<3x2xf32>"
    body = f"%r = tensor.concat dim({dim}) %x, %y : ({result}, {of}) -> {result}"
    x = data(3, 2)
    equal(run(f"%x: {result}, %y: {of}", result, body, x, data(*other)), x)


def test_a_region_may_have_a_block_that_is_never_reached(run):
    body = """%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %x) -> tensor<2xf32> {
      %next = scf.execute_region -> tensor<2xf32> {
        cf.cond_br %holds, ^on, ^never
      ^never:
        ub.unreachable
      ^on:
        %sum = arith.addf %t, %x : tensor<2xf32>
        scf.yield %sum : tensor<2xf32>
      }
      scf.yield %next : tensor<2xf32>
    }"""
    signature, x = ("%x: tensor<2xf32>, %holds: i1", "tensor<2xf32>"), data(2)
    equal(run(*signature, body, x, True), 3 * x)
    with pytest.raises(linfuse.ExecutionError, match=r"reached ub\.unreachable"):
        run(*signature, body, x, False)


def test_two_copies_of_an_empty_tensor_of_dynamic_sizes():
    source = "!t = tensor<0x?xf32>\nfunc.func @main(%x: !t) -> (!t, !t) { return %x, %x : !t, !t }"
    assert [result.shape for result in linfuse.compile(source)(data(0, 5))] == [(0, 5)] * 2


def test_a_dynamic_fill_may_lose_its_only_reader(run):
    body = """%blank = tensor.empty(%n, %n) : tensor<?x?xf32>
    %full = linalg.fill ins(%x : f32) outs(%blank : tensor<?x?xf32>) -> tensor<?x?xf32>
    %r = tensor.extract %full[%c1, %c0] : tensor<?x?xf32>"""
    assert run("%x: f32, %n: index", "f32", body, 5.0, 3) == 5


def test_a_loop_that_never_runs_may_have_tiles_of_a_negative_size(run):
    body = """%r = scf.for %i = %c3 to %end step %c3 iter_args(%t = %x) -> tensor<1x4xi32> {
      %n = affine.min affine_map<(i) -> (1 - i, 3)>(%i)
      %tile = tensor.extract_slice %t[%i, 0] [%n, 4] [1, 1] : tensor<1x4xi32> to tensor<?x4xi32>
      %twice = arith.addi %tile, %tile : tensor<?x4xi32>
      %next = tensor.insert_slice %twice into %t[%i, 0] [%n, 4] [1, 1]
          : tensor<?x4xi32> into tensor<1x4xi32>
      scf.yield %next : tensor<1x4xi32>
    }"""
    x = data(1, 4, dtype=np.int32)
    equal(run("%x: tensor<1x4xi32>, %end: index", "tensor<1x4xi32>", body, x, 1), x)


def test_a_part_whose_size_is_known_only_from_its_slice(run):
    body = """%n = tensor.dim %x, %c1 : tensor<2x?xf32>
    %copy = bufferization.alloc_tensor() copy(%x) : tensor<2x?xf32>
    %whole = tensor.insert_slice %copy into %y[1, 0, 1] [1, 2, %n] [1, 1, 1]
        : tensor<2x?xf32> into tensor<2x2x5xf32>
    %r = arith.negf %whole : tensor<2x2x5xf32>"""
    x, y = data(2, 3), data(2, 2, 5)
    expected = y.copy()
    expected[1, :, 1:4] = x
    found = run("%x: tensor<2x?xf32>, %y: tensor<2x2x5xf32>", "tensor<2x2x5xf32>", body, x, y)
    equal(found, -expected)


def test_a_new_destination_may_be_yielded_in_place_of_a_constant(run):
    body = """%buffer = memref.alloc() : memref<2xf32>
    bufferization.materialize_in_destination %x in writable %buffer
        : (tensor<2xf32>, memref<2xf32>) -> ()
    %view = bufferization.to_tensor %buffer restrict writable : memref<2xf32> to tensor<2xf32>
    %r = scf.if %is_new -> tensor<2xf32> {
      %empty = tensor.empty() : tensor<2xf32>
      %new = bufferization.materialize_in_destination %view in %empty
          : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      scf.yield %new : tensor<2xf32>
    } else {
      %constant = arith.constant dense<[3.0, 4.0]> : tensor<2xf32>
      scf.yield %constant : tensor<2xf32>
    }"""
    x = np.float32([1, 2])
    equal(run("%x: tensor<2xf32>, %is_new: i1", "tensor<2xf32>", body, x, True), x)


def test_a_slice_of_nothing_may_have_a_dynamic_size(run):
    body = """%none = tensor.cast %x : tensor<?x?xf32> to tensor<0x1xf32>
    %negated = arith.negf %none : tensor<0x1xf32>
    %open = tensor.cast %negated : tensor<0x1xf32> to tensor<?x1xf32>
    %at = tensor.dim %open, %c0 : tensor<?x1xf32>
    %r = tensor.extract_slice %open[%at, 0] [%n, 1] [1, 1] : tensor<?x1xf32> to tensor<?x1xf32>"""
    x = np.zeros((0, 1), np.float32)
    assert run("%x: tensor<?x?xf32>, %n: index", "tensor<?x1xf32>", body, x, 0).shape == (0, 1)
    with pytest.raises(linfuse.ExecutionError):
        run("%x: tensor<?x?xf32>, %n: index", "tensor<?x1xf32>", body, x, 1)


def test_a_callee_may_hold_a_resource_of_rank_0():
    source = """func.func private @five() -> tensor<i32> attributes {no_inline} {
      %five = arith.constant dense_resource<five> : tensor<i32>
      return %five : tensor<i32>
    }
    func.func @main() -> tensor<i32> {
      %five = call @five() : () -> tensor<i32>
      return %five : tensor<i32>
    }
    {-# dialect_resources: {builtin: {five: "0x0400000005000000"}} #-}"""
    assert linfuse.compile(source, cache=False)() == 5


def test_a_view_may_step_backwards(run):
    body = """%back = memref.subview %m[5, 1] [3, 1] [-1, 1]
        : memref<12x3xf32> to memref<3x1xf32, strided<[-3, 1], offset: 16>>
    %r = memref.load %back[%i, %i] : memref<3x1xf32, strided<[-3, 1], offset: 16>>
    memref.store %r, %back[%c2, %i] : memref<3x1xf32, strided<[-3, 1], offset: 16>>"""
    m = np.arange(36, dtype=np.float32).reshape(12, 3)
    expected = m.copy()
    expected[3, 1] = 16
    assert run("%m: memref<12x3xf32>, %i: index", "f32", body, m, 0) == 16
    equal(m, expected)


def test_a_loop_may_concatenate_tensors_without_elements(run):
    body = """%zero = arith.subi %step, %step : index
    %none = affine.min affine_map<(d) -> (d, 1)>(%zero)
    %one = arith.constant 1.0 : f32
    %part = tensor.splat %one[%none, %width, %none] : tensor<?x?x?xf32>
    %known = tensor.cast %part : tensor<?x?x?xf32> to tensor<0x?x?xf32>
    %start = tensor.cast %known : tensor<0x?x?xf32> to tensor<?x?x?xf32>
    %r = scf.for %i = %none to %n step %step iter_args(%t = %start) -> tensor<?x?x?xf32> {
      %wider = tensor.concat dim(1) %part, %t
          : (tensor<?x?x?xf32>, tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
      scf.yield %wider : tensor<?x?x?xf32>
    }"""
    found = run("%step: index, %width: index, %n: index", "tensor<?x?x?xf32>", body, 1, 5, 2)
    assert found.shape == (0, 15, 0)


def test_a_sum_of_everything_beside_a_whole_result_is_vector_code():
    source = """!t = tensor<37x21xf32>
    #each = affine_map<(i, j) -> (i, j)>
    func.func @main(%x: !t, %start: tensor<f32>) -> (!t, tensor<f32>) {
      %r:2 = linalg.generic {indexing_maps = [#each, #each, affine_map<(i, j) -> ()>],
          iterator_types = ["reduction", "reduction"]}
          ins(%x : !t) outs(%x, %start : !t, tensor<f32>) {
      ^bb0(%in: f32, %out: f32, %total: f32):
        %square = arith.mulf %in, %in : f32
        %sum = arith.addf %total, %square : f32
        linalg.yield %square, %sum : f32, f32
      } -> (!t, tensor<f32>)
      return %r#0, %r#1 : !t, tensor<f32>
    }"""
    x = data(37, 21)
    y, total = build(source)(x, np.ones((), np.float32))
    equal(y, x * x)
    equal(total, 1 + (x * x).sum())
    assert not linfuse.explain(source).unvectorized


def test_a_decoded_contraction_reads_another():
    exe = build("""!m = tensor<32x32xi32>
    func.func @main(%a: tensor<32x32xi8>, %b: !m) -> !m {
      %first = linalg.matmul ins(%a, %b : tensor<32x32xi8>, !m) outs(%b : !m) -> !m
      %second = linalg.matmul ins(%a, %first : tensor<32x32xi8>, !m) outs(%first : !m) -> !m
      return %second : !m
    }""")
    a, b = data(32, 32, dtype=np.int8), data(32, 32, dtype=np.int32)
    equal(exe(a, b), (b + a @ b) + a @ (b + a @ b))


@pytest.mark.parametrize(("first", "step"), [(0, 2), (4, -2)])
def test_a_slice_of_known_sizes_with_a_step_backwards(run, first, step):
    body = f"""%part = tensor.cast %y : tensor<1x3x3xf32> to tensor<?x3x?xf32>
    %r = tensor.insert_slice %part into %x[%c2, {first}, 0, 0] [%c1, 3, %n, 1] [1, {step}, %c1, -1]
      : tensor<?x3x?xf32> into tensor<6x?x3x1xf32>"""
    whole, x, y = "tensor<6x?x3x1xf32>", data(6, 5, 3, 1), data(1, 3, 3)
    found = run(f"%x: {whole}, %y: tensor<1x3x3xf32>, %n: index", whole, body, x, y, 3)
    x[2, first::step, :, 0] = y[0]
    equal(found, x)


def test_deinterleaving_float8(run):
    of = "tensor<4xf8E5M2>"
    body = f"""%pad = arith.constant 0.0 : f8E5M2
    %all = vector.transfer_read %x[%c0], %pad : {of}, vector<4xf8E5M2>
    %even, %odd = vector.deinterleave %all : vector<4xf8E5M2> -> vector<2xf8E5M2>
    %half = vector.transfer_write %even, %x[%c0] : vector<2xf8E5M2>, {of}
    %r = vector.transfer_write %odd, %half[%c2] : vector<2xf8E5M2>, {of}"""
    x = np.array([1, 2, 3, 4], ml_dtypes.float8_e5m2)
    equal(run(f"%x: {of}", of, body, x), x[[0, 2, 1, 3]])
