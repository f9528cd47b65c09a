"""Which loops, inputs or inits a predicate is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from linfuse._errors import PipelineError

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Selection:
    listed: tuple[int, ...]
    is_inverted: bool = False
    is_single: bool = False  # Whether a capture is one item rather than a list.

    def __post_init__(self) -> None:
        if not all(type(position) is int for position in self.listed):
            raise PipelineError(f"positions are ints, not {self.listed!r}")
        if len(set(self.listed)) < len(self.listed):
            raise PipelineError(f"a position is listed twice in {list(self.listed)}")

    @classmethod
    def of(cls, positions: "Positions") -> "Selection":
        if isinstance(positions, Selection):
            return positions
        if not isinstance(positions, Sequence):
            return cls((positions,), is_single=True)
        if not positions:
            raise PipelineError("the list of positions is empty")
        return cls(tuple(positions))

    def why_not(self, count: int, noun: str) -> str | None:
        """Why this chooses nothing sensible among `count` items."""
        for position in self.listed:
            if not -count <= position < count:
                return f"it has no {noun} {position}"
        if len({position % count for position in self.listed}) < len(self.listed):
            return f"{list(self.listed)} names one {noun} twice"
        return None

    def among(self, count: int) -> list[int]:
        listed = [position % count for position in self.listed]
        return [n for n in range(count) if n not in listed] if self.is_inverted else listed

    def shaped(self, items: list[_Item]) -> _Item | list[_Item]:
        return items[0] if self.is_single else items

    def subjects(self, noun: str) -> list[str]:
        """What it chooses whatever the op, in words."""
        return (
            [f"{self!r} of the {noun}s"]
            if self.is_inverted
            else [f"{noun} {n}" for n in self.listed]
        )

    def __repr__(self) -> str:
        listed = ", ".join(map(str, self.listed))
        if self.is_inverted:
            return f"all_except({listed})" if listed else "ALL"
        return listed if self.is_single else f"[{listed}]"


Positions = int | Sequence[int] | Selection

ALL = Selection((), is_inverted=True)


def all_except(*positions: int) -> Selection:
    """Choose every position but these. A negative one counts from the end."""
    return Selection(positions, is_inverted=True)
