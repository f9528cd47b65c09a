"""Prices one kernel, and finds the tile sizes at which it is cheapest."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from math import ceil, prod
from operator import mul
from typing import NamedTuple

from linfuse import _tuning as tuning
from linfuse._lazy import cached_property
from linfuse._stages.schedule.graph import Use, Work
from linfuse._target import cost
from linfuse._target.target import Target

# A loop, its scale and its halo: see TilePlan.h.
Window = tuple[int, int, int] | None
_Case = list[list[int]]  # The size of each loop of each op.


@dataclass(frozen=True)
class Kernel:
    """A group of ops, the last of which is the anchor."""

    works: tuple[Work, ...]
    arrays: tuple[tuple[int, ...], ...]  # For each use of each op, a number for its array.
    internal: frozenset[int]  # The arrays that exist only a tile at a time.
    # For each loop of the anchor that can be cut: its granule, and the window of each op.
    cuts: tuple[tuple[int, int, tuple[Window, ...]], ...]
    given: tuple[int, ...] = ()  # A size for each loop of the anchor, if they are not for choosing.

    @cached_property
    def shared(self) -> list[int]:
        """The arrays that have several uses."""
        return [array for array, uses in Counter(chain(*self.arrays)).items() if uses > 1]

    @cached_property
    def has_halo(self) -> bool:
        return any(window and window[2] for _, _, windows in self.cuts for window in windows)


@dataclass(frozen=True)
class Tiling:
    kernel: Kernel
    cycles: float
    sizes: tuple[int, ...]  # For each loop of the anchor, or 0.
    grain: int


class _Footprint(NamedTuple):
    """The bytes of an array that an op touches in all and in one tile, and the tile's runs."""

    total: float
    held: float
    runs: float
    fetching: float  # The cycles of the tile's first use.


@lru_cache(maxsize=1024)
def choose_tiling(kernel: Kernel, target: Target, growth: float | None) -> Tiling:
    """The cheapest if dynamic sizes are `growth` times their guesses, or for None, over a range."""
    anchor = kernel.works[-1]
    cases, weights = zip(*_cases(kernel, growth), strict=True)
    options = _options(kernel, _cut(kernel, cases[0]), target)
    whole = [_price(kernel, case, _cut(kernel, case), target)[0] for case in cases]
    scales = [weight / cycles for weight, cycles in zip(weights, whole, strict=True)]
    prices: dict[tuple[int, ...], float] = {}

    def price(choice: tuple[int, ...]) -> float:
        if choice not in prices:
            sizes = [sizes[n] for sizes, n in zip(options, choice, strict=True)]
            cycles = (_price(kernel, case, sizes, target)[0] for case in cases)
            prices[choice] = sum(map(mul, cycles, scales))
        return prices[choice]

    neighbours = partial(_neighbours, options)

    # Halve the best loop each time, well past the first rise: caches make steps in the price.
    choice = (0,) * len(options)
    least = price(choice)
    while whole[0] > tuning.FORK and (smaller := neighbours(choice, (1,))):
        choice = min(smaller, key=price)
        least = min(least, price(choice))
        if price(choice) > tuning.SEARCH_RISE * least:
            break
    best = min(prices, key=price)
    while whole[0] > tuning.FORK:
        trades = [
            c for larger in neighbours(best, (-1,)) for c in (larger, *neighbours(larger, (1,)))
        ]
        choice = min([best, *trades, *neighbours(best, (1,))], key=price)
        if choice == best:
            break
        best = choice

    chosen = [sizes[n] for sizes, n in zip(options, best, strict=True)]
    sizes = [0] * len(anchor.extents)
    for (loop, _, windows), size, option in zip(kernel.cuts, chosen, best, strict=True):
        # A dynamic loop may outgrow any tile, which only helps unless some op would be repeated.
        is_whole = anchor.loops[loop].most is not None or (None in windows and not kernel.given)
        sizes[loop] = 0 if option == 0 and is_whole and size >= cases[0][-1][loop] else size
    tile_cycles = _price(kernel, cases[0], chosen, target)[1]
    grain = ceil(tuning.FORK / 2 / tile_cycles)
    return Tiling(kernel, _price(kernel, cases[-1], chosen, target)[0], tuple(sizes), grain)


