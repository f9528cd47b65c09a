"""Recognizes an argmax or an argmin, and merges partial ones into the sequential result.

Each part starts from the op's own inits, and the parts are merged in order. A NaN ends the search
but also replaces the best value, so a part keeps a third result: the key that it last selected.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic

_Float, _Integer = arith.CmpFPredicate, arith.CmpIPredicate
# For each strict comparison, the op that keeps its first operand if it holds, and its second.
_KEEPERS = {
    ("arith.cmpf", _Float.OGT): ("arith.maximumf", "arith.minimumf"),
    ("arith.cmpf", _Float.OLT): ("arith.minimumf", "arith.maximumf"),
    ("arith.cmpi", _Integer.sgt): ("arith.maxsi", "arith.minsi"),
    ("arith.cmpi", _Integer.slt): ("arith.minsi", "arith.maxsi"),
    ("arith.cmpi", _Integer.ugt): ("arith.maxui", "arith.minui"),
    ("arith.cmpi", _Integer.ult): ("arith.minui", "arith.maxui"),
}


@dataclass(frozen=True)
class Selection:
    """A body of `wins = key > best; where = wins ? payload : where; best = max(key, best)`."""

    best: int  # Which of the two inits. The other is `where`.
    test: ir.Operation
    key: int  # Which operand of the test.
    keeper: str | None  # The `max`, unless that is a select too.

    @classmethod
    def of(cls, generic: Generic) -> "Selection | None":
        if len(generic.inits) != 2 or generic.inits[0].indices != generic.inits[1].indices:
            return None
        return cls._with_best(generic, 0) or cls._with_best(generic, 1)

    @classmethod
    def _with_best(cls, generic: Generic, number: int) -> "Selection | None":
        yielded = list(ops.terminator_of(generic.body).operands)
        best, where = generic.inits[number].argument, generic.inits[1 - number].argument
        choice = ops.producer(yielded[1 - number], "arith.select")
        test = choice and ops.producer(choice.operands[0], "arith.cmpf", "arith.cmpi")
        if not (choice and test and choice.operands[2] == where and best in list(test.operands)):
            return None
        side = int(test.operands[0] == best)
        key = test.operands[side]
        keepers = _KEEPERS.get((test.name, test.attributes["predicate"].value))
        update = keepers and ops.producer(yielded[number], keepers[side], "arith.select")
        if not update:
            return None
        is_select = update.name == "arith.select"
        operands = list(update.operands)
        keeps = operands == [test.result, key, best] if is_select else {*operands} == {key, best}
        # Nothing else may depend on how the search stands.
        uses = {best: 2, where: 1, test.result: 1 + is_select, update.result: 1, choice.result: 1}
        if not keeps or any(len(list(value.uses)) != count for value, count in uses.items()):
            return None
        return cls(number, test, side, None if is_select else update.name)

    def track_key(self, body: ir.Block, last_key: ir.Value) -> None:
        """Have a copy of the body also yield the key that it selects."""
        terminator = ops.terminator_of(body)
        wins = terminator.operands[1 - self.best].owner.operands[0]
        with ir.InsertionPoint(terminator):
            key = arith.select(wins, wins.owner.operands[self.key], last_key)
            emit.effect("linalg.yield", *terminator.operands, key)
        terminator.erase()

    def merge(self, partials: emit.Values, inits: emit.Values) -> list[ir.Value]:
        """Fold the three results of the parts, along their first dimension, into `inits`."""
        loops = range(partials[0].type.rank)
        merged = emit.bare_generic(
            [(values, loops) for values in partials],
            [(init, loops[1:]) for init in inits],
            [n == 0 for n in loops],
        )
        body = merged.regions[0].blocks.append(*(v.type.element_type for v in merged.operands))
        *theirs, key = list(body.arguments)[:3]
        ours = list(body.arguments)[3:]
        with ir.InsertionPoint(body):
            test = self.test.clone()
            test.operands[self.key], test.operands[1 - self.key] = key, ours[self.best]
            results = [arith.select(test.result, *pair) for pair in zip(theirs, ours, strict=True)]
            if self.keeper:
                results[self.best] = emit.apply(self.keeper, theirs[self.best], ours[self.best])
            emit.effect("linalg.yield", *results)
        return list(merged.results)
