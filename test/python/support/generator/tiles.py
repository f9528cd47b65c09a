"""Forms of loops that work on a tensor tile by tile."""

from itertools import product

import numpy as np

from support.generator.control import repeat
from support.generator.generics import combined, each
from support.generator.slices import Ranges, put, take
from support.generator.values import INDEX, listed, types_of


class _Tiles:
    """A cut of a shape along one or two dimensions, which may leave a part uncovered."""

    def __init__(self, p, shape, count):
        self.shape, self.dims = shape, p.shuffled(range(len(shape)))[:count]
        self.steps = []
        for size in (shape[dim] for dim in self.dims):
            step = max(p.choose(1, 2, 3, 4, size, size + 1), size // 4, 1)
            self.steps.append(range(p.choose(0, 0, 0, 0, step), size, step))
        self.is_even = all(steps.stop % steps.step == 0 for steps in self.steps)

    def ranges(self, p, counters):
        offsets, shape = [0 if size else p.index(0) for size in self.shape], list(self.shape)
        sizes, dropped = p.mixed(shape), []
        for dim, counter, steps in zip(self.dims, counters, self.steps, strict=True):
            offsets[dim], sizes[dim], shape[dim] = counter, steps.step, steps.step
            if steps.stop % steps.step:
                text = f"affine.min affine_map<(d)[s] -> (s - d, {steps.step})>({counter})"
                sizes[dim] = p.op(
                    f"{text}[{p.index(steps.stop)}]",
                    INDEX,
                    lambda first, steps=steps: min(steps.stop - first, steps.step),
                    counter,
                )
            elif steps.step == 1 and p.chance(0.5):
                dropped.append(dim)
        return Ranges([offsets, sizes, [1] * len(shape)], shape, dropped)

    def compute(self, p, ranges, source, into):
        """A new tile for `into`."""
        tile = take(p, p.choose(source, source, into), ranges)
        if self.is_even and p.chance(0.5):
            return p.fitted(p.evolved(tile), ranges.type(into.element))
        if tile.element == into.element and p.chance(0.2):
            return tile
        old = take(p, into, ranges)
        return each(p, lambda *x: combined(p, x, into.element), old, *[tile, old][: p.choose(1, 2)])


def tiled_for(p, source):
    if not source.rank:
        return None
    tiles, init = _Tiles(p, source.shape, 1), p.operand(source.shape)
    (steps,) = tiles.steps
    bounds = [p.index(bound) for bound in (steps.start, steps.stop, steps.step)]
    with p.region(INDEX, init.type) as body:
        counter, whole = body.arguments
        ranges = tiles.ranges(p, [p.note("counter", counter)])
        body.yielded = [put(p, tiles.compute(p, ranges, source, whole), whole, ranges)]
    text = "scf.for {} = {} to {} step {} ".format(counter, *bounds)
    text += f"iter_args({whole} = {init}) -> TYPE {body.braced('scf.yield')}"
    return [p.op(text, init.type, lambda x: repeat(body, steps, [x])[0], init)]


def forall(p, source):
    """It writes its outputs in any order, and perhaps not all of them."""
    if not source.rank:
        return None
    tiles = _Tiles(p, source.shape, p.choose(1, 1, 2))
    inits = [p.init(source.shape, p.element()) for _ in range(p.choose(1, 1, 2, 2, 3))]
    if p.chance(0.4):
        inits = [p.disguised(inits[0]) for _ in inits]
    bounds = [
        listed(p.mixed([getattr(steps, part) for steps in tiles.steps]))
        for part in ("start", "stop", "step")
    ]
    with p.region(*[INDEX] * len(tiles.dims), *(init.type for init in inits)) as body:
        counters, shared = body.arguments[: len(tiles.dims)], body.arguments[len(tiles.dims) :]
        ranges = tiles.ranges(p, [p.note("counter", counter) for counter in counters])
        written = p.shuffled(range(len(inits)))[: p.choose(1, 3, 3, 3)]
        parts = [tiles.compute(p, ranges, source, shared[n]) for n in written]
    inserts = "\n".join(
        f"tensor.parallel_insert_slice {part} into {shared[n]}{ranges} : {part.type} into "
        f"{shared[n].type}"
        for n, part in zip(written, parts, strict=True)
    )

    def run(starts):
        results = [start.copy() for start in starts]
        for at in product(*tiles.steps):
            body(*at, *starts)
            entries = [[getattr(n, "data", n) for n in own] for own in ranges.entries]
            for n, part in zip(written, parts, strict=True):
                np.copyto(ranges.view(results[n], entries), part.data)
        return results

    bindings = listed(f"{own} = {init}" for own, init in zip(shared, inits, strict=True))
    text = "scf.forall ({}) = ({}) to ({}) step ({}) ".format(listed(counters), *bounds)
    text += f"shared_outs({bindings}) -> ({types_of(inits)}) {{\n{body}\n"
    text += f"scf.forall.in_parallel {{\n{inserts}\n}}\n}}"
    return p.shuffled(p.ops(text, [init.type for init in inits], run, inits))[: p.choose(1, 3, 3)]


FORMS = [tiled_for, forall, forall]
