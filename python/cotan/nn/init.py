"""Initial values for parameters. Each function fills its tensor, off the tape, and returns it."""

from __future__ import annotations

import math
import sys

import cotan as ct
from cotan import Generator, Tensor

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR_LAYERS = ["linear"] + [f"conv{t}{n}d" for t in ("", "_transpose") for n in (1, 2, 3)]
_GAINS = {
    **dict.fromkeys(_LINEAR_LAYERS, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for how much a nonlinearity shrinks a signal.

    `param` is the negative slope of "leaky_relu".
    """
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        return math.sqrt(2 / (1 + slope * slope))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed an output of a weight [out, in, ...], and the reverse."""
    if tensor.dim() < 2:
        raise ct.ShapeError(f"fan-in and fan-out need two axes or more, not {list(tensor.shape)}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _copy(tensor: Tensor, values: Tensor) -> Tensor:
    with ct.no_grad():
        return tensor.copy_(values)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills with one value."""
    with ct.no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fills with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Makes a matrix 1 on its diagonal and 0 elsewhere."""
    if tensor.dim() != 2:
        raise ct.ShapeError(f"eye_: expected a matrix, not {list(tensor.shape)}")
    return _copy(tensor, ct.eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws uniformly from [a, b)."""
    with ct.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from a normal distribution."""
    with ct.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws from the part of a normal distribution that lies in [a, b]."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: expected a < b and std > 0, not {a=}, {b=}, {std=}")
    values = normal_(
        ct.empty(tensor.numel(), dtype=ct.float64, device=tensor.device), mean, std, generator
    )
    outside = (values < a) | (values > b)
    # Those that fell outside are drawn again through the inverse of the distribution function.
    # Only its lower tail keeps small probabilities apart, so an upper tail is mirrored.
    scale = -std if a > mean else std
    low, high = sorted(math.erfc((mean - end) / scale / math.sqrt(2)) / 2 for end in (a, b))
    shares = uniform_(values[outside], low, high, generator)
    shares.clamp_(sys.float_info.min, math.nextafter(1, 0))
    redrawn = ct.special.ndtri(shares)
    values[outside] = (mean + scale * redrawn).clamp(a, b)
    return _copy(tensor, values.view(tensor.shape))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws uniformly, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draws normally, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws uniformly, with a standard deviation of calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws normally, with a standard deviation of calculate_gain(nonlinearity, a) / sqrt(fan)."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def _orthonormalized(tall: Tensor) -> Tensor:
    """What Gram-Schmidt makes of the columns. QR's own signs would favour some directions."""
    basis, triangle = ct.linalg.qr(tall)
    return ct.where(triangle.diagonal(0, -2, -1).unsqueeze(-2) < 0, -basis, basis)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draws a matrix with orthonormal rows or columns, whichever are fewer, times `gain`.

    The axes after the first count as one.
    """
    columns, _ = _calculate_fan_in_and_fan_out(tensor)
    rows = len(tensor)
    tall = ct.empty(max(rows, columns), min(rows, columns), dtype=ct.float64, device=tensor.device)
    basis = gain * _orthonormalized(normal_(tall, generator=generator))
    return _copy(tensor, (basis if rows >= columns else basis.T).reshape(tensor.shape))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution's weight pass on as many channels of each group as it can, unchanged."""
    if tensor.dim() not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ct.ShapeError(
            f"dirac_: {list(tensor.shape)} is not the weight of a convolution with {groups=}"
        )
    outputs, inputs, *window = tensor.shape
    centres = zeros_(tensor).detach()[..., *(size // 2 for size in window)]
    centres.copy_(ct.eye(outputs // groups, inputs, device=tensor.device).repeat(groups, 1))
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draws a matrix normally, and zeroes the share `sparsity` of each column, at random."""
    if tensor.dim() != 2:
        raise ct.ShapeError(f"sparse_: expected a matrix, not {list(tensor.shape)}")
    values = normal_(ct.empty_like(tensor), 0.0, std, generator)
    ranks = ct.rand(
        tensor.shape, dtype=ct.float64, generator=generator, device=tensor.device
    ).argsort(0)
    return _copy(tensor, values.masked_fill(ranks < math.ceil(sparsity * len(tensor)), 0))


# The names that older programs use.
constant, dirac, eye, normal, orthogonal = constant_, dirac_, eye_, normal_, orthogonal_
kaiming_normal, kaiming_uniform, sparse, uniform = (
    kaiming_normal_,
    kaiming_uniform_,
    sparse_,
    uniform_,
)
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
