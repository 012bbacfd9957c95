"""Python numbers whose values only a run of the graph will know."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._compile.values import NUMBER_KINDS, Traced, is_traced_value
from cotan._errors import CompileError

DTYPES = {bool: _dtypes.bool, int: _dtypes.int64, float: _dtypes.float64}
_KINDS = {dtype: kind for kind, dtype in DTYPES.items()}


def kind_of(value: Any) -> type | None:
    """bool, int or float, for a number that is traced or not. Otherwise None."""
    kind: type = value.__class__
    if kind in NUMBER_KINDS:
        return kind
    if kind.__module__ == "numpy" and value.ndim == 0 and not hasattr(kind, "__len__"):
        return kind_of(value.item())
    return None


def widest(*kinds: Any) -> type:
    return max(kinds, key=NUMBER_KINDS.index)  # type: ignore[no-any-return]


def kind_for(dtype: _dtypes.dtype) -> type:
    return float if dtype.is_floating_point else bool if dtype is _dtypes.bool else int


def as_tensor(value: Any, dtype: _dtypes.dtype) -> Tensor:
    """A number as a tensor of rank 0, which must not be written."""
    if type(value) is TracedNumber:
        return value.tensor.to(dtype)
    return _C.from_nested(value, dtype)


def _operand(value: Any, kind: type) -> Any:
    return value.tensor.to(DTYPES[kind]) if type(value) is TracedNumber else kind(value)


def check(fails: Any, function: Callable[..., Any], *args: Any) -> None:
    """Where `fails` holds, a run calls Python's own function, which then raises its own error."""
    from cotan._compile import regions

    if isinstance(fails, Tensor):
        regions.check_with_python(TracedNumber(fails), function, args)
    elif fails:
        function(*(1 if type(arg) is TracedNumber else arg for arg in args))


def _arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if kind_of(a) is None or kind_of(b) is None:
        return NotImplemented
    kind = widest(kind_of(a), kind_of(b))
    if function in _BITWISE:
        if kind is float:
            return NotImplemented
    elif function is operator.truediv:
        kind = float
    else:
        kind = widest(kind, int)
    if function is operator.pow:
        return _power(a, b, kind)
    left, right = _operand(a, kind), _operand(b, kind)
    if kind is int and function in (operator.lshift, operator.rshift):
        check(right < 0, function, a, b)
    if kind is int and _may_overflow(function, a, b):
        _check_fits(function, a, b)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        check(right == 0, function, a, b)
    return TracedNumber(function(left, right))


_BITWISE = (operator.and_, operator.or_, operator.xor)
_LONGEST_STEP = 2**32  # a counter with shorter steps goes unchecked, which keeps loops quick


def _may_overflow(function: Any, a: Any, b: Any) -> bool:
    if function in (operator.add, operator.sub):
        return all(type(v) is TracedNumber or abs(int(v)) >= _LONGEST_STEP for v in (a, b))
    return function in (operator.mul, operator.lshift)


def _check_fits(function: Any, a: Any, b: Any) -> None:
    """Python's ints never overflow."""

    def exactly(a: int, b: int) -> None:
        if not -(2**63) <= function(a, b) < 2**63:
            _fitting_int(function(a, b))

    from cotan._compile import regions

    left, right = _operand(a, float), _operand(b, float)
    if function is operator.lshift:
        estimate = left * 2.0 ** as_tensor(b, _dtypes.float64)
    else:
        estimate = function(left, right)
    regions.call_where(TracedNumber(abs(estimate) >= 2.0**62), exactly, (a, b))


def _real_power(base: Any, exponent: Any) -> None:
    if type(base**exponent) is not widest(int, type(base), type(exponent)):
        raise CompileError(
            f"{base} ** {exponent} has another type than the power had when it was traced; make "
            "the base a float that is not negative"
        )


def _power(base: Any, exponent: Any, kind: type) -> TracedNumber:
    if type(exponent) is not TracedNumber and exponent < 0:
        kind = float
    left, right = _operand(base, kind), _operand(exponent, kind)
    if kind is int:
        check(right < 0, _real_power, base, exponent)
        _check_fits(operator.pow, base, exponent)
        return TracedNumber(left**right)
    result = left**right
    is_safe = (
        kind_of(exponent) is not float and type(exponent) is not TracedNumber and exponent >= 0
    )
    if not is_safe:
        check(~result.isfinite(), _real_power, base * 1.0, exponent)
    return TracedNumber(result)


def _operator(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        lambda self, other: _arithmetic(function, self, other),
        lambda self, other: _arithmetic(function, other, self),
    )


def _refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise CompileError(
        "this needs a plain Python number, but the number comes from a tensor or changes in a loop "
        "on a tensor condition; shapes, slices and keys are fixed in a graph, so use tensor ops "
        "such as where or index_select"
    )


