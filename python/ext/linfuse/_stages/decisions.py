"""Decisions, as the remarks that the passes and the stages emit and `explain` reads."""

import re
from dataclasses import dataclass

from mlir import ir

from linfuse._ir.ops import Op
from linfuse.passes._remarks import Remark, are_collected, emit

_MISSED_FUSION = "not fused: "  # How emitMissedFusion starts a remark.
_NOTE = re.compile(r"(?P<topic>\w+) is (?P<missed>not )?fused: (?P<text>.*)")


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


def note(op: Op, topic: str, is_fused: bool, text: str) -> None:
    """Remark on a fusion of a kind that users look for by name. `topic` is one word."""
    if are_collected():
        emit(Remark(f"{topic} is {'' if is_fused else 'not '}fused: {text}", op.location))


def notes_among(remarks: list[Remark]) -> list[tuple[str, ir.Location, bool, str]]:
    """The topic, place, outcome and text of each `note`."""
    found = ((_NOTE.fullmatch(remark.message), remark.location) for remark in remarks)
    return [(m["topic"], place, not m["missed"], m["text"]) for m, place in found if m]


def among(remarks: list[Remark]) -> list[Decision]:
    return [
        Decision(
            remark.message.removeprefix(_MISSED_FUSION),
            tuple(each.location for each in (remark, *remark.notes)),
        )
        for remark in remarks
        if remark.message.startswith(_MISSED_FUSION)
    ]
