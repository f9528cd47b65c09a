"""Whether a sweep pays, and how its loops are cut."""

from dataclasses import dataclass
from math import ceil, prod

from linfuse import _tuning as tuning
from linfuse._ir.types import element_bytes
from linfuse._stages.attention.masks import Masks
from linfuse._stages.attention.matching import Attention
from linfuse._stages.attention.shares import Factored
from linfuse._stages.attention.terms import Refusal, is_dense
from linfuse._target import cost
from linfuse._target.target import Target


@dataclass(frozen=True)
class Blocking:
    tiles: dict[int, int | None]  # None for a whole loop. Other rows take a tile for each step.
    keys: int  # The steps that a block takes of the first loop over keys.
    skips: bool  # Whether to look for blocks that the masks hide.
    grain: int
    # The loop over queries that fills the vectors. With few queries, keys and columns do.
    lanes: int | None = None
    # Whether it fills those of the last contraction too, so that nothing is packed.
    is_narrow: bool = False


def choose_blockings(attention: Attention, factored: Factored, target: Target) -> list[Blocking]:
    """The one for few queries and then the one for many, as far as the sizes can be such."""
    extents = [attention.extent(loop) for loop in attention.queries]
    is_few, is_dynamic = prod(filter(None, extents)) <= tuning.FEW_QUERIES, None in extents
    masks = Masks(attention, {*attention.rows, *attention.keys})
    may_skip = factored.keeps_zero and masks.may_hide
    length = _points(attention, attention.keys, tuning.LONG_SIZE)
    saves = may_skip and length >= tuning.LEAST_SKIPPING_KEYS
    if factored.is_rounded and not saves:
        raise Refusal("its probabilities are rounded, which takes each row's total first")
    if is_few and not (is_dynamic or saves):
        raise Refusal("so few queries share their keys that the scores are small as they are")
    if length < tuning.LEAST_SWEPT_KEYS:
        raise Refusal("it has so few keys that the scores are small as they are")
    found = [_for_few(attention, may_skip, target)] if is_few else []
    return found + ([_for_many(attention, may_skip, target)] if is_dynamic or not is_few else [])


def _for_few(attention: Attention, may_skip: bool, target: Target) -> Blocking:
    batches = [loop for loop in attention.rows if loop not in attention.queries]
    whole = attention.queries if _points(attention, batches) >= target.threads else []
    keys = _key_steps(attention, tuning.KEY_BLOCK, is_even=True)
    skips = may_skip and keys < (attention.extent(attention.keys[0]) or keys + 1)
    return Blocking(dict.fromkeys(whole), keys, skips, _grain(attention, _points(attention, whole)))


def _for_many(attention: Attention, may_skip: bool, target: Target) -> Blocking:
    lanes = max(reversed(attention.queries), key=lambda n: attention.extent(n) or tuning.LONG_SIZE)
    length, count = _points(attention, attention.keys, tuning.LONG_SIZE), attention.extent(lanes)
    others = _points(attention, [loop for loop in attention.rows if loop != lanes], 1)
    each, columns = element_bytes(attention.weight.type), _points(attention, attention.columns)
    row_bytes = each * (columns + sum(_points(attention, dot.depth) for dot in attention.dots))
    panel = cost.panel_vectors(target) * target.vector_bytes // each
    least = max(tuning.LEAST_QUERY_TILE, panel)
    # Keys and values that stay in L2, and need no copy, cost each further tile nothing.
    sides = [(attention.value, attention.columns), *((d.key, d.depth) for d in attention.dots)]
    are_at_hand = not cost.is_large(length * row_bytes, target) and all(
        is_dense(term, attention.keys + others) for term, others in sides
    )

    def lacks_tiles(tile: int) -> bool:
        tiles = others * ceil((count or tuning.TYPICAL_SIZE) / tile)
        return target.threads > 1 and tiles < tuning.TILES_PER_THREAD * target.threads

    def is_too_large(tile: int) -> bool:
        return (
            tile * row_bytes > cost.panel_bytes(target)
            or (count is None and tile > tuning.KEY_BLOCK // 2)
            or lacks_tiles(tile)
            or (may_skip and tile * tuning.BLOCKS_PER_MASKED_ROW > length)
        )

    tile = least if are_at_hand else max(tuning.KEY_BLOCK, least)
    while tile > least and is_too_large(tile):
        tile //= 2
    if count and lacks_tiles(tile):
        tile = max(tile // 2, 2 * target.vector_bytes // each)
    is_square = may_skip and count is not None  # Then a diagonal crosses few blocks.
    is_short = are_at_hand and length > tuning.KEY_BLOCK
    block = tuning.SHORT_KEY_BLOCK if is_short else tuning.KEY_BLOCK
    block = max(tile, least) if is_square else block
    keys = _key_steps(attention, block, is_even=not may_skip)
    skips = may_skip and keys < (attention.extent(attention.keys[0]) or keys + 1)
    grain = _grain(attention, min(tile, count or tile))
    return Blocking({lanes: tile}, keys, skips, grain, lanes, tile <= least or columns < panel)


def _key_steps(attention: Attention, block: int, is_even: bool) -> int:
    first, *inner = attention.keys
    steps, extent = max(1, block // _points(attention, inner)), attention.extent(first)
    if is_even and extent and extent % steps < steps // 4:  # Spare a short last block.
        return ceil(extent / max(1, extent // steps))
    return steps


def _grain(attention: Attention, queries: int) -> int:
    depth = sum(_points(attention, dot.depth) for dot in attention.dots)
    steps = _points(attention, attention.keys) * (depth + _points(attention, attention.columns))
    return ceil(tuning.FORK / 2 / max(1, queries * steps * tuning.SWEPT_STEP))


def _points(attention: Attention, loops: list[int], guess: int = tuning.TYPICAL_SIZE) -> int:
    return prod(attention.extent(loop) or guess for loop in loops)
