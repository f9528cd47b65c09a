"""Time the compiles of long programs of many kinds, to show which grow faster than their text."""

import argparse
import time
from collections.abc import Callable

import linfuse

CHAIN = [("mul", "%next", "%v, %y")]
DIAMOND = [
    ("add", "%left", "%v, %x"),
    ("mul", "%right", "%v, %y"),
    ("max", "%next", "%left, %right"),
]


def program(step: list[tuple[str, str, str]], count: int, shape: str = "37x67") -> str:
    """`count` rounds of `step`, each of which computes %next from the %v before."""
    lines = [f"!t = tensor<{shape}xf32>", "func.func @main(%x: !t, %y: !t) -> !t {"]
    for number in range(count):
        for op, result, operands in step:
            line = f"{result} = linalg.{op} ins({operands} : !t, !t) outs(%x : !t) -> !t"
            for name in ("%left", "%right", "%next"):
                line = line.replace(name, f"{name}{number}")
            lines.append(line.replace("%v", f"%next{number - 1}" if number else "%x"))
    return "\n".join([*lines, f"return %next{count - 1} : !t", "}"])


def each(template: str, count: int, between: str = "\n") -> str:
    return between.join(template.format(n=n, next=n + 1) for n in range(count))


def function(count: int, arguments: str, body: str, results: str, types: str) -> str:
    """!r is a row, !m a matrix of `count` rows, !s a square, and !d a matrix of any size."""
    return f"""
    !r = tensor<1x64xf32>
    !m = tensor<{count}x64xf32>
    !s = tensor<64x64xf32>
    !d = tensor<?x?xf32>
    func.func @main({arguments}) -> ({types}) {{
      {body}
      return {results} : {types}
    }}"""


def slice_updates(count: int) -> str:
    step = """%a{n} = tensor.extract_slice %m{n}[{n}, 0] [1, 64] [1, 1] : !m to !r
    %b{n} = linalg.add ins(%a{n}, %x : !r, !r) outs(%x : !r) -> !r
    %m{next} = tensor.insert_slice %b{n} into %m{n}[{n}, 0] [1, 64] [1, 1] : !r into !m"""
    return function(count, "%m0: !m, %x: !r", each(step, count), f"%m{count}", "!m")


def concatenation(count: int) -> str:
    parts = each("%b{n} = linalg.exp ins(%a{n} : !r) outs(%a{n} : !r) -> !r", count)
    joined = f"({each('!r', count, ', ')}) -> !m"
    body = f"{parts}\n%m = tensor.concat dim(0) {each('%b{n}', count, ', ')} : {joined}"
    return function(count, each("%a{n}: !r", count, ", "), body, "%m", "!m")


def sum_of_arguments(count: int) -> str:
    step = "%s{next} = linalg.add ins(%s{n}, %a{n} : !s, !s) outs(%s0 : !s) -> !s"
    arguments = "%s0: !s, " + each("%a{n}: !s", count, ", ")
    return function(count, arguments, each(step, count), f"%s{count}", "!s")


def many_results(count: int, of: str = "!s") -> str:
    step = f"%b{{n}} = linalg.mul ins(%a{{n}}, %x : {of}, {of}) outs(%x : {of}) -> {of}"
    arguments = f"%x: {of}, " + each(f"%a{{n}}: {of}", count, ", ")
    results = each("%b{n}", count, ", "), each(of, count, ", ")
    return function(count, arguments, each(step, count), *results)


def matmuls(count: int) -> str:
    step = """%p{n} = linalg.matmul ins(%x{n}, %w : !s, !s) outs(%w : !s) -> !s
    %x{next} = linalg.tanh ins(%p{n} : !s) outs(%w : !s) -> !s"""
    return function(count, "%x0: !s, %w: !s", each(step, count), f"%x{count}", "!s")


def softmaxes(count: int) -> str:
    step = "%x{next} = linalg.softmax dimension(1) ins(%x{n} : !s) outs(%x0 : !s) -> !s"
    return function(count, "%x0: !s", each(step, count), f"%x{count}", "!s")


