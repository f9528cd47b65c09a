"""Puts a sweep in the place of each attention that can have one."""

from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic
from linfuse._stages import decisions
from linfuse._stages.attention import search
from linfuse._stages.attention.blocking import Blocking, choose_blockings
from linfuse._stages.attention.matching import Attention, match
from linfuse._stages.attention.shares import Factored, factor
from linfuse._stages.attention.sweep import build_sweep
from linfuse._stages.attention.terms import Element, Refusal
from linfuse._target.target import Target

_TOPIC = "Attention"


def sweep_attention(module: ir.Module) -> None:
    tried: set[ir.Operation] = set()
    replaced: set[ir.Operation] = set()
    for op in search.exponentials(module):
        dots = [] if op in replaced else search.contractions_before(op)
        for product in search.contractions_after(op) if dots else []:
            if product not in tried:
                tried.add(product)
                replaced.update(_try(product, dots, Target.of(module)))
    found = ops.find(module.operation, ["linalg.generic", "tensor.empty"]) if replaced else []
    for op in reversed(found):
        if (op in replaced or op.name == "tensor.empty") and not any(map(ops.is_used, op.results)):
            op.erase()


def _try(product: ir.Operation, dots: list[ir.Operation], target: Target) -> list[ir.Operation]:
    """Returns the ops whose work a sweep now does."""
    try:
        if not (attention := match(Generic(product), dots)):
            return []
        factored = factor(attention)
        blockings = choose_blockings(attention, factored, target)
    except Refusal as refusal:
        decisions.note(product, _TOPIC, False, f"not one sweep, since {refusal}")
        return []
    decisions.note(product, _TOPIC, True, _in_words(blockings[-1], factored))
    _replace(attention, factored, blockings)
    return attention.sources


def _in_words(blocking: Blocking, factored: Factored) -> str:
    words = "two sweeps" if factored.is_rounded else "one sweep"
    words += f" over blocks of {blocking.keys} keys"
    words += ", less those that a mask hides" if blocking.skips else ""
    return words + (", since its probabilities are rounded" if factored.is_rounded else "")


def _replace(attention: Attention, factored: Factored, blockings: list[Blocking]) -> None:
    product = attention.product.op
    with ir.InsertionPoint(product), product.location:
        outputs = [_blank_like(result, attention) for result in attention.results]
    with ir.InsertionPoint(product), ir.Location.fused([op.location for op in attention.sources]):
        first, *second = (partial(build_sweep, attention, factored, outputs, b) for b in blockings)
        if second:
            count = reduce(arith.muli, map(attention.size, attention.queries))
            is_few = arith.cmpi(arith.CmpIPredicate.ule, count, emit.index(tuning.FEW_QUERIES))
            swept = emit.branch(is_few, [output.type for output in outputs], first, *second)
            words = f"at most {tuning.FEW_QUERIES} queries share their keys"
            swept[0].owner.attributes[marks.VERSION] = marks.encode(words)
        else:
            swept = first()
    for old, new in zip(attention.results, swept, strict=True):
        old.tensor.replace_all_uses_with(new)
    for op in attention.followers:
        op.move_before(product)


def _blank_like(result: Element, attention: Attention) -> ir.Value:
    sizes = zip(result.dim_loops, result.tensor.type.shape, strict=True)
    dynamic = [attention.size(loop or 0) for loop, size in sizes if size < 0]
    return emit.op("tensor.empty", result.tensor.type, *dynamic)
