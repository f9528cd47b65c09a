"""The attributes and regions of StableHLO's ops, which our MLIR holds as it would any text."""

import re

from mlir import ir

from linfuse._dialects import rules, scalars
from linfuse._ir import emit, marks


def numbers(op: ir.Operation, name: str, count: int = 0, default: int = 1) -> list[int]:
    """A list of integers, which is `count` times `default` if the op has none."""
    found = marks.get(op, name)
    return [int(found[n]) for n in range(len(found))] if found else [default] * count


def fields(op: ir.Operation, name: str) -> dict[str, list[int]]:
    """The entries of an attribute such as `#stablehlo.gather<a = [0, 1], b = 2>`."""
    entries = re.findall(r"(\w+) = (\[[^]]*\]|\d+)", str(op.attributes[name]))
    return {key: list(map(int, re.findall(r"\d+", value))) for key, value in entries}


def call(op: ir.Operation, elements: emit.Values, region: int = 0) -> list[ir.Value]:
    """Apply a region, whose arguments and results have rank 0, to scalars."""
    results = rules.call(op, list(map(scalars.box, elements)), region)
    return list(map(scalars.element, results))


def require_same_types(op: ir.Operation, operands: emit.Values, region: int = 0) -> None:
    """A region may work in wider types than its operands have. No known producer does that."""
    pairs = zip(operands, op.regions[region].blocks[0].arguments, strict=False)
    if any(a.type.element_type != b.type.element_type for a, b in pairs):
        rules.refuse(op, "convert its operands to the types of its region first")
