"""Special functions, under the names that ``torch.special`` has for them."""

from cotan._C import ops as _ops
from cotan._C.ops import (
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    exp2,
    expm1,
    i0,
    i0e,
    i1,
    i1e,
    log1p,
    log_ndtr,
    log_softmax,
    logit,
    logsumexp,
    ndtr,
    ndtri,
    round,
    sinc,
    softmax,
    xlog1py,
    xlogy,
    zeta,
)
from cotan._overloads import polygamma

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]

expit = _ops.sigmoid
gammainc = _ops.igamma
gammaincc = _ops.igammac
gammaln = _ops.lgamma
modified_bessel_i0 = i0
modified_bessel_i1 = i1
multigammaln = _ops.mvlgamma
psi = _ops.digamma
