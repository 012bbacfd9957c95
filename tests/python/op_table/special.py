"""The references are integrals, so that they share nothing with the series of the kernels."""

import math
from statistics import NormalDist

import numpy as np

import cotan as ct

from .functions import erfc
from .rows import FLOATS, INTEGERS, Case, T, real, row

STEP = 1 / 8
LOGS = np.arange(-48, 48, STEP)
ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)

lgamma = np.vectorize(math.lgamma, otypes=[float])
ndtri = np.vectorize(NormalDist().inv_cdf, otypes=[float])


def over_positives(integrand, *arguments):
    """The integral over t > 0 of integrand(t, ...) / t."""
    return STEP * integrand(np.exp(LOGS), *(np.expand_dims(x, -1) for x in arguments)).sum(-1)


def zeta(s, q):
    integral = over_positives(lambda t, s, q: t**s * np.exp(-q * t) / -np.expm1(-t), s, q)
    return integral / np.exp(lgamma(s))


def polygamma(x, n):
    if n == 0:
        return over_positives(lambda t, x: np.exp(-t) + t * np.exp(-x * t) / np.expm1(-t), x)
    return (-1) ** (n + 1) * math.factorial(n) * zeta(n + 1, x)


def igammac(a, x):
    integral = over_positives(lambda t, a, x: t * (t + x) ** (a - 1) * np.exp(-t - x), a, x)
    return integral / np.exp(lgamma(a))


def bessel(x, n):
    return (np.exp(x[..., None] * np.cos(ANGLES)) * np.cos(n * ANGLES)).mean(-1)


def scaled_bessel(x, n):
    return bessel(x, n) * np.exp(-abs(x))


def mvlgamma(x, p):
    return sum(lgamma(x - j / 2) for j in range(p)) + p * (p - 1) / 4 * np.log(np.pi)


def ndtr(x):
    return erfc(-x / np.sqrt(2)) / 2


def logit(x, eps=0):
    x = np.clip(x, eps, 1 - eps)
    return np.log(x) - np.log1p(-x)


def one(*args, **domain):
    """Negative and fractional domains are for floats alone."""
    case = Case(T(2, 3, **domain), *args)
    return case if domain.get("low", -4) >= 1 else case.only(FLOATS)


def two(**domain):
    return Case(T(2, 1, **domain), T(2, **domain))


def small(*args, **domain):
    return [Case(T(*shape, **domain), *args).only(FLOATS[:2]) for shape in [(), (0, 3)]]


ABOVE_ONE = {"low": 1.5}
UNIT = {"low": 0.125, "high": 0.875}
MISFIT = Case(T(2, 3), T(2)).raises(ct.ShapeError)

row("asinh", real(np.arcsinh), one(), one(low=1), *small())
row("acosh", real(np.arccosh), one(**ABOVE_ONE))
row("atanh", real(np.arctanh), one(low=-0.875, high=0.875))
row("lgamma", real(lgamma), one(low=1), one(low=-1.875, high=-1.125))
row("digamma", real(lambda x: polygamma(x, 0)), one(low=1))
row("polygamma", real(polygamma), one(2, low=1), Case(T(2), -1).raises(ct.ArgumentError))
row(
    "mvlgamma",
    real(mvlgamma),
    one(3, low=2).only(FLOATS + INTEGERS),
    Case(T(2), 0).raises(ct.ArgumentError),
)
row("erfinv", real(lambda y: ndtri((y + 1) / 2) / np.sqrt(2)), one(low=-0.875, high=0.875))
row("erfcx", real(lambda x: np.exp(x * x) * erfc(x)), one(low=-1, high=2))
row("ndtr", real(ndtr), one(low=-2, high=2))
row("ndtri", real(ndtri), one(**UNIT))
row("log_ndtr", real(lambda x: np.log(ndtr(x))), one(high=2))
row("bessel_i", real(bessel), one(2))
row("scaled_bessel_i", real(scaled_bessel), one(2))
row("i0", real(np.i0), one())
row("i1", real(lambda x: bessel(x, 1)), one())
row("i0e", real(lambda x: scaled_bessel(x, 0)), one())
row("i1e", real(lambda x: scaled_bessel(x, 1)), one())
for name, reference in [
    ("zeta", zeta),
    ("igamma", lambda a, x: 1 - igammac(a, x)),
    ("igammac", igammac),
]:
    row(name, real(reference), two(low=2).values_only().only(FLOATS), Case(2.5, T(4, low=1)))
row("xlogy", real(lambda x, y: x * np.log(y)), two(low=1), Case(2, T(3, low=1)), MISFIT)
row("xlog1py", real(lambda x, y: x * np.log1p(y)), two(low=-0.5).only(FLOATS))
row("entr", real(lambda x: -x * np.log(x)), one(low=0.25))
row("logit", real(logit), one(**UNIT), one(0.25, low=-0.5, high=1.5))
row("logaddexp", real(np.logaddexp), two(), MISFIT)
row("logaddexp2", real(np.logaddexp2), two())
row("sinc", real(np.sinc), one(low=-1, high=1), one(low=-0.25, high=0.25))

NOT_FINITE = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, -2.0])

row(
    "nextafter",
    np.nextafter,
    Case(T(2, 1), T(2, low=4, high=8)),
    MISFIT,
    takes=FLOATS,
)
row("hypot", np.hypot, two(), Case(T(), T(0, 3)), takes=FLOATS)
row("copysign", real(np.copysign), two(), Case(T(3), -0.0))
row("signbit", real(np.signbit), Case(T(5)), Case(NOT_FINITE).only(FLOATS))
row("isposinf", real(np.isposinf), Case(T(2)), Case(NOT_FINITE).only(FLOATS))
row("isneginf", real(np.isneginf), Case(T(2)), Case(NOT_FINITE).only(FLOATS))
row(
    "nan_to_num",
    lambda x, nan=0, posinf=None, neginf=None: np.nan_to_num(x, True, nan, posinf, neginf),
    Case(T(3)),
    Case(NOT_FINITE, 1, 2, 3).only(FLOATS).values_only(),
)
WITH_NAN = Case(NOT_FINITE[:, None], NOT_FINITE).only(FLOATS[:2]).values_only()
row("fmax", np.fmax, two(), WITH_NAN)
row("fmin", np.fmin, two(), WITH_NAN)
row("heaviside", lambda x, values: np.where(x == 0, values, x > 0), Case(T(9), T(9)))
row(
    "float_power",
    np.float_power,
    two(low=1).only([ct.float64]),
)
row("ldexp", real(lambda x, n: x * 2**n), two(low=0))
row("gcd", np.gcd, Case(T(9, low=0, high=99), T(2, 1, low=0, high=99)), takes=INTEGERS)
row("lcm", np.lcm, Case(T(9, low=0, high=11), T(2, 1, low=0, high=11)), takes=INTEGERS)
row("frac", lambda x: np.modf(x)[0], Case(T(5)), takes=FLOATS)
row("deg2rad", real(np.deg2rad), Case(T(3)))
row("rad2deg", real(np.rad2deg), Case(T(3)))
row(
    "rsub",
    lambda x, other, alpha=1: other - alpha * x,
    two(),
    Case(T(3), 2, alpha=3),
    takes=FLOATS + INTEGERS,
)
row(
    "frexp",
    np.frexp,
    Case(T(5)),
    Case(np.array([0, 1, -0.5, np.inf, 1 - 2**-53, 5e-324, 1.7e308]))
    .only(FLOATS[:1])
    .values_only(),
    takes=FLOATS,
)
row("angle", real(np.angle), Case(T(5)), Case(NOT_FINITE[:3]).only(FLOATS).values_only())