def default_tiling(given: Tiling, target: Target) -> Tiling:
    return choose_tiling(replace(given.kernel, given=()), target, 1)


def nearby_tilings(tiling: Tiling, target: Target) -> list[Tiling]:
    """The default, and then those up to two steps from a given one, by their price."""
    kernel = replace(tiling.kernel, given=())
    extents = _cut(kernel, _cases(kernel, 1)[0][0])
    options = _options(kernel, extents, target)
    given = (tiling.sizes[loop] or n for (loop, _, _), n in zip(kernel.cuts, extents, strict=True))
    here = tuple(
        min((abs(each - size), n) for n, each in enumerate(sizes))[1]
        for sizes, size in zip(options, given, strict=True)
    )
    near = [here, *_neighbours(options, here, (-1, 1, -2, 2))]
    near += [
        c for each in _neighbours(options, here, (-1,)) for c in _neighbours(options, each, (1,))
    ]

    def priced(choice: tuple[int, ...]) -> Tiling:
        sizes = list(tiling.sizes)
        for (loop, _, _), own, n in zip(kernel.cuts, options, choice, strict=True):
            sizes[loop] = own[n]
        return choose_tiling(replace(kernel, given=tuple(sizes)), target, 1)

    found = [default_tiling(tiling, target), *sorted(map(priced, near), key=lambda t: t.cycles)]
    return list({each.sizes: each for each in found}.values())


