"""What passes say without failing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from mlir import ir

from linfuse._ir import ops

# A note may hold a whole op.
_LONGEST_MESSAGE = 2000

_collectors: ContextVar[tuple[list["Remark"], ...]] = ContextVar("collectors", default=())


@dataclass(frozen=True)
class Remark:
    """A remark or a warning of a pass. It prints as `mlir-opt` would print it.

    Attributes:
        message: What the pass says.
        location: That of the op that it is about.
        notes: More remarks that belong to this one, about other ops.
        severity: "remark", "warning", "note" or "error".
    """

    message: str
    location: ir.Location
    notes: tuple["Remark", ...] = ()
    severity: str = "remark"

    def __str__(self) -> str:
        message = self.message[:_LONGEST_MESSAGE] + "..." * (len(self.message) > _LONGEST_MESSAGE)
        own = f"{ops.place_of(self.location)}: {self.severity}: {message}"
        return "\n".join([own, *map(str, self.notes)])


@contextmanager
def remarks() -> Iterator[list[Remark]]:
    """Collect the remarks of the pipelines that this thread runs inside the block.

    A pass that has the option `remarks` runs with it. Outside such a block, remarks go to the
    logger "linfuse".
    """
    found: list[Remark] = []
    token = _collectors.set((*_collectors.get(), found))
    try:
        yield found
    finally:
        _collectors.reset(token)


def are_collected() -> bool:
    return bool(_collectors.get())


def emit(remark: Remark) -> None:
    for collector in _collectors.get():
        collector.append(remark)


def of_diagnostic(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> Remark:
    notes = tuple(map(of_diagnostic, diagnostic.notes))
    return Remark(diagnostic.message, diagnostic.location, notes, diagnostic.severity.name.lower())
