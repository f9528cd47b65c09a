"""Race ONNX Runtime on `int8`: a matmul of 1024 cubed, and ResNet-18's 3 by 3 layers.

It needs `onnx` and `onnxruntime` beside linfuse. Activations are unsigned and weights signed, which
is ONNX Runtime's fastest mix, unless a case says otherwise. Images have their channels last, and
each layer ends in its rescaling to bytes. Times are medians, of rounds that they take by turns.
"wrong" is the share of results that differ from exact arithmetic.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import linfuse
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from timing import by_turns

RANDOM = np.random.default_rng(0)
# The side and the channels of the image, the filters, and the stride.
LAYERS = [
    *((56, 64, 64, 1), (56, 64, 128, 2), (28, 128, 128, 1), (28, 128, 256, 2)),
    *((14, 256, 256, 1), (14, 256, 512, 2), (7, 512, 512, 1)),
]
ZERO_POINT = 128


@dataclass(frozen=True)
class Case:
    source: str
    nodes: list[onnx.NodeProto]  # From the names of `given` and `bound` to "y".
    given: dict[str, np.ndarray]
    bound: dict[str, np.ndarray]  # linfuse's function takes them after those given, in order.
    attributes: dict[str, np.ndarray]  # The constants that only ONNX has as tensors.
    exact: np.ndarray


def noise(dtype: type[np.integer], *shape: int) -> np.ndarray:
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def matmul(activations: type[np.integer], is_bound: bool) -> Case:
    """Its operands are widened by ops of their own."""
    a, b = noise(activations, 1024, 1024), noise(np.int8, 1024, 1024)
    source = f"""!byte = tensor<1024x1024xi8>
    !word = tensor<1024x1024xi32>
    func.func @main(%a: !byte, %b: !byte) -> !word {{
      %x = arith.{"extui" if activations is np.uint8 else "extsi"} %a : !byte to !word
      %w = arith.extsi %b : !byte to !word
      %zeros = arith.constant dense<0> : !word
      %y = linalg.matmul ins(%x, %w : !word, !word) outs(%zeros : !word) -> !word
      return %y : !word
    }}"""
    given, bound = ({"a": a}, {"b": b}) if is_bound else ({"a": a, "b": b}, {})
    nodes = [helper.make_node("MatMulInteger", ["a", "b"], ["y"])]
    return Case(source, nodes, given, bound, {}, np.float64(a) @ np.float64(b))


def layer(side: int, channels: int, filters: int, stride: int) -> Case:
    x, w = noise(np.uint8, 1, side, side, channels), noise(np.int8, filters, channels, 3, 3)
    bias, out = noise(np.int16, filters).astype(np.int32), side // stride
    scales = np.float32(RANDOM.uniform(1, 2, filters) / (800 * channels**0.5))
    source = f"""!image = tensor<1x{side}x{side}x{channels}xi8>
    !padded = tensor<1x{side + 2}x{side + 2}x{channels}xi8>
    !filters = tensor<{filters}x{channels}x3x3xi8>
    !bias = tensor<{filters}xi32>
    !scales = tensor<{filters}xf32>
    !sums = tensor<1x{out}x{out}x{filters}xi32>
    !result = tensor<1x{out}x{out}x{filters}xi8>
    #all = affine_map<(n, i, j, f) -> (n, i, j, f)>
    func.func @main(%x: !image, %w: !filters, %bias: !bias, %scales: !scales) -> !result {{
      %edge = arith.constant {ZERO_POINT} : i8
      %zero_point = arith.constant {ZERO_POINT} : i32
      %least = arith.constant {-ZERO_POINT}.0 : f32
      %most = arith.constant {255 - ZERO_POINT}.0 : f32
      %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {{
      ^bb0(%n: index, %i: index, %j: index, %c: index):
        tensor.yield %edge : i8
      }} : !image to !padded
      %blank = tensor.empty() : !sums
      %first = linalg.broadcast ins(%bias : !bias) outs(%blank : !sums) dimensions = [0, 1, 2]
      %sums = linalg.generic {{indexing_maps = [
          affine_map<(n, i, j, f, u, v, c) -> (n, i * {stride} + u, j * {stride} + v, c)>,
          affine_map<(n, i, j, f, u, v, c) -> (f, c, u, v)>,
          affine_map<(n, i, j, f, u, v, c) -> (n, i, j, f)>], iterator_types = [
          "parallel", "parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}}
          ins(%padded, %w : !padded, !filters) outs(%first : !sums) {{
      ^bb0(%pixel: i8, %weight: i8, %total: i32):
        %0 = arith.extui %pixel : i8 to i32
        %1 = arith.subi %0, %zero_point : i32
        %2 = arith.extsi %weight : i8 to i32
        %3 = arith.muli %1, %2 : i32
        %4 = arith.addi %total, %3 : i32
        linalg.yield %4 : i32
      }} -> !sums
      %empty = tensor.empty() : !result
      %y = linalg.generic {{indexing_maps = [#all, affine_map<(n, i, j, f) -> (f)>, #all],
          iterator_types = ["parallel", "parallel", "parallel", "parallel"]}}
          ins(%sums, %scales : !sums, !scales) outs(%empty : !result) {{
      ^bb0(%sum: i32, %scale: f32, %unused: i8):
        %0 = arith.sitofp %sum : i32 to f32
        %1 = arith.mulf %0, %scale : f32
        %2 = arith.maximumf %1, %least : f32
        %3 = arith.minimumf %2, %most : f32
        %4 = math.roundeven %3 : f32
        %5 = arith.fptosi %4 : f32 to i32
        %6 = arith.addi %5, %zero_point : i32
        %7 = arith.trunci %6 : i32 to i8
        linalg.yield %7 : i8
      }} -> !result
      return %y : !result
    }}"""
    inputs = ["nchw", "one", "middle", "w", "scales", "zero", "one", "middle", "bias"]
    nodes = [  # ONNX Runtime computes with the channels last, and drops these transposes.
        helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2]),
        helper.make_node("QLinearConv", inputs, ["nfhw"], pads=[1] * 4, strides=[stride] * 2),
        helper.make_node("Transpose", ["nfhw"], ["y"], perm=[0, 2, 3, 1]),
    ]
    attributes = {
        "one": np.array(1, np.float32),
        "middle": np.array(ZERO_POINT, np.uint8),
        "zero": np.array(0, np.int8),
    }
    padded = np.pad(np.float64(x) - ZERO_POINT, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    sums = np.tensordot(windows[:, ::stride, ::stride], np.float64(w), [(3, 4, 5), (1, 2, 3)])
    exact = np.clip(np.rint(np.float32(sums + bias) * scales) + ZERO_POINT, 0, 255)
    bound = {"w": w, "bias": bias, "scales": scales}
    return Case(source, nodes, {"x": x}, bound, attributes, exact)


def cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    yield "matmul", partial(matmul, np.uint8, True)
    yield "matmul, weights as an argument", partial(matmul, np.uint8, False)
    yield "matmul, both signed", partial(matmul, np.int8, True)
    for each in LAYERS:
        yield "layer {0}x{0}x{1} to {2}, stride {3}".format(*each), partial(layer, *each)


def by_linfuse(case: Case, threads: int) -> Callable[[], np.ndarray]:
    constants = dict(enumerate(case.bound.values(), len(case.given)))
    exe = linfuse.compile(case.source, threads=threads, constants=constants)
    return partial(exe, *(array.view(np.int8) for array in case.given.values()))


def by_onnxruntime(case: Case, threads: int) -> Callable[[], np.ndarray]:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in case.given.items()
    ]
    held = [numpy_helper.from_array(a, name) for name, a in (case.bound | case.attributes).items()]
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(case.nodes, "main", inputs, outputs, held)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, case.given)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose names have it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':36}{'linfuse, ms':>12}{'wrong':>7}{'ONNX Runtime':>14}{'wrong':>7}{'ratio':>7}")
    for name, make in cases():
        if options.only not in name:
            continue
        case = make()
        calls = [engine(case, options.threads) for engine in (by_linfuse, by_onnxruntime)]
        ours, theirs = (1e3 * each for each in by_turns(calls, options.rounds, 0.1, 0.1))
        results = (call() for call in calls)
        wrong = [np.mean(r != case.exact.astype(np.int64).astype(r.dtype)) for r in results]
        row = f"{ours:12.3f}{wrong[0]:7.0%}{theirs:14.3f}{wrong[1]:7.0%}{ours / theirs:7.2f}"
        print(f"{name:36}{row}", flush=True)


if __name__ == "__main__":
    main()
