"""Takes the factors that a whole row has in common, such as the division, out of its sum."""

from dataclasses import dataclass, replace

from linfuse._stages.attention.matching import Attention
from linfuse._stages.attention.terms import Refusal, Term


@dataclass(frozen=True)
class Factored:
    """A share as `common(weight) * own(weight) / weight`, where both are linear in the weight."""

    common: Term  # It depends on the keys through the weight alone.
    own: Term  # It depends on no statistic.
    is_rounded: bool = False  # Whether a conversion was left out, so that it is not quite equal.
    keeps_zero: bool = True  # Whether the share is sure to be zero where the weight is.


def factor(attention: Attention) -> Factored:
    weight, statistics = attention.weight, {each.element for each in attention.statistics}

    def split(term: Term) -> Factored:
        if term is weight:
            return Factored(weight, weight)
        carrier, *more = [operand for operand in term.operands if operand.has({weight})]
        if term.name in ("arith.extf", "arith.truncf"):
            return replace(split(carrier), is_rounded=True)
        others = [operand for operand in term.operands if operand is not carrier]
        is_common = all(other.loops.isdisjoint(attention.keys) for other in others)
        is_own = not any(other.has({attention.score, *statistics}) for other in others)
        if more or not (_is_linear(term, carrier) and (is_common or is_own)):
            raise Refusal("its probabilities are not the exponentials times a factor of each row")
        inner = split(carrier)
        if is_common and not inner.is_rounded:
            return replace(inner, common=term.where({carrier: inner.common}))
        keeps_zero = inner.keeps_zero and term.name == "arith.select"
        return replace(inner, own=term.where({carrier: inner.own}), keeps_zero=keeps_zero)

    return split(attention.share)


def _is_linear(term: Term, operand: Term) -> bool:
    if term.name == "arith.select":
        return any(side.number == 0 for side in term.operands[1:])
    return term.name == "arith.mulf" or (term.name == "arith.divf" and term.operands[0] is operand)
