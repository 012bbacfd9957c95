"""Programs that are built by hand. cotan.static has the public names."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError, DTypeError, ShapeError
from cotan._placement import DeviceLike, device, device_id
from cotan.autograd import no_grad

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_PLANS = 16


class _Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: _dtypes.dtype
    place: device


class Program:
    """The ops that were called under ``program_guard(self)``, in order."""

    __module__ = "cotan.static"

    def __init__(self) -> None:
        self._draft = _C.Draft()
        self._inputs: dict[str, _Input] = {}
        # By the device and the ids of what is fetched. Entries keep those, so no id is reused.
        self._plans: dict[tuple[int, ...], tuple[_C.Plan, list[Tensor]]] = {}
        self._lock = threading.RLock()

    def _plan(self, outputs: list[Tensor], place: int) -> _C.Plan:
        key = (place, *map(id, outputs))
        with self._lock:
            if key not in self._plans:
                if len(self._plans) == _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = self._draft.compile(len(self._inputs), outputs, place), outputs
            return self._plans[key][0]


class _Building(threading.local):
    program: Program | None = None


_building = _Building()


def is_building() -> bool:
    """Whether this thread is inside a guard."""
    return _building.program is not None


def _switch_to(program: Program | None) -> None:
    if _building.program is not None:
        _building.program._draft.leave()
        _building.program = None
    if program is not None:
        program._draft.enter()
        program._plans.clear()
        _building.program = program


@contextlib.contextmanager
def _inside(program: Program | None) -> Iterator[None]:
    outer = _building.program
    try:
        _switch_to(program)
        yield
    finally:
        _switch_to(outer)


def _check_program(name: str, program: object) -> None:
    if not isinstance(program, Program):
        raise TypeError(f"{name}: expected a Program, not {type(program).__name__}")


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Adds this thread's ops to ``main_program``, instead of running them.

    Make modules before the guard: each run then reads the values that their parameters have.
    So nothing needs starting up, and ``startup_program`` stays empty. Python values, such as an
    optimizer's learning rate, are fixed as they are now.
    """
    _check_program("program_guard", main_program)
    if startup_program is not None:
        _check_program("program_guard", startup_program)
    with main_program._lock, _inside(main_program):
        yield


def data(name: str, shape: Iterable[int], dtype: _dtypes.DTypeLike = "float32") -> Tensor:
    """An input of the program being built, on the default device. It is fed by its name."""
    program = _building.program
    if program is None:
        raise RuntimeError("data: call it inside `with ct.static.program_guard(program):`")
    if not isinstance(name, str):
        raise TypeError(f"data: 'name' must be a str, not {type(name).__name__}")
    if name in program._inputs:
        raise ArgumentError(f"data: the program has an input named {name!r} already")
    sizes = list(shape)
    if any(size is None or operator.index(size) < 0 for size in sizes):
        raise ShapeError(f"data: a graph's sizes are fixed, but {name!r} has the shape {sizes}")
    with _inside(None):
        like = ops.expand(_C.from_nested(0, _dtypes.as_dtype(dtype)), sizes)
    tensor = program._draft.input(like)
    program._inputs[name] = _Input(tuple(like.shape), like.dtype, tensor.device)
    return tensor


def _fed(name: str, value: Any, wanted: _Input) -> Tensor:
    """A copy, since the program may write to its input."""
    import numpy as np

    try:
        given = _C.from_nested(value if isinstance(value, Tensor) else np.asarray(value), None)
    except (TypeError, ValueError) as error:
        raise DTypeError(f"run: the feed {name!r} is not an array of numbers: {error}") from None
    if tuple(given.shape) != wanted.shape:
        raise ShapeError(
            f"run: the feed {name!r} has the shape {list(given.shape)}, "
            f"but the program takes {list(wanted.shape)}"
        )
    tensor = given.to(wanted.dtype)
    if not wanted.dtype.is_floating_point and not (tensor == given).all():
        raise DTypeError(f"run: the feed {name!r} has values that {wanted.dtype.name} cannot hold")
    return tensor.to(wanted.place).contiguous()


def _fetched(tensor: Tensor) -> NDArray[Any]:
    array = (tensor.float() if tensor.dtype is _dtypes.bfloat16 else tensor).cpu().numpy()
    return array.copy()  # it may be a parameter, which the next run changes


class Executor:
    """Runs programs on a device.

    Tensors that a program read when it was built stay where they are. Each run copies those that
    are elsewhere, and writes to them there.
    """

    __module__ = "cotan.static"

    def __init__(self, place: DeviceLike = "cpu") -> None:
        self._place = device_id("Executor", place)

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Tensor | Iterable[Tensor] = (),
    ) -> list[NDArray[Any]]:
        """Runs the program once, with its writes and prints, and gives an array per fetched tensor.

        ``feed`` has an array for each ``data``, which is converted to that one's dtype. Inside a
        guard, ``program`` defaults to the guard's. bfloat16 is fetched as float32.
        """
        program = _building.program if program is None else program
        if program is None:
            raise ArgumentError("run: outside a program_guard, say which program to run")
        _check_program("run", program)
        feed = feed or {}
        names = list(program._inputs)
        if unknown := [name for name in feed if name not in names]:
            raise ArgumentError(f"run: the feed {unknown[0]!r} is not among the inputs {names}")
        if missing := [name for name in names if name not in feed]:
            raise ArgumentError(f"run: the feed {missing[0]!r} is missing")
        outputs = [fetch_list] if isinstance(fetch_list, Tensor) else list(fetch_list)
        with _inside(None), no_grad():
            plan = program._plan(outputs, self._place)
            inputs = [_fed(name, feed[name], program._inputs[name]) for name in names]
            return [_fetched(tensor) for tensor in plan.run(inputs)]