class TracedNumber(Traced):
    """A bool, an int or a float, held in a tensor of rank 0 that is never written."""

    __slots__ = ("tensor",)

    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to this class

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _KINDS[self.tensor.dtype]

    def leaves(self) -> tuple[Any, ...]:
        return (self.tensor,)

    def rebuilder(self) -> Any:
        return Tensor.item

    __add__, __radd__ = _operator(operator.add)
    __sub__, __rsub__ = _operator(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv)
    __mod__, __rmod__ = _operator(operator.mod)
    __pow__, __rpow__ = _operator(operator.pow)
    __and__, __rand__ = _operator(operator.and_)
    __or__, __ror__ = _operator(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor)
    __lshift__, __rlshift__ = _operator(operator.lshift)
    __rshift__, __rrshift__ = _operator(operator.rshift)
    __lt__, __gt__ = _operator(operator.lt)
    __le__, __ge__ = _operator(operator.le)
    __eq__ = _operator(operator.eq)[0]
    __ne__ = _operator(operator.ne)[0]

    __int__ = __float__ = __index__ = __hash__ = __array__ = _refuse

    def __bool__(self) -> bool:
        raise CompileError(
            "this needs the truth of a number that comes from a tensor, in code that is not "
            "rewritten; use `if` in a function that has source, or cotan.cond"
        )

    def __format__(self, spec: str) -> str:
        raise CompileError(
            "this formats a number that comes from a tensor, in code that is not rewritten; use "
            "print or an f-string in a function that has source"
        )

    def __repr__(self) -> str:
        return format(self)

    def _signed(self) -> Tensor:
        return as_tensor(self, DTYPES[widest(self.__class__, int)])

    def __pos__(self) -> TracedNumber:
        return TracedNumber(self._signed())

    def __neg__(self) -> TracedNumber:
        return TracedNumber(-self._signed())

    def __abs__(self) -> TracedNumber:
        return TracedNumber(abs(self._signed()))

    def __invert__(self) -> TracedNumber:
        return TracedNumber(~self._signed())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def _whole(self, rounding: Callable[[Tensor], Tensor]) -> TracedNumber:
        if self.__class__ is not float:
            return +self
        check(~(abs(self.tensor) < 2.0**63), _fitting_int, self)
        return TracedNumber(rounding(self.tensor).to(_dtypes.int64))

    def __trunc__(self) -> TracedNumber:
        return self._whole(ops.trunc)

    def __floor__(self) -> TracedNumber:
        return self._whole(ops.floor)

    def __ceil__(self) -> TracedNumber:
        return self._whole(ops.ceil)

    def __round__(self, digits: int | None = None) -> TracedNumber:
        if digits is None or (self.__class__ is not float and digits >= 0):
            return self._whole(ops.round)
        if not 0 <= digits <= _MOST_DIGITS or self.__class__ is not float:
            raise CompileError(f"a graph rounds only to between 0 and {_MOST_DIGITS} digits")
        return TracedNumber(_rounded(self.tensor, 10.0**digits))

    def is_integer(self) -> TracedNumber:
        return TracedNumber(self._signed() % 1 == 0)


Truth: TypeAlias = bool | TracedNumber

_MOST_DIGITS = 11  # so that 5 ** digits has at most 26 bits

_C.set_number_class(TracedNumber)


def _fitting_int(value: float) -> None:
    raise CompileError(f"{int(value)} does not fit in the 64 bits that a graph has for an int")


def _rounded(value: Tensor, scale: float) -> Tensor:
    """Python rounds the exact product, so a tie that only its rounding made is no tie."""
    scaled = value * scale
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    error = (high * scale - scaled) + (value - high) * scale
    is_false_tie = (scaled % 1 == 0.5) & (error != 0)
    whole = ops.where(is_false_tie, scaled + error.sign() * 0.5, scaled.round())
    return ops.where(abs(scaled) < 2.0**52, whole / scale, value)


# ---- From and to tensors. The binding calls these for tensors whose values are not known. ----


def item(tensor: Tensor) -> TracedNumber:
    value = tensor.detach().reshape(()).cpu()  # a number goes with the tensors of any device
    converted = value.to(DTYPES[kind_for(value.dtype)])
    return TracedNumber(value.clone() if converted is value else converted)


def tolist(tensor: Tensor) -> Any:
    return [tolist(row) for row in tensor.detach()] if tensor.ndim else item(tensor)


def tensor_from(data: Any, dtype: _dtypes.dtype, nested: bool = False) -> Tensor:
    if type(data) is TracedNumber:
        data = data.tensor
    if isinstance(data, Tensor):
        copied = data.detach().to(dtype).contiguous().clone()
        return copied.reshape(()) if nested else copied
    if isinstance(data, list | tuple) and data:
        return ops.stack([tensor_from(part, dtype, True) for part in data])
    return _C.from_nested(data, dtype)


