"""Math functions as inline vector arithmetic, within 4 ULP and with C's special cases."""

from linfuse._codegen.math.arithmetic import expand_arithmetic
from linfuse._codegen.math.expand import expand_math

__all__ = ["expand_arithmetic", "expand_math"]
