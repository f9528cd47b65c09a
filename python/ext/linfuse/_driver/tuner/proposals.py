"""The changes that are worth timing: a step away from a kernel's choices, the likeliest first."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

from mlir import ir

from linfuse._codegen import plan_attribute
from linfuse._codegen.builder import Builder, Sketch
from linfuse._codegen.microkernel import microkernels
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan
from linfuse._codegen.planning.planner import choose_plan, priced_blocks
from linfuse._driver.tuner.choices import Change, Choices, Site, Tiles, site_of
from linfuse._errors import SourceError
from linfuse._ir import ops
from linfuse._stages.schedule.groups import given_groups
from linfuse._stages.schedule.tiles import Tiling, default_tiling, nearby_tilings
from linfuse._target.target import Target

_Fields = dict[str, Any]
_Item = TypeVar("_Item")

_MOST_PRICE_RATIO = 3  # The model is seldom so far out, and a trial takes time.
_MOST_BLOCKS = 6
_LEAST_OP_SHARE = 0.1  # Of the price of the dearest op in its kernel.


class Proposals:
    """Two steps for a pipeline, which look at the kernels of some kinds."""

    def __init__(self, kinds: Container[int]) -> None:
        self._kinds = kinds
        self._tiles: dict[int, list[Change]] = {}
        self._defaults: list[Change] = []  # Each puts back one choice of the cost model.
        self._plans: dict[Site, tuple[float, list[Change]]] = {}

    def of_kind(self, kind: int) -> list[Change]:
        own = [found for site, found in self._plans.items() if site.kind == kind]
        own.sort(key=lambda found: -found[0])
        plans = (changes for price, changes in own if price >= _LEAST_OP_SHARE * own[0][0])
        changes = _in_turn([self._tiles.get(kind, []), _in_turn(plans)])
        # Good tiles may gain nothing under a bad plan, nor a good plan on bad tiles.
        if len(defaults := [change for change in self._defaults if change.kind == kind]) > 1:
            changes.insert(0, Change(kind, Choices().changed(defaults), "the default schedule"))
        return changes

    def read_tiles(self, module: ir.Module) -> None:
        target = Target.of(module)
        for group in given_groups(module):
            site, now = site_of(group.nodes[-1].op), group.tiling
            if site and site.kind in self._kinds and site.kind not in self._tiles:
                self._tiles[site.kind] = [
                    _to_tiles(site, each)
                    for each in nearby_tilings(now, target)
                    if each.sizes != now.sizes and each.cycles <= _MOST_PRICE_RATIO * now.cycles
                ]
                if (default := default_tiling(now, target)).sizes != now.sizes:
                    self._defaults.append(_to_tiles(site, default))

    def read_plans(self, module: ir.Module) -> None:
        def read(b: Builder, op: ops.Op, site: Site, nest: Nest, has_strided_rows: bool) -> None:
            if not has_strided_rows and site not in self._plans:
                _, changes = self._plans[site] = _other_plans(b, op, site, nest)
                self._defaults += [each for each in changes if not each.choices.plans[site]]

        for kernel in microkernels(module):
            op, b = kernel.generic.op, Sketch(Target.of(module))
            if (site := site_of(op)) and site.kind in self._kinds:
                kernel.for_each_nest(b, partial(read, b, op, site))


def _to_tiles(site: Site, tiling: Tiling) -> Change:
    choices = Choices(tiles={site: Tiles(tiling.sizes, tiling.grain)})
    return Change(site.kind, choices, f"tile_sizes = {list(tiling.sizes)}")


def _other_plans(b: Builder, op: ops.Op, site: Site, whole: Nest) -> tuple[float, list[Change]]:
    """The price of the op's plan, and the changes that give other plans which can be followed."""

    def complete(fields: _Fields) -> tuple[Nest, Plan]:
        nest = whole.coalesced(b, plan_attribute.named_loops(fields))
        if fields := plan_attribute.within(nest, op, fields):
            plan_attribute.checked(nest, op, fields, b.target, is_whole=False)
        plan = choose_plan(nest, op, fields, b.target)
        plan_attribute.checked(nest, op, plan_attribute.fields_of(plan), b.target, is_whole=True)
        return nest, plan

    given = plan_attribute.read(op)
    nest, plan = complete(given)
    price, _ = priced_blocks(nest, _block_of(plan), b.target)[0]
    blocks = [
        _block_of(other)
        for cycles, other in priced_blocks(nest, {}, b.target)[:_MOST_BLOCKS]
        if cycles <= _MOST_PRICE_RATIO * price
    ]
    kept = _block_of(plan) | given
    edits = [kept | edit for edit in _edits(nest, plan)]
    changes, seen = [], [plan]
    for fields in [{}, *_in_turn([blocks, edits])]:
        with suppress(SourceError):
            if (other := complete(fields)[1]) not in seen:
                seen.append(other)
                words = _in_words(other, plan, len(nest.extents))
                changes.append(Change(site.kind, Choices(plans={site: fields}), words))
    return price, changes


def _block_of(plan: Plan) -> _Fields:
    return {name: getattr(plan, name) for name in ("vector_loop", "register_block", "packed")}


def _edits(nest: Nest, plan: Plan) -> Iterator[_Fields]:
    """Changes to what the planner decides by rule, and not by price."""
    yield {"streams": False}  # Never the reverse, which gains at the cost of whoever reads next.
    for number in range(len(nest.inputs) if nest.combiners else 0):
        yield {"packed": tuple(sorted({*plan.packed} ^ {number}))}
    for loop, size in plan.cache_block.items():
        unit, most = plan.register_block.get(loop, 1), nest.extents[loop].bound or 2 * size
        if size < most:
            yield {"cache_block": plan.cache_block | {loop: 2 * size}}
        if half := min(size, most) // 2 // unit * unit:
            yield {"cache_block": plan.cache_block | {loop: half}}
    if plan.cache_block:
        yield {"cache_block": {}}
    yield {"uncached": () if plan.uncached else tuple(range(len(nest.inputs)))}
    yield {"read_ahead": ()}
    yield {"has_long_panel": plan.reused is not None and not plan.has_long_panel}
    yield {"passing": ()}
    if not nest.combiners:
        width = plan.register_block[plan.vector_loop]
        for other in (2 * width, width // 2):
            yield {"register_block": plan.register_block | {plan.vector_loop: other}}
    if plan.interleaved > 1:
        yield {"interleaved": plan.interleaved // 2}
    if len(nest.loops) > 3:
        yield {"unrolls": not plan.unrolls}


def _in_words(plan: Plan, before: Plan, loops: int) -> str:
    """The fields that differ."""
    old, new = (plan_attribute.listed(plan_attribute.fields_of(p), loops) for p in (before, plan))
    return ", ".join(f"{name} = {value}" for name, value in new.items() if value != old[name])


def _in_turn(lists: Iterable[list[_Item]]) -> list[_Item]:
    return [item for row in zip_longest(*lists) for item in row if item is not None]
