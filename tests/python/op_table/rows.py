"""How rows are written. This one says that `sin` is np.sin on the usual shapes, in any dtype:

    row("sin", real(np.sin), *unary())

`T(2, 3)` stands for a tensor of that shape in the dtype under test, and an array for a tensor that
stays as it is, such as an index. The reference gets a case's arguments as NumPy arrays, with floats
as float64. Where it returns float64, the op must return the float dtype under test, or else
float32; any other dtype is expected as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import cotan as ct

FLOATS = (ct.float64, ct.float32, ct.float16, ct.bfloat16)
INTEGERS = (ct.int64, ct.int32, ct.int16, ct.int8, ct.uint8)
NUMBERS = FLOATS + INTEGERS
BITS = (*INTEGERS, ct.bool)
ALL = (*NUMBERS, ct.bool)

# More elements than four vectors hold, and some left over on any instruction set.
ODD = 331


class T:
    """Values from `low` to `high`. Floats are never 0 and seldom repeat; integers do both, unless
    `nonzero`."""

    def __init__(self, *shape, low=-4, high=4, nonzero=False):
        self.shape, self.low, self.high, self.nonzero = shape, low, high, nonzero

    def __repr__(self):
        return f"T({', '.join(map(str, self.shape))})"

    def draw(self, random):
        """Odd multiples of 1/32, which every float dtype holds exactly."""
        grid = np.arange(self.low + 1 / 32, self.high, 1 / 16)
        return random.choice(grid, self.shape, replace=np.prod(self.shape) > grid.size)

    def to_integers(self, values, dtype):
        whole = np.sign(values) * np.ceil(abs(values)) if self.nonzero else np.rint(values)
        return np.asarray(whole).astype(np.int64).astype(str(dtype).rpartition(".")[2])


class Case:
    """The arguments of one call."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs
        self.dtypes, self.error, self.order = ALL, None, 2
        self.has_dynamic_shape = False

    def __repr__(self):
        texts = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"({' '.join(', '.join(texts).split())[:200]})"

    def only(self, dtypes):
        """Leaves the row's other dtypes out."""
        self.dtypes = dtypes
        return self

    def values_only(self):
        """For a call whose gradient is on purpose not the slope of its values."""
        self.order = 0
        return self

    def dynamic(self):
        """For a call whose tensors' values decide a shape, which a graph must refuse."""
        self.has_dynamic_shape = True
        return self

    def raises(self, error):
        self.error = error
        return self


@dataclass
class Row:
    name: str
    reference: Callable
    cases: tuple
    takes: tuple = ALL  # the first case must raise DTypeError in any other dtype
    around: Callable = field(default=lambda op: op)  # turns the op into the function under test
    may_share: bool = False  # it may return an argument, or a view of one, and may not


ROWS = {}


def row(name, reference, *cases, **options):
    assert name not in ROWS, f"{name} has two rows"
    ROWS[name] = Row(name, reference, cases, **options)


def unary(*args, **domain):
    return [Case(T(*shape, **domain), *args) for shape in [(2, 3), (), (0, 3), (ODD,)]]


def binary(left=None, right=None, number=3):
    """`left` and `right` are the operands' domains. `number` also stands for each in turn."""
    left, right = left or {}, right or {}
    pairs = [((5,), (5,)), ((2, 1), (3,)), ((), ()), ((0, 3), (3,)), ((3, ODD), (ODD,))]
    cases = [Case(T(*a, **left), T(*b, **right)) for a, b in pairs]
    if number is not None:
        cases += [Case(T(4, **left), number), Case(number, T(4, **right)).only(NUMBERS)]
    return [*cases, Case(T(2, 3, **left), T(2, **right)).raises(ct.ShapeError)]


def reductions(*, empty=True, **domain):
    """For (input, dim, keepdim). Without `empty`, reducing no elements is an error."""
    nothing = Case(T(2, 0), 1)
    return [
        Case(T(2, 3, **domain), 1),
        Case(T(2, 3, **domain)),
        Case(T(2, 2, 2, **domain), (0, -1), True),
        Case(T(**domain), -1),
        Case(T(0, 3), 1),
        nothing if empty else nothing.raises(ct.OutOfRangeError),
        *(Case(T(5, ODD, **domain), dim) for dim in (0, 1)),
        Case(T(2, 3), 2).raises(ct.OutOfRangeError),
        Case(T(2, 3), (1, -1)).raises(RuntimeError),
    ]


def axes(x, dim):
    """NumPy's `axis` for a `dim`."""
    return None if x.ndim == 0 or dim in (None, ()) else dim


def real(reference):
    """The reference for an op that turns integers into floats."""

    def widened(x):
        return x.astype(np.float64) if isinstance(x, np.ndarray) else x

    return lambda *args, **kwargs: reference(*map(widened, args), **kwargs)


def index(values):
    return np.array(values, np.int64)


def positions(limit, *shape):
    return np.random.default_rng(limit).integers(0, limit, shape)


def mask(*shape):
    return np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape) % 3 != 1)
