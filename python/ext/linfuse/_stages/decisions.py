"""Missed fusions, as the remarks that the passes and the scheduler emit and `explain` reads."""

from dataclasses import dataclass

from mlir import ir

from linfuse._ir.ops import Op
from linfuse.passes._remarks import Remark, are_collected, emit

_MISSED_FUSION = "not fused: "  # How emitMissedFusion starts a remark.


@dataclass(frozen=True)
class Decision:
    """A fusion that a stage did not make. Ops are named by location, which outlives them."""

    reason: str
    places: tuple[ir.Location, ...]  # The producer, the consumer and any op in the way.


def apart(producer: Op, consumer: Op, reason: str) -> None:
    """Remark that two ops stay in different kernels. `reason` is a clause in the user's terms."""
    if are_collected():
        note = Remark("the consumer", consumer.location, severity="note")
        emit(Remark(_MISSED_FUSION + reason, producer.location, (note,)))


def among(remarks: list[Remark]) -> list[Decision]:
    return [
        Decision(
            remark.message.removeprefix(_MISSED_FUSION),
            tuple(each.location for each in (remark, *remark.notes)),
        )
        for remark in remarks
        if remark.message.startswith(_MISSED_FUSION)
    ]
