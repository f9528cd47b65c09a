"""TOSA against the arithmetic of its specification."""

import linfuse
import numpy as np
import pytest
from support.checks import build, equal, raises

RANDOM = np.random.default_rng(0)
NO_SHIFT = np.int8([0])


def type_of(array):
    kind = {"f": "f", "i": "i", "u": "ui"}[array.dtype.kind]
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{kind}{8 * array.itemsize}>"


def constant(name, array):
    values, of = f'dense<"0x{array.tobytes().hex()}">', type_of(array)
    return f'{name} = "tosa.const"() {{values = {values} : {of}}} : () -> {of}'


def program(x, *steps):
    """A chain of ops on `x`. A step is an op, its constants, its attributes and a like result."""
    lines, last = [], type_of(x)
    for number, (op, constants, attributes, result) in enumerate(steps):
        names, types = (
            [f"%c{number}_{n}" for n in range(len(constants))],
            list(map(type_of, constants)),
        )
        made = list(map(constant, names, constants))
        operands, signature = ", ".join([f"%v{number}", *names]), ", ".join([last, *types])
        last = type_of(result)
        call = f"%v{number + 1} = tosa.{op} {operands} {{{attributes}}} : ({signature}) -> {last}"
        lines.append(" ".join([*made, call]))
    head = f"func.func @main(%v0: {type_of(x)}) -> {last} {{"
    return "\n".join([head, *lines, f"return %v{len(steps)} : {last} }}"])


def noise(*shape):
    return RANDOM.integers(-128, 128, shape, np.int8)


WINDOW = (
    "acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, "
    "stride = array<i64: 1, 1>"
)


def rescaling(is_per_channel):
    return (
        f"per_channel = {str(is_per_channel).lower()}, rounding_mode = DOUBLE_ROUND, "
        "scale32 = true, input_unsigned = false, output_unsigned = false"
    )


