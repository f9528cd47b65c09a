"""What the stages decided against, and why, for `explain` to read afterwards.

The record is an attribute of the module. A plain compile has none, and records nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mlir import ir

from linfuse._ir.ops import Op
from linfuse.passes._remarks import Remark, are_collected, emit

_ATTRIBUTE = "linfuse.decisions"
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


@dataclass
class Log:
    """Collects the decisions of one stage. A reason is a clause in the user's terms."""

    enabled: bool  # Whether anyone reads them. Give this to a pass as its `remarks` option.
    decisions: list[Decision] = field(default_factory=list)

    def apart(self, producer: Op, consumer: Op, reason: str) -> None:
        """Record that `producer` and `consumer` stay in different kernels."""
        apart(producer, consumer, reason)
        if self.enabled:
            self.decisions.append(Decision(reason, (producer.location, consumer.location)))

    def _take_remark(self, remark: ir.Diagnostic) -> bool:
        if not remark.message.startswith(_MISSED_FUSION):
            return False
        places = (remark.location, *(note.location for note in remark.notes))
        reason = remark.message.removeprefix(_MISSED_FUSION)
        self.decisions.append(Decision(reason, places))
        return True


def start_recording(module: ir.Module) -> None:
    """Have the stages that run on `module` from now on record their decisions."""
    module.operation.attributes[_ATTRIBUTE] = ir.ArrayAttr.get([], module.context)


@contextmanager
def recording(module: ir.Module) -> Iterator[Log]:
    """Add to `module` what is logged in this block, and the remarks of the passes run in it."""
    attributes = module.operation.attributes
    log = Log(enabled=_ATTRIBUTE in attributes or are_collected())
    if _ATTRIBUTE not in attributes:
        yield log
        return
    with module.context.attach_diagnostic_handler(log._take_remark):
        yield log
    with module.context:
        added = ir.ArrayAttr.get([_encode(decision) for decision in log.decisions])
        attributes[_ATTRIBUTE] = ir.ArrayAttr.get([*attributes[_ATTRIBUTE], added])


def recorded(module: ir.Module) -> list[Decision]:
    """The decisions so far, oldest first."""
    stages = module.operation.attributes[_ATTRIBUTE]
    return [_decode(decision) for stage in stages for decision in stage]


def _encode(decision: Decision) -> ir.Attribute:
    places = (place.attr for place in decision.places)
    return ir.ArrayAttr.get([ir.StringAttr.get(decision.reason), *places])


def _decode(attribute: ir.ArrayAttr) -> Decision:
    reason, *places = attribute
    return Decision(reason.value, tuple(ir.Location.from_attr(place) for place in places))
