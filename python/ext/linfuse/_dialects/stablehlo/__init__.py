"""StableHLO. Its own legalizer lowers most ops, in `child/reader.py`, and these rules the rest."""

from linfuse._dialects import rules
from linfuse._dialects.stablehlo import (
    calls,
    control,
    convolution,
    factorizations,
    fourier,
    indexing,
    ordering,
    shapes,
    windows,
)

_FAMILIES = (
    *(calls, control, convolution, factorizations, fourier),
    *(indexing, ordering, shapes, windows),
)
RULES: dict[str, rules.Rule] = {
    name: rule for family in _FAMILIES for name, rule in family.RULES.items()
}