def test_a_quantized_convolution_is_one_kernel():
    x, w, bias = noise(1, 14, 14, 32), noise(32, 3, 3, 32), noise(32).astype(np.int32)
    times, shift = RANDOM.integers(2**30, 2**31, 32), RANDOM.integers(39, 42, 32)
    padded = np.pad(x.astype(int) + 7, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    sums = np.einsum("nyxchw,fhwc->nyxf", windows, w.astype(int) - 2) + bias
    rounding = (1 << shift - 1) + np.where(sums < 0, -(2**30), 2**30)
    y = np.clip((sums * times + rounding >> shift) + 5, -100, 127).astype(np.int8)
    text = program(
        x,
        ("conv2d", [w, bias, np.int8([-7]), np.int8([2])], WINDOW, np.int32(sums)),
        (
            "rescale",
            [np.int32(times), np.int8(shift), np.int32([0]), np.int8([5])],
            rescaling(True),
            y,
        ),
        ("clamp", [], "min_val = -100 : i8, max_val = 127 : i8", y),
    ).replace("14x32xi8>", "14x32x!quant.uniform<i8:f32, 0.5:-7>>")
    equal(build(text)(x), y)
    (kernel,) = linfuse.explain(text).kernels
    assert kernel.vectorized
    named = {(op.line, op.name) for op in kernel.ops}
    assert named == {(2, "tosa.conv2d"), (3, "tosa.rescale"), (4, "tosa.clamp")}


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_a_rescale_rounds_exactly_at_every_large_shift(mode):
    shift = np.arange(33, 63)
    times = np.r_[2**31 - 1, 2**30, 0, RANDOM.integers(2**30, 2**31, 27)]
    ties = np.outer(np.arange(-9, 10, 2), 2.0 ** (shift - 1) / np.maximum(times, 1))
    near = np.concatenate([ties + n for n in range(-2, 3)] + [ties * 1e30])
    x = near.clip(-(2**31), 2**31 - 1).astype(int)
    nudge = np.where(x < 0, -(2**30), 2**30) * (mode == "DOUBLE_ROUND")
    y = np.int32(x * times + (1 << shift - 1) + nudge >> shift)
    constants = [np.int32(times), np.int8(shift), *np.int32([[0], [0]])]
    step = "rescale", constants, rescaling(True).replace("DOUBLE_ROUND", mode), y
    equal(build(program(np.int32(x), step))(np.int32(x)), y)


BYTES, ENDS = np.uint8([0, 200, 255]), np.float32([[-np.inf, -np.inf], [np.inf, np.inf]])
PIXEL, FLOATS = np.int8([[[[9, -3]]]]), np.float32([np.nan, np.inf, 1])
# What upstream's passes alone get wrong: the argument, and the step with its result.
MENDED = {
    "unsigned to integer": (BYTES, "cast", [], "", np.int32(BYTES)),
    "float to unsigned": (np.float32([-9, 199.6, 1e9]), "cast", [], "", BYTES),
    "unsigned constant": (BYTES, "add", [BYTES], "", BYTES + BYTES),
    "unsigned rescale": (
        *(BYTES, "rescale", [np.int32([2**30]), np.int8([30]), np.uint8([128]), np.int8([0])]),
        *(rescaling(False), np.int8([-128, 72, 127])),
    ),
    "maximum": (ENDS, "reduce_max", [], "axis = 1 : i32", ENDS[:, :1]),
    "minimum": (ENDS, "reduce_min", [], "axis = 1 : i32, nan_mode = IGNORE", ENDS[:, :1]),
    "times zero": (
        FLOATS,
        "mul",
        [np.zeros(3, "f"), NO_SHIFT],
        "",
        np.float32([np.nan, np.nan, 0]),
    ),
    "padded pixel": (
        *(
            PIXEL,
            "depthwise_conv2d",
            [PIXEL.reshape(1, 1, 2, 1), np.int32([0]), *np.int8([[1], [2]])],
        ),
        *(WINDOW, np.pad(np.int32([[[[56, 20]]]]), [(0, 0), (1, 1), (1, 1), (0, 0)])),
    ),
}


@pytest.mark.parametrize("name", MENDED)
def test_one_op(name):
    x, *step = MENDED[name]
    np.testing.assert_array_equal(build(program(x, step))(x), step[-1], strict=True)


def test_unsigned_arithmetic_is_refused_and_its_advice_works():
    wide = np.int16(BYTES)
    with raises("<source>:2:", "tosa.clamp on unsigned", "wider signless", "tosa.cast"):
        build(program(BYTES, ("clamp", [], "min_val = 9 : ui8, max_val = 210 : ui8", BYTES)))
    clamp = "clamp", [], "min_val = 9 : i16, max_val = 210 : i16", wide
    equal(build(program(BYTES, ("cast", [], "", wide), clamp))(BYTES), [9, 200, 210])


def test_an_unranked_tensor_is_refused_and_its_advice_works():
    text = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = tosa.abs %x : (tensor<3xf32>) -> tensor<*xf32>
      %z = tosa.identity %y : (tensor<*xf32>) -> tensor<3xf32>
      return %z : tensor<3xf32>
    }"""
    with raises("<source>:2:", "cannot run tosa.abs", "ranked tensors"):
        build(text)
    equal(build(text.replace("*", "3"))(np.float32([-1, 0, 2])), [1, 0, 2])


def test_control_flow_and_a_variable():
    run = build("""!n = tensor<i32>
    !truth = tensor<i1>
    tosa.variable @calls = dense<0> : !n
    func.func @main(%limit: !n) -> !n {
      %one = "tosa.const"() {values = dense<1> : !n} : () -> !n
      %power = tosa.while_loop (%x = %one) : (!n) -> !n {
        %is_less = tosa.greater %limit, %x : (!n, !n) -> !truth
        tosa.yield %is_less : !truth
      } do {
      ^bb0(%x: !n):
        %twice = tosa.add %x, %x : (!n, !n) -> !n
        tosa.yield %twice : !n
      }
      %calls = tosa.variable_read @calls : !n
      %more = tosa.add %calls, %one : (!n, !n) -> !n
      tosa.variable_write @calls, %more : !n
      %is_power = tosa.equal %power, %limit : (!n, !n) -> !truth
      %y = tosa.cond_if %is_power : !truth -> !n {
        tosa.yield %more : !n
      } else {
        tosa.yield %power : !n
      }
      return %y : !n
    }""")
    assert [run(limit) for limit in (100, 64, -5, 1)] == [128, 2, 1, 4]
