"""Programs on arrays of many short rows, and the forms that part and join their columns."""

from support.generator import Program, generics, named, reshapes, slices
from support.generator.slices import Ranges, put, take
from support.generator.values import Value

_ROWS = [(256,), (261,), (300,), (1031,), (17, 19), (1, 290), (5, 64)]
_INNER = [(2,), (3,), (4,)] * 3 + [(2, 2), (3, 3), (4, 4), (2, 3), (3, 1), (5,), (7,), (9,), (24,)]


def _some_columns(p, source):
    """All the rows of some of them."""
    dim = source.rank - p.choose(1, 1, 1, min(2, source.rank))
    whole, stride = source.shape[dim], p.choose(1, 1, 1, 2, 3)
    offset = p.random.randrange(min(whole, 4))
    most = len(range(offset, whole, stride))
    shape, offsets, strides = list(source.shape), [0] * source.rank, [1] * source.rank
    shape[dim], offsets[dim], strides[dim] = p.choose(1, most, (most + 1) // 2), offset, stride
    sizes = [
        p.dim(source, n) if n in source.type.dynamic - {dim} else shape[n]
        for n in range(len(shape))
    ]
    units = [n for n, size in enumerate(sizes) if not isinstance(size, Value) and size == 1]
    return Ranges([offsets, sizes, strides], shape, units if p.chance(0.5) else ())


def take_columns(p, source):
    if source.rank and all(source.shape):
        return [take(p, source, _some_columns(p, source)) for _ in range(p.choose(1, 1, 2))]
    return None


def put_columns(p, source):
    if not (source.rank and all(source.shape)):
        return None
    ranges = _some_columns(p, source)
    return [put(p, p.evolved(take(p, source, ranges)), source, ranges)]


class _Family:
    FORMS = (
        *[take_columns, put_columns, generics.map_elements, generics.reduce] * 3,
        *(slices.concat, slices.concat, slices.pad, generics.argmax, generics.gather),
        *(generics.contract, named.transpose, reshapes.expand, reshapes.collapse),
    )


class ProgramOfColumns(Program):
    def __init__(self, seed, length):
        traits = {"budget": 6000, "dynamism": 0.3 * (seed % 4 == 0), "_emptiness": 0}
        super().__init__(seed, length + 1, [_Family], **traits)

    def shape(self, rank):
        return self.random.choice(_ROWS) + self.random.choice(_INNER)

    def size(self, room):
        return self.choose(1, 2, 3, 4)
