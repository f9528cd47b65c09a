"""Polynomials, constant term first, and tables. Written by build_tools/fit_math.py."""

from linfuse._codegen.math.lanes import F32, F64

# fmt: off

# ln(2) as a sum.
LN2 = {
    F32: [0.6931472, -1.9046542e-09],
    F64: [0.6931471805599453, 2.3190468138462996e-17],
}

# pi as a sum.
PI = {
    F32: [3.1415927, -8.742278e-08, -3.430249e-15],
    F64: [3.141592653589793, 1.2246467991473532e-16, -2.9947698097183397e-33],
}

# 2/3 as a sum.
TWO_THIRDS = {
    F32: [0.6666667, -1.9868216e-08],
    F64: [0.6666666666666666, 3.700743415417188e-17],
}
