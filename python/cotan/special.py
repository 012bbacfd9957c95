"""Special functions, under the names that ``torch.special`` has for them."""

from cotan._C.ops import erf, erfc, exp2, expm1, log1p, log_softmax, logsumexp, sigmoid, softmax

expit = sigmoid

__all__ = ["erf", "erfc", "exp2", "expit", "expm1", "log1p", "log_softmax", "logsumexp", "softmax"]
