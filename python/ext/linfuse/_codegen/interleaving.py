"""Shuffles between rows of a few elements, as memory holds them, and a vector for each column.

    x0 y0 z0 x1 | y1 z1 x2 y2 | z2 x3 y3 z3    <=>    x0 x1 x2 x3 | y0 y1 y2 y3 | z0 z1 z2 z3

Without AVX-512, only shuffles within 16 bytes are cheap. So memory is dealt out in pieces of that
size, such that each *segment* of the vectors holds whole rows, and no lane leaves its segment.
There is a round of shuffles for each prime factor of the number of columns.
"""

from collections.abc import Callable

from mlir import ir

from linfuse._codegen.builder import Builder
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes


def segment_lanes(b: Builder, element: ir.Type, lanes: int) -> int:
    size = 64 if b.target.vector_bytes == 64 else 16
    return min(lanes, size // element_bytes(element))


def to_columns(b: Builder, pieces: Values, columns: int) -> Values:
    """`pieces` follow each other in memory, and have the size of a segment."""
    network = _Network(b, pieces[0].type.shape[0])
    return network.split([b.join(pieces[n::columns]) for n in range(columns)])


def to_rows(b: Builder, columns: Values) -> Values:
    """As many vectors, to store one after the other."""
    (lanes,) = (of := columns[0].type).shape
    size = segment_lanes(b, of.element_type, lanes)
    merged, count = _Network(b, size).merge(columns), lanes // size
    pieces = [b.part(vector, n, count) for n in range(count) for vector in merged]
    return [b.join(pieces[n : n + count]) for n in range(0, len(pieces), count)]


class _Network:
    def __init__(self, b: Builder, segment: int) -> None:
        self.b, self.segment = b, segment

    def split(self, vectors: Values) -> Values:
        if (count := len(vectors)) == 1:
            return vectors
        radix = _least_factor(count)
        groups = [vectors[n : n + radix] for n in range(0, count, radix)]
        phases = [self.split([self._phase(group, k) for group in groups]) for k in range(radix)]
        return [phases[n % radix][n // radix] for n in range(count)]

    def merge(self, columns: Values) -> Values:
        if len(columns) == 1:
            return columns
        radix = _least_factor(len(columns))
        groups = zip(*(self.merge(columns[k::radix]) for k in range(radix)), strict=True)
        return [self._woven(group, n) for group in groups for n in range(radix)]

    def _phase(self, group: Values, first: int) -> ir.Value:
        """Every `len(group)`th element of `group`."""
        places = [divmod(first + len(group) * n, self.segment) for n in range(self.segment)]
        if len(group) == 2:
            return self._pick(group, places.__getitem__)
        # An odd step meets each lane once, so blends collect them.
        owners = {lane: owner for owner, lane in places}
        return self._pick([self._blend(group, owners.__getitem__)], lambda n: (0, places[n][1]))

    def _woven(self, phases: Values, number: int) -> ir.Value:
        """One vector of the group that has these phases."""
        radix, segment = len(phases), self.segment
        sources = [divmod(number * segment + n, radix)[::-1] for n in range(segment)]
        if radix == 2:
            return self._pick(phases, sources.__getitem__)

        def placed(k: int) -> ir.Value:
            lanes = {(k + radix * n) % segment: (0, n) for n in range(segment)}
            return self._pick([phases[k]], lanes.__getitem__)

        return self._blend(list(map(placed, range(radix))), lambda lane: sources[lane][0])

    def _blend(self, vectors: Values, owner: Callable[[int], int]) -> ir.Value:
        *others, last = vectors
        if not others:
            return last
        both = [self._blend(others, owner), last]
        return self._pick(both, lambda lane: (int(owner(lane) == len(others)), lane))

    def _pick(self, vectors: Values, source: Callable[[int], tuple[int, int]]) -> ir.Value:
        """`source` gives, for a lane of a segment, which of one or two vectors and which lane."""
        (count,) = vectors[0].type.shape
        sources = list(map(source, range(self.segment)))
        starts = range(0, count, self.segment)
        picks = [which * count + start + lane for start in starts for which, lane in sources]
        return self.b.shuffle(vectors[0], vectors[-1], picks)


def _least_factor(number: int) -> int:
    return next(factor for factor in range(2, number + 1) if number % factor == 0)
