"""Math functions as inline vector arithmetic, within 4 ULP and with C's special cases."""

from linfuse._codegen.math.expand import expand_math
from linfuse._codegen.math.extrema import expand_extrema

__all__ = ["expand_extrema", "expand_math"]