def truth_of(value: Any) -> TracedNumber:
    number: TracedNumber = item(value) if isinstance(value, Tensor) else value
    return number if number.__class__ is bool else TracedNumber(number.tensor != 0)


def select(condition: TracedNumber, if_true: Any, if_false: Any) -> TracedNumber:
    if if_true is True and if_false is False:
        return condition
    dtype = DTYPES[widest(kind_of(if_true), kind_of(if_false))]
    sides = as_tensor(if_true, dtype), as_tensor(if_false, dtype)
    return TracedNumber(ops.where(condition.tensor, *sides))


# ---- Builtins, and the module `math` ----


class TracedRange(Traced):
    """A range with a bound that comes from a tensor. Only a `for` statement can follow it."""

    __slots__ = ("first_count", "start", "step", "stop")

    def __init__(self, *bounds: Any) -> None:
        range(*(1 if type(bound) is TracedNumber else bound for bound in bounds))
        if float in map(kind_of, bounds):
            raise TypeError("'float' object cannot be interpreted as an integer")
        self.start, self.stop, self.step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self.first_count: Any = None  # where the items come in pairs, as from `enumerate`
        if type(self.step) is TracedNumber:
            check(self.step.tensor == 0, range, 0, 0, self.step)

    def leaves(self) -> tuple[Any, ...]:
        return self.start, self.stop, self.step

    def rebuilder(self) -> Any:
        self._refuse_pairs()
        return range

    def _refuse_pairs(self) -> None:
        if self.first_count is not None:
            iter(self)  # raises

    def enumerated(self, start: Any = 0) -> TracedRange:
        self._refuse_pairs()
        pairs = TracedRange(*self.leaves())
        pairs.first_count = start
        return pairs

    def item(self, value: Any) -> Any:
        if self.first_count is None:
            return value
        return self.first_count + (value - self.start) // self.step, value

    def __reversed__(self) -> TracedRange:
        last = self.start - self.step * ((self.start - self.stop) // self.step + 1)
        return TracedRange(last, self.start - self.step, -self.step)

    def __iter__(self) -> NoReturn:
        raise CompileError(
            "how many items this range has depends on a tensor, so only a `for` statement can go "
            "through it, and only directly"
        )


# Those that never raise, and those that do where a result is not finite.
_TOTAL = {"atan", "atan2", "erf", "erfc", "tanh", "isnan", "isinf", "isfinite"}
_PARTIAL = {
    "acos",
    "asin",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "log",
    "log10",
    "log1p",
    "log2",
    "pow",
    "sin",
    "sinh",
    "sqrt",
    "tan",
}


def _math(function: Any, *args: Any, **options: Any) -> Any:
    name = function.__name__
    if name in ("floor", "ceil", "trunc"):
        return function(*args)
    operands = [as_tensor(arg, _dtypes.float64) for arg in args]
    if name == "fabs":
        return TracedNumber(abs(*operands))
    if name == "log" and len(args) == 2:
        return call_numeric(function, args[0]) / call_numeric(function, args[1])
    if name == "isclose":
        a, b = operands
        limit = (abs(a).maximum(abs(b)) * options.get("rel_tol", 1e-9)).clamp_min(
            options.get("abs_tol", 0.0)
        )
        return TracedNumber((a == b) | ((abs(a - b) <= limit) & (a - b).isfinite()))
    if name not in _TOTAL and name not in _PARTIAL:
        raise CompileError(f"a graph has no math.{name} of a number from a tensor; use tensor ops")
    result = getattr(ops, name)(*operands)
    if name in _PARTIAL:
        check(~result.isfinite(), function, *args)
    return TracedNumber(result)


def call_numeric(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `int`, `range`, `math.sqrt` or the like on arguments that may be traced."""
    if function in (round, pow, divmod):
        return function(*args, **kwargs)
    if function is range:
        for bound in args:
            if isinstance(bound, Tensor) and (bound.numel() != 1 or bound.is_floating_point()):
                operator.index(bound)  # raises
    if any(isinstance(arg, Tensor) and arg.numel() != 1 for arg in args):
        return function(*args, **kwargs)
    args = tuple(arg.item() if isinstance(arg, Tensor) else arg for arg in args)
    if not any(type(arg) is TracedNumber for arg in args):
        if any(map(is_traced_value, args)):
            _refuse(None)
        return function(*args, **kwargs)
    if function is range:
        return TracedRange(*args)
    if function is int:
        return math.trunc(*args)
    if function is float:
        return TracedNumber(as_tensor(args[0], _dtypes.float64))
    return _math(function, *args, **kwargs)