def sum_of_slices(count: int) -> str:
    step = """%a{n} = tensor.extract_slice %m[{n}, 0] [1, 64] [1, 1] : !m to !r
    %s{next} = linalg.add ins(%s{n}, %a{n} : !r, !r) outs(%s0 : !r) -> !r"""
    return function(count, "%m: !m, %s0: !r", each(step, count), f"%s{count}", "!r")


def element_updates(count: int) -> str:
    step = """%c{n} = arith.constant {n} : index
    %e{n} = tensor.extract %m{n}[%i, %i] : !m
    %m{next} = tensor.insert %e{n} into %m{n}[%c{n}, %i] : !m"""
    return function(count, "%m0: !m, %i: index", each(step, count), f"%m{count}", "!m")


def small_constants(count: int) -> str:
    step = """%c{n} = arith.constant dense<[[{n}.0, 1.0]]> : !p
    %x{next} = linalg.matmul ins(%x{n}, %w : !p, !q) outs(%c{n} : !p) -> !p"""
    types = "!p = tensor<1x2xf32> !q = tensor<2x2xf32>"
    return types + function(count, "%x0: !p, %w: !q", each(step, count), f"%x{count}", "!p")


def loops(count: int) -> str:
    step = """%x{next} = scf.for %i = %zero to %n step %one iter_args(%v = %x{n}) -> !r {{
      %w = linalg.mul ins(%v, %x0 : !r, !r) outs(%v : !r) -> !r
      scf.yield %w : !r
    }}"""
    body = "%zero = arith.constant 0 : index %one = arith.constant 1 : index\n" + each(step, count)
    return function(count, "%x0: !r, %n: index", body, f"%x{count}", "!r")


def calls(count: int) -> str:
    callee = """func.func private @f{n}(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {{
      %y = math.exp %x : tensor<64x64xf32>
      return %y : tensor<64x64xf32>
    }}"""
    body = each("%x{next} = call @f{n}(%x{n}) : (!s) -> !s", count)
    return function(count, "%x0: !s", body, f"%x{count}", "!s") + each(callee, count)


def chain_on_buffers(count: int) -> str:
    """Each op writes a part of a buffer of its own, which the next one reads."""
    step = """%b{next} = memref.alloc() : !whole
    %v{next} = memref.subview %b{next}[0, 0] [37, 64] [1, 1] : !whole to !part
    linalg.add ins(%v{n}, %v0 : !part, !part) outs(%v{next} : !part)"""
    return f"""!whole = memref<64x64xf32> !part = memref<37x64xf32, strided<[64, 1]>>
    func.func @main(%v0: !part, %out: !part) {{
      {each(step, count)}
      linalg.copy ins(%v{count} : !part) outs(%out : !part)
      return
    }}"""


KINDS: dict[str, Callable[[int], str]] = {
    "chain": lambda count: program(CHAIN, count),
    "diamonds": lambda count: program(DIAMOND, count),
    "dynamic-chain": lambda count: program(CHAIN, count, "?x?"),
    "slice-updates": slice_updates,
    "element-updates": element_updates,
    "slices": sum_of_slices,
    "concat": concatenation,
    "arguments": sum_of_arguments,
    "results": many_results,
    "dynamic-results": lambda count: many_results(count, "!d"),
    "matmuls": matmuls,
    "softmaxes": softmaxes,
    "constants": small_constants,
    "loops": loops,
    "calls": calls,
    "buffers": chain_on_buffers,
}


def seconds_to_compile(text: str) -> float:
    start = time.perf_counter()
    linfuse.compile(text, cache=False)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS, metavar="KIND")
    parser.add_argument("--counts", nargs=2, type=int, default=(300, 1200))
    options = parser.parse_args()
    few, many = options.counts
    seconds_to_compile(program(CHAIN, 1))
    print(f"{'':16} {few:>8} {many:>8}  Time for each, the second over the first")
    for name in options.only:
        first, second = (seconds_to_compile(KINDS[name](count)) for count in options.counts)
        print(f"{name:16} {first:6.2f} s {second:6.2f} s  {second / many / (first / few):.2f}")


if __name__ == "__main__":
    main()
