import numpy as np

import cotan as ct

from .rows import Case, T, row


def replaced(x, view, source):
    """`x`, with `source` in the places that the function `view` picks."""
    result = x.flatten()
    result[view(np.arange(x.size).reshape(x.shape))] = source
    return result.reshape(x.shape)


def diagonal_scatter(x, source, *args):
    return replaced(x, lambda places: places.diagonal(*args), source)


def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    zeros = np.zeros(x.shape[:-1] + (x.shape[-1] + abs(offset),) * 2, x.dtype)
    return np.moveaxis(diagonal_scatter(zeros, x, offset, -2, -1), (-2, -1), (dim1, dim2))


def fill_diagonal(x, value, wrap=False):
    result = x.copy()
    np.fill_diagonal(result, value, wrap)
    return result


def slice_scatter(x, source, dim=0, start=None, end=None, step=1):
    kept = np.arange(x.shape[dim])[start:end:step]
    return replaced(x, lambda places: places.take(kept, dim), source)


def triangle(name, reference):
    row(
        name,
        lambda rows, columns, offset=0: np.array(reference(rows, offset, columns)),
        *(Case(3, 4, offset) for offset in (0, 1, -1, 9, -9)),
        Case(0, 2),
        Case(-1, 2).raises(ct.ShapeError),
    )


row(
    "diag_embed",
    diag_embed,
    Case(T(2, 2)),
    Case(T(2, 2), 1, 2, 0),
    Case(T(0), -1),
    Case(T()).raises(ct.OutOfRangeError),
    Case(T(2), 0, 1, 1).raises(ct.ArgumentError),
)
row(
    "diag",
    np.diag,
    Case(T(3)),
    Case(T(2), -1),
    Case(T(2, 3), 1),
    Case(T(1, 1, 1)).raises(ct.ShapeError),
)
row("diagflat", np.diagflat, Case(T(2, 2), 1), Case(T()))
row(
    "fill_diagonal",
    fill_diagonal,
    Case(T(2, 3), 1),
    Case(T(2, 2, 2), T()),
    *(Case(T(7, 2), 1, wrap) for wrap in (False, True)),
    Case(T(2, 2, 3), 1).raises(ct.ShapeError),
)
row(
    "slice_scatter",
    slice_scatter,
    Case(T(2, 4), T(2, 2), -1, 1, None, 2),
    Case(T(2), T(2)),
    Case(T(3), T(1), 0, 1).raises(ct.ShapeError),
)
row(
    "select_scatter",
    lambda x, source, dim, at: replaced(x, lambda places: places.take(at, dim), source),
    Case(T(2, 3), T(2), 1, -1),
    Case(T(2), T(), 0, 2).raises(ct.OutOfRangeError),
)
row(
    "diagonal_scatter",
    diagonal_scatter,
    Case(T(2, 3), T(2)),
    Case(T(2, 2, 3), T(2, 1), -1, 0, 2),
    Case(T(2, 3), T(3)).raises(ct.ShapeError),
)
triangle("tril_indices", np.tril_indices)
triangle("triu_indices", np.triu_indices)