def _neighbours(
    options: list[list[int]], choice: tuple[int, ...], steps: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """The choices that differ from one by so many options, in a single cut."""
    return [
        (*choice[:cut], n + step, *choice[cut + 1 :])
        for cut, n in enumerate(choice)
        for step in steps
        if 0 <= n + step < len(options[cut])
    ]


def _cases(kernel: Kernel, growth: float | None) -> list[tuple[_Case, float]]:
    """The sizes to price the kernel at, and how much each counts. The largest come first."""

    def scaled(factor: float) -> _Case:
        return [
            [
                ceil((loop.typical or 1) * (factor if loop.most is None else 1))
                for loop in work.loops
            ]
            for work in kernel.works
        ]

    unbounded = [[loop for loop in work.loops if loop.most is None] for work in kernel.works]
    if growth or not any(unbounded):
        return [(scaled(growth or 1), 1)]
    room = tuning.LARGE_PROBLEM // max(map(prod, scaled(1)))
    most = max(tuning.LEAST_GROWTH, 1 << round(room.bit_length() / max(map(len, unbounded))))
    if all(loop.is_given for loops in unbounded for loop in loops):
        return [(scaled(most), 1), (scaled(1), tuning.EXAMPLE_WEIGHT)]
    return [(scaled(most), 1), (scaled(1 / tuning.SHRINKAGE), 1), (scaled(1), 1)]


def _options(kernel: Kernel, extents: list[int], target: Target) -> list[list[int]]:
    """The sizes for each cut. Rows are narrow only where the threads would lack tiles otherwise."""
    for row_bytes in (tuning.TILE_ROW_BYTES, tuning.LINE_BYTES):
        vectors = row_bytes // target.vector_bytes
        options = [_sizes(kernel, n, extent, vectors) for n, extent in enumerate(extents)]
        most = prod(ceil(n / sizes[-1]) for n, sizes in zip(extents, options, strict=True))
        if target.threads == 1 or most >= tuning.TILES_PER_THREAD * target.threads:
            break
    return options


def _sizes(kernel: Kernel, number: int, extent: int, vectors: int) -> list[int]:
    """Each is about half the one before. A row of a contraction's result takes whole `vectors`."""
    loop, granule, windows = kernel.cuts[number]
    unit, largest = 1, max((u.array_bytes for w in kernel.works for u in w.uses), default=0)
    for work, window in zip(kernel.works, windows, strict=True):
        has_reuse = any(use.is_reused for use in work.uses)
        for use in work.uses if window else ():
            matters = has_reuse or use.array_bytes * tuning.NEGLIGIBLE > largest
            if matters and window and (window[0], 1) in use.dims[-1][1]:
                unit = max(unit, work.lanes * (vectors if has_reuse and use.is_written else 1))
    unit = -(-unit // granule) * granule
    is_dynamic = kernel.works[-1].extents[loop] is None
    extent = kernel.works[-1].loops[loop].most or extent
    sizes = [-(-extent // granule) * granule if is_dynamic else extent]
    if kernel.given:
        return [min(kernel.given[loop] or sizes[0], sizes[0])]
    while sizes[-1] > unit:
        half = -(-sizes[-1] // (2 * unit)) * unit
        # A size that leaves no remainder needs less code.
        nearby = range(half, max(half * 3 // 4, half - 16 * unit, unit - 1), -unit)
        sizes.append(next((size for size in nearby if extent % size == 0), half))
    return sizes


def _cut(kernel: Kernel, case: _Case) -> list[int]:
    """The sizes of the loops that can be cut."""
    return [case[-1][loop] for loop, _, _ in kernel.cuts]


def _price(kernel: Kernel, case: _Case, sizes: list[int], target: Target) -> tuple[float, float]:
    """The cycles until the kernel is done, and those of one tile."""
    extents = _cut(kernel, case)
    counts = [-(-extent // size) for extent, size in zip(extents, sizes, strict=True)]
    tiles = prod(counts)
    computing, footprints = [], []
    for number, work in enumerate(kernel.works):
        whole = list(case[number])
        part: list[float] = list(whole)
        for (_, _, windows), extent, count in zip(kernel.cuts, extents, counts, strict=True):
            if window := windows[number]:
                loop, scale, halo = window
                whole[loop] = scale * (extent - 1) + 1 + halo
                part[loop] = scale * (extent / count - 1) + 1 + halo
        # A kernel is priced anew for each op that joins it, mostly at the same sizes.
        if (key := (target, tiles, *case[number], *whole, *part)) not in work.prices:
            work.prices[key] = _price_alone(work, prod(case[number]), whole, part, tiles, target)
        cycles, own = work.prices[key]
        computing.append(cycles)
        footprints.append(list(zip(kernel.arrays[number], own, strict=True)))
    waiting = _waiting(kernel, footprints, target)
    tile = sum(map(_overlapped, computing, waiting))
    # After a short run, the next pass computes while the lines that it has left behind move.
    every = [footprint for own in footprints for _, footprint in own]
    if not kernel.has_halo and all(footprint.runs == 1 for footprint in every):
        hidden = tile - _overlapped(sum(computing), sum(waiting))
        tile -= hidden * tuning.BURST_BYTES / max([tuning.BURST_BYTES, *(f.held for f in every)])
    # Remainders make the other tiles longer than the mean.
    longest = prod(map(min, sizes, extents)) * tiles / prod(extents) if all(extents) else 1
    rounds = max(ceil(tiles / target.threads), longest)
    shared = tile * (rounds + tuning.STRAGGLER) + tuning.FORK
    return min(tile * tiles, shared), tile


def _price_alone(
    work: Work, points: int, whole: list[int], part: list[float], tiles: int, target: Target
) -> tuple[float, list[_Footprint]]:
    """The cycles that an op computes for in one tile, and the footprint of each of its uses."""
    own = [_footprint(use, whole, part, tiles, target) for use in work.uses]
    reuse = _reuse_cycles(work, own, points, part, target)
    return tuning.MICROKERNEL + prod(part) * work.cycles + reuse, own


def _overlapped(computing: float, waiting: float) -> float:
    return max(computing, waiting) + min(computing, waiting) * tuning.UNHIDDEN


def _reuse_cycles(
    work: Work, footprints: list[_Footprint], points: int, part: list[float], target: Target
) -> float:
    """The operand that fills vectors is packed. The other passes by each panel of it in turn."""
    lanes = {loop for use in work.uses if use.is_written for loop, _ in use.dims[-1][1]}
    width = work.lanes * cost.panel_vectors(target)
    panels = prod(part[loop] for loop in lanes) / width
    cycles = sum(prod(part[loop] for loop in loops) * each for loops, each in work.decodes)
    for use, footprint in zip(work.uses, footprints, strict=True):
        if not use.is_reused:
            continue
        if any(loop in lanes for _, terms in use.dims for loop, _ in terms):
            row, terms = use.dims[-1]
            is_panel = row is not None and row <= width and any(n in lanes for n, _ in terms)
            each = tuning.PANEL_BYTE if is_panel else tuning.PACKED_VECTOR / target.vector_bytes
            cycles += footprint.held * each
            reuse = points * use.element_bytes / max(footprint.total, 1)
            if (
                footprint.total > target.l3_bytes * tuning.PANEL_SHARE
                and reuse <= tuning.HIDING_ROWS
            ):
                pages = max(footprint.runs, footprint.held / tuning.PAGE_BYTES)
                cycles += pages * tuning.PACKED_PAGE
        elif panels > 1 and footprint.held > cost.panel_bytes(target):
            again = cost.byte_cycles(footprint.held + cost.panel_bytes(target), target)
            cycles += (panels - 1) * footprint.held * again * tuning.UNHIDDEN
    return cycles


def _waiting(
    kernel: Kernel, footprints: list[list[tuple[int, _Footprint]]], target: Target
) -> list[float]:
    """The cycles that each op spends on moving its arrays, in one tile."""
    held = {array: footprint.held for own in footprints for array, footprint in own}
    working_set = sum(held[array] for array in kernel.shared)
    streamed = sum(held.values()) - working_set
    again = cost.byte_cycles(working_set + min(streamed, working_set), target)
    recent: dict[int, float] = {}  # The bytes of each array so far, the last one used at the end.
    waiting = []
    for own in footprints:
        touched = {array: footprint.held for array, footprint in own}
        cycles, fetched = 0.0, set()
        for array, footprint in own:
            if array in recent:
                since = dict([*recent.items()][[*recent].index(array) :])
                nearer = cost.byte_cycles(sum((since | touched).values()), target)
                cycles += footprint.held * min(again, nearer)
            elif array in kernel.internal or array in fetched:
                cycles += footprint.held * again
            else:
                cycles += footprint.fetching
                fetched.add(array)
        for array, size in touched.items():
            recent.pop(array, None)
            recent[array] = size
        waiting.append(cycles)
    return waiting


def _fetching(
    use: Use, total: float, held: float, runs: float, tiles: int, target: Target
) -> float:
    """A tile's first use of an array. What no earlier tile has used is further away."""
    unseen = min(held, total / tiles)
    far = cost.byte_cycles(max(4 * total, target.l2_bytes), target)
    if use.is_written and total > target.l2_bytes:
        far *= tuning.WRITE_BACK
    # A tile that is one run goes on where the one before it ended.
    is_scattered = runs > 1 and total > cost.panel_bytes(target)
    jumps = 1 + runs * tuning.RUN_BYTES / max(held, 1) * is_scattered
    return jumps * (unseen * far + (held - unseen) * cost.byte_cycles(total, target))


def _footprint(
    use: Use, whole: list[int], part: list[float], tiles: int, target: Target
) -> _Footprint:
    total = held = float(use.element_bytes)
    runs, is_cut = 1.0, False
    for (size, terms), halo in zip(reversed(use.dims), reversed(use.halos), strict=True):
        full = reach = 1.0 + halo
        for loop, coefficient in terms:
            full += coefficient * (whole[loop] - 1)
            reach += coefficient * (part[loop] - 1)
        if size is not None:
            full, reach = min(full, size), min(reach, size)
        total, held = total * full, held * reach
        runs *= reach if is_cut else 1
        is_cut |= reach < full
    return _Footprint(total, held, runs, _fetching(use, total, held, runs, tiles, target))
