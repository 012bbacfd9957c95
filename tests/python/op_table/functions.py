import math

import numpy as np

from .rows import binary, real, row, unary

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))

POSITIVE = {"low": 0.25}
UNIT = {"low": -0.875, "high": 0.875}

row("reciprocal", real(np.reciprocal), *unary())
row("sqrt", real(np.sqrt), *unary(**POSITIVE))
row("rsqrt", real(lambda x: x**-0.5), *unary(**POSITIVE))
row("exp", real(np.exp), *unary())
row("exp2", real(np.exp2), *unary())
row("expm1", real(np.expm1), *unary())
row("log", real(np.log), *unary(**POSITIVE))
row("log2", real(np.log2), *unary(**POSITIVE))
row("log10", real(np.log10), *unary(**POSITIVE))
row("log1p", real(np.log1p), *unary(low=-0.75))
row("sin", real(np.sin), *unary())
row("cos", real(np.cos), *unary())
row("tan", real(np.tan), *unary(low=-1.25, high=1.25))
row("asin", real(np.arcsin), *unary(**UNIT))
row("acos", real(np.arccos), *unary(**UNIT))
row("atan", real(np.arctan), *unary())
row("sinh", real(np.sinh), *unary())
row("cosh", real(np.cosh), *unary())
row("erf", real(erf), *unary(low=-2, high=2))
row("erfc", real(erfc), *unary(low=-2, high=2))
row("atan2", real(np.arctan2), *binary(number=None))
