import numpy as np

import cotan as ct

from .rearrange import constant_pad
from .rows import FLOATS, Case, T, index, row


def pad(x, amounts, mode="constant", value=0):
    if mode == "constant":
        return constant_pad(x, amounts, value)
    pairs = np.array(
        [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    )
    padded = np.pad(x, pairs.clip(0), {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    return constant_pad(padded, pairs.clip(None, 0)[::-1].ravel().tolist())


row(
    "pad",
    pad,
    Case(T(2, 3), (2, -1, 1, 1), "reflect"),
    Case(T(2, 2), (3, 1, -1, 0), "replicate"),
    Case(T(1, 3), (3, 1), "circular"),
    Case(T(2), (1, 0), "constant", 1),
    Case(T(1, 3), (3, 0), "reflect").raises(ct.ShapeError),
    Case(T(1, 3), (1, 1), "reflect", 1).raises(ct.ArgumentError),
)


def pixel_shuffle(x, r):
    y = np.zeros((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r), x.dtype)
    for i, j in np.ndindex(r, r):
        y[..., i::r, j::r] = x[..., i * r + j :: r * r, :, :]
    return y


def pixel_unshuffle(x, r):
    parts = [x[..., c, i::r, j::r] for c, i, j in np.ndindex(x.shape[-3], r, r)]
    return np.stack(parts, -3)


row(
    "pixel_shuffle",
    pixel_shuffle,
    Case(T(8, 1, 2), 2),
    Case(T(2, 1, 1, 2), 1),
    Case(T(3, 1, 1), 2).raises(ct.ShapeError),
)
row(
    "pixel_unshuffle",
    pixel_unshuffle,
    Case(T(1, 2, 2, 4), 2),
    Case(T(1, 2, 3), 2).raises(ct.ShapeError),
)
row(
    "channel_shuffle",
    lambda x, groups: x[:, np.argsort(np.arange(x.shape[1]) % (x.shape[1] // groups), stable=True)],
    Case(T(1, 6, 2), 2),
    Case(T(1, 3, 1), 2).raises(ct.ShapeError),
)

# ---- Resampling, as products with matrices ----


def along(matrix, x, dim):
    return np.moveaxis(np.tensordot(matrix, x, (1, dim)), 0, dim)


def as_matrix(places, weights, size):
    return ((places[..., None] == np.arange(size)) * weights[..., None]).sum(-2)


def with_constant_tables(op):
    return lambda x, places, weights, *rest: op(
        x, places, ct.tensor(weights, dtype=ct.float64), *rest
    )


PLACES, WEIGHTS = index([[0, 1], [2, 2], [1, 0], [2, 0]]), [[0.5, 1], [2, -1], [0.25, 0], [1, 1]]

row(
    "resample",
    lambda x, places, weights, dim: along(as_matrix(places, np.array(weights), 3), x, dim),
    Case(T(2, 3), PLACES, WEIGHTS, -1),
    Case(T(2, 3, 37), PLACES, WEIGHTS, 1),
    Case(T(2, 2), PLACES, WEIGHTS, 1).only(FLOATS[:2]).raises(ct.OutOfRangeError),
    takes=FLOATS,
    around=with_constant_tables,
)
row(
    "resample_backward",
    lambda x, places, weights, dim, size: along(
        as_matrix(places, np.array(weights), size).T, x, dim
    ),
    Case(T(2, 4), PLACES, WEIGHTS, -1, 3),
    Case(T(2, 4, 37), PLACES, WEIGHTS, 1, 4),
    takes=FLOATS,
    around=with_constant_tables,
)


def keys(distance, a=-0.75):
    near, far = (
        np.polyval([a + 2, -a - 3, 0, 1], distance),
        np.polyval([a, -5 * a, 8 * a, -4 * a], distance),
    )
    return np.select([distance < 1, distance < 2], [near, far])


def tent(distance):
    return np.maximum(1 - distance, 0)


def resizing(old, new, mode, align_corners, antialias, scale):
    step, results = 1 / scale if scale else old / new, np.arange(new)[:, None]
    if mode in ("nearest", "exact"):
        return np.floor((results + (mode == "exact") / 2) * step) == np.arange(old)
    centres = results * (old - 1) / (new - 1) if align_corners else (results + 0.5) * step - 0.5
    if antialias:
        d = abs(np.arange(old) - centres) / max(step, 1)
        weights = {
            "linear": tent(d),
            "cubic": keys(d, -0.5),
            "lanczos": np.sinc(d) * np.sinc(d / 3) * (d < 3),
        }[mode]
        return weights / weights.sum(1, keepdims=True)
    places = np.arange(-2, old + 2)
    return as_matrix(
        places.clip(0, old - 1), (tent if mode == "linear" else keys)(abs(places - centres)), old
    )


def interpolate(x, sizes, mode="nearest", align_corners=False, antialias=False, scale=0):
    y = x
    for dim, new in enumerate(sizes, 2):
        y = along(resizing(x.shape[dim], new, mode, align_corners, antialias, scale), y, dim)
    return (
        np.floor(y + 0.5).clip(0, 255).astype(x.dtype) if x.dtype == np.uint8 else y.astype(x.dtype)
    )


row(
    "interpolate",
    interpolate,
    Case(T(1, 1, 3, 2, low=0), (2, 4), "linear"),
    Case(T(1, 1, 3), (7,), "nearest", False, False, 2.5).only(FLOATS),
    Case(T(1, 1, 2, 5, 1), (3, 2, 2), "exact").only(FLOATS[:1]),
    Case(T(1, 2, 3), (5,), "cubic", True).only(FLOATS),
    *(
        Case(T(1, 1, 19, 4), (5, 7), mode, False, True).only(FLOATS[1:2])
        for mode in ("linear", "cubic", "lanczos")
    ),
    Case(T(1, 2, 3), (2, 2)).raises(ct.ShapeError),
    Case(T(1, 2, 3), (0,)).raises(ct.ArgumentError),
    takes=(*FLOATS, ct.uint8),
)


def reading(coordinates, size, mode, outside, align_corners):
    """For each point, the weight of each position of an axis that goes on beyond its ends."""
    at = (coordinates[..., None] + 1) / 2 * (size - align_corners) - (not align_corners) / 2
    places = np.arange(-8, size + 8)
    distances = abs(places - at)
    weights = {"nearest": distances < 0.5, "bilinear": tent(distances), "bicubic": keys(distances)}[
        mode
    ]
    how = {"border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    sources = np.pad(np.arange(size), 8, how[outside]) if outside in how else places
    return as_matrix(sources, weights, size)


def grid_sample(x, grid, mode="bilinear", outside="zeros", align_corners=False):
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for sample, *point in np.ndindex(grid.shape[:-1]):
        value = x[sample]
        for coordinate in grid[sample, *point]:
            value = value @ reading(coordinate, value.shape[-1], mode, outside, align_corners)
        y[sample, :, *point] = value
    return y


def points(*shape):
    return T(*shape, low=-1.5, high=1.5)


row(
    "grid_sample",
    grid_sample,
    Case(T(1, 1, 2, 3), points(1, 1, 2, 2)),
    Case(T(2, 2, 4, 5), points(2, 3, 3, 2), "bicubic", "reflection", True).only(FLOATS[:2]),
    Case(T(2, 2, 4, 5), points(2, 3, 3, 2), "nearest", "reflection").only(FLOATS[:2]),
    Case(T(1, 2, 3, 4, 5), points(1, 2, 1, 3, 3), "bilinear", "border", True).only(FLOATS[:2]),
    Case(T(1, 1, 2, 2), T(1, 1, 1, 3)).raises(ct.ShapeError),
    takes=FLOATS,
)


def affine_grid(theta, shape, align_corners=False):
    lines = [
        np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1
        for n in shape[2:]
    ]
    base = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[2:])], -1)
    return np.einsum("...j,nij->n...i", base, theta)


row(
    "affine_grid",
    affine_grid,
    Case(T(2, 2, 3), (2, 1, 2, 3)),
    Case(T(1, 3, 4), (1, 1, 2, 3, 2), True),
    Case(T(1, 2, 3), (2, 1, 2, 2)).raises(ct.ShapeError),
    takes=FLOATS,
)
