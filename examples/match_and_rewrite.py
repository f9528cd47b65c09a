"""Remove each transpose that undoes the one before it."""

import linfuse
import numpy as np
from linfuse import match, rewrite
from mlir import ir

SOURCE = """
!wide = tensor<2x3xf32>
!tall = tensor<3x2xf32>
func.func @main(%x: !wide) -> !wide {
  %empty = tensor.empty() : !tall
  %once = linalg.transpose ins(%x : !wide) outs(%empty : !tall) permutation = [1, 0]
  %twice = linalg.transpose ins(%once : !tall) outs(%x : !wide) permutation = [1, 0]
  %exp = linalg.exp ins(%twice : !wide) outs(%x : !wide) -> !wide
  return %exp : !wide
}
"""

TRANSPOSE = match.op_named("linalg.transpose")
INNER = TRANSPOSE.capture("inner") & match.inputs(0, value="source")


@rewrite.rule(TRANSPOSE & match.inputs(0, producer=INNER))
def cancel_transposes(found: match.Match, rewriter: rewrite.Rewriter) -> ir.Value | bool:
    outer, inner = (list(op.attributes["permutation"]) for op in (found.op, found["inner"]))
    cancels = [inner[dim] for dim in outer] == sorted(outer)
    return found["source"] if cancels else False


module = ir.Module.parse(SOURCE, ir.Context())
print(cancel_transposes.pattern.match(TRANSPOSE.find_all(module)[0].op))  # Why the first stays.
print(rewrite.greedy(module, [cancel_transposes]), "rewrite")
print(len(TRANSPOSE.find_all(module)), "transposes are left")
x = np.arange(6, dtype=np.float32).reshape(2, 3)
print("the result is right:", np.allclose(linfuse.compile(module)(x), np.exp(x)))
