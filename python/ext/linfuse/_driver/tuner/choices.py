"""What the tuner may choose, and the steps that write it on the ops.

Kernels that are alike, such as those of equal layers, are of one *kind*, and are tuned together.
An op's *site* is the number of its kernel's kind, and its own position in that kernel.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlir import ir

from linfuse import _native
from linfuse._codegen import plan_attribute
from linfuse._ir import marks, ops
from linfuse._runtime.image import INITIALIZER

_SITE = "linfuse.site"
_SCHEDULE = (marks.GROUP, marks.TILE_SIZES, marks.GRAIN, marks.PLAN)


class Site(NamedTuple):
    kind: int
    position: int


class Tiles(NamedTuple):
    sizes: tuple[int, ...]
    grain: int


@dataclass(frozen=True)
class Choices:
    tiles: Mapping[Site, Tiles] = field(default_factory=dict)
    # Some fields of a `Plan`, in place of the op's own. The planner fills in the rest.
    plans: Mapping[Site, dict[str, Any]] = field(default_factory=dict)

    def changed(self, changes: Iterable["Change"]) -> "Choices":
        tiles, plans = dict(self.tiles), dict(self.plans)
        for change in changes:
            tiles.update(change.choices.tiles)
            plans.update(change.choices.plans)
        return Choices(tiles, plans)

    def write_tiles(self, module: ir.Module) -> None:
        for site, op in sites_in(module.operation):
            if site in self.tiles:
                sizes, grain = self.tiles[site]
                op.attributes[marks.TILE_SIZES] = marks.encode(sizes)
                op.attributes[marks.GRAIN] = marks.encode(grain)

    def write_plans(self, module: ir.Module) -> None:
        for site, op in sites_in(module.operation):
            if site in self.plans:
                loops = len(op.attributes["iterator_types"])
                op.attributes[marks.PLAN] = plan_attribute.encode(self.plans[site], loops)


@dataclass(frozen=True)
class Change:
    """Other choices for the kernels of one kind."""

    kind: int
    choices: Choices
    words: str = field(compare=False)


def mark_sites(module: ir.Module) -> list[str]:
    """Mark each op of a scheduled module, and return where a kernel of each kind is."""
    kinds: dict[Hashable, int] = {}
    places: list[str] = []
    for kernel in _kernels(module):
        key = tuple(_native.fingerprint(op, marks.GROUP) for op in kernel)
        generics = [generic for op in kernel for generic in ops.find(op, ["linalg.generic"])]
        if key not in kinds:
            kinds[key] = len(places)
            places.append(ops.place_of(kernel[-1].location))
        for position, generic in enumerate(generics):
            generic.attributes[_SITE] = marks.encode([kinds[key], position])
    return places


def site_of(op: ops.Op) -> Site | None:
    return Site(*op.attributes[_SITE]) if _SITE in op.attributes else None


def sites_in(root: ops.Op) -> Iterator[tuple[Site, ir.Operation]]:
    return ((site, op) for op in ops.find(root, ["linalg.generic"]) if (site := site_of(op)))


def has_own_schedule(module: ir.Module) -> bool:
    return any(_schedule_in(module))


def drop_own_schedule(module: ir.Module) -> None:
    for op, name in list(_schedule_in(module)):
        del op.attributes[name]


def _schedule_in(module: ir.Module) -> Iterator[tuple[ir.Operation, str]]:
    named = {name for name in ops.names_in(module.operation) if name.startswith("linalg.")}
    found = ops.find(module.operation, named)
    return ((op, name) for op in found for name in _SCHEDULE if name in op.attributes)


def _kernels(module: ir.Module) -> list[list[ir.Operation]]:
    """The ops of each group, and each parallel loop that is there already."""
    kernels: dict[Hashable, list[ir.Operation]] = {}

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in ("linalg.generic", "scf.forall", "scf.parallel"):
            kernels.setdefault((op.block, marks.get(op, marks.GROUP, len(kernels))), []).append(op)
            return ir.WalkResult.SKIP
        return ir.WalkResult.ADVANCE

    for function in ops.functions(module):
        if function.attributes["sym_name"].value != INITIALIZER:
            function.walk(visit, ir.WalkOrder.PRE_ORDER)
    return list(kernels.values())
