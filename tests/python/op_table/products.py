import numpy as np

import cotan as ct

from .rows import ALL, FLOATS, NUMBERS, Case, T, row

WIDE = (*FLOATS[:2], ct.int64)  # where no partial sum is rounded or wraps


def einsum(equation, *shapes):
    return Case([T(*shape) for shape in shapes], equation.encode())


row(
    "einsum",
    lambda operands, equation: np.einsum(equation, *operands),
    einsum("bqd,bkd->bqk", (2, 2, 3), (2, 3, 3)),
    einsum("ij, jk -> ki", (2, 3), (3, 4)),
    einsum("ba,aB", (2, 3), (3, 4)),
    einsum("...ij,...j", (2, 1, 2, 3), (2, 3)),
    einsum("bi,bi->b", (2, 3), (2, 3)),
    einsum("i,j->ji", (2,), (3,)),
    einsum("i...i->...i", (2, 3, 2)),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum(",i", (), (2,)),
    *(
        case.only(WIDE)
        for case in [
            einsum("iji->", (2, 3, 2)),
            einsum("ij,jk->i", (2, 1), (3, 2)),
            einsum("bi,oij,bj->bo", (2, 2), (3, 2, 3), (2, 3)),
            einsum("aab,cbd,ed,e->ca", (2, 2, 3), (2, 3, 2), (3, 2), (3,)),
        ]
    ),
    *(
        einsum(equation, (2, 3), (3, 2)).raises(ct.ArgumentError)
        for equation in ["ij", "ij,jk,k", "ij,jk->l", "ij,jk->ii", "ij,j1", "ij,..jk", "ij,jk-i"]
    ),
    *(
        einsum(equation, (2, 3), (3, 2)).raises(ct.ShapeError)
        for equation in ["ij,ij", "i,jk", "ijk,kl", "ii,jk"]
    ),
    takes=NUMBERS,
    may_share=True,
)
row(
    "tensordot",
    lambda a, b, *dims: np.tensordot(a, b, dims),
    Case(T(2, 3, 2), T(3, 2, 2), (1, -1), (0, 1)),
    Case(T(2), T(3), (), ()),
    Case(T(2, 3), T(2, 3), (1,), (0,)).raises(ct.ShapeError),
    Case(T(2, 3), T(2, 3), (0, 1), (0,)).raises(ct.ArgumentError),
    takes=NUMBERS,
)
row(
    "inner",
    np.inner,
    Case(T(2, 3), T(2, 1, 3)),
    Case(T(), T(2)),
    Case(T(3), T(1)).raises(ct.ShapeError),
    takes=NUMBERS,
)
row(
    "multi_dot",
    np.linalg.multi_dot,
    Case([T(2, 3), T(3, 2)]),
    Case([T(2), T(2, 3), T(3, 4), T(4)]).only(WIDE),
    Case([T(2, 1), T(3, 2)]).raises(ct.ShapeError),
    takes=NUMBERS,
)


def added(name, multiply, first, second, shape, takes=NUMBERS):
    def reference(x, a, b, beta=1, alpha=1):
        product = multiply(a, b)
        return (alpha * product + (beta * x if beta else 0)).astype(product.dtype)

    row(
        name,
        reference,
        Case(T(*shape), T(*first), T(*second)),
        Case(T(shape[-1]), T(*first), T(*second), beta=2, alpha=3).only(NUMBERS),
        Case(np.full(shape, np.nan), T(*first), T(*second), beta=0).only(FLOATS).values_only(),
        Case(T(5), T(*first), T(*second)).raises(ct.ShapeError),
        Case(T(*shape), T(*first), T(1, *second)).raises(ct.ShapeError),
        takes=takes,
    )


added("addmm", np.matmul, (2, 3), (3, 2), (2, 2))
added("addmv", np.matmul, (2, 3), (3,), (2,))
added("baddbmm", np.matmul, (2, 1, 3), (2, 3, 2), (2, 1, 2))
added("addbmm", lambda a, b: (a @ b).sum(0, a.dtype), (2, 1, 3), (2, 3, 2), (1, 2))
added("addr", np.outer, (2,), (3,), (2, 3), ALL)

row(
    "vecdot",
    lambda x, y, dim=-1: (x * y).sum(dim),
    Case(T(2, 3), T(3)).only((*FLOATS, ct.int64)),
    Case(T(2, 3), T(2, 1), dim=0).only(FLOATS),
)
row(
    "cross",
    lambda a, b, dim=0: np.cross(a, b, axis=dim),
    Case(T(2, 3), T(1, 3), -1),
    Case(T(3, 3), T(3, 3)),
    Case(T(2, 2), T(2, 2)).raises(ct.ShapeError),
    takes=NUMBERS,
)
row("kron", np.kron, Case(T(2, 3), T(2, 2)), Case(T(2), T(2, 1, 3)), Case(T(), T(0, 2)))
