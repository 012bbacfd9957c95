"""Checking a function's values and derivatives against a NumPy reference."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import cotan as ct
from cotan import Tensor
from cotan._nested import leaves, with_leaves
from cotan._placement import DeviceLike, resolved
from cotan.testing._arrays import Array, dtype_from, dtype_name, rounded, to_array, to_tensor
from cotan.testing._compare import difference
from cotan.testing._differences import Differences, Estimate, typical_size

_DATA = (np.ndarray, Tensor)

# Relative tolerances for values, and then for derivatives, which take more steps to compute.
_TOLERANCES = {
    ct.float64: (1e-13, 1e-7),
    ct.float32: (2e-6, 2e-5),
    ct.float16: (1e-3, 8e-3),
    ct.bfloat16: (8e-3, 6e-2),
}

# How each mode prepares a function.
MODES: dict[str, Callable[[Callable[..., Any]], Callable[..., Any]]] = {
    "eager": lambda fn: fn,
    "compiled": ct.compile,
    "decomposed": functools.partial(ct.compile, decompose=True),
    "unfused": functools.partial(ct.compile, fuse=False),
}


class _Operand(NamedTuple):
    label: str
    array: Array
    dtype: ct.dtype
    differentiate: bool
    device: ct.device | None


def _operands(inputs: Sequence[Any], wrt: list[int] | None) -> list[_Operand]:
    count = len(inputs)
    if wrt is not None and not all(-count <= place < count for place in wrt):
        raise IndexError(f"check_op: wrt is {wrt}, but there are {count} inputs")
    chosen = range(count) if wrt is None else [place % count for place in wrt]
    operands = []
    for place, argument in enumerate(inputs):
        for item, leaf in enumerate(leaves(argument, _DATA)):
            label = f"input {place}" if leaf is argument else f"item {item} of input {place}"
            array = to_array(leaf) if isinstance(leaf, Tensor) else leaf
            device = leaf.device if isinstance(leaf, Tensor) else None
            operands.append(_Operand(label, array, dtype_from(leaf.dtype), place in chosen, device))
    return operands


def _pull_back(
    outputs: Sequence[Tensor | None],
    weights: Sequence[Tensor],
    inputs: Sequence[Tensor],
    **options: bool,
) -> Sequence[Tensor | None]:
    """`autograd.grad`, where an output without history adds nothing."""
    live = [(y, v) for y, v in zip(outputs, weights) if y is not None and y.requires_grad]
    if not live:
        return [None] * len(inputs)
    ys, vs = zip(*live)
    return ct.autograd.grad(ys, inputs, vs, allow_unused=True, **options)


def _dense(values: Array, like: Tensor) -> Tensor:
    return ct.tensor(values, dtype=like.dtype, device=like.device)


class Expectation:
    """What a reference gives for some inputs. Any number of functions can be checked against it.

    The arguments are those of `check_op`.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Sequence[Any],
        *,
        kwargs: Mapping[str, Any] | None = None,
        wrt: Iterable[int] | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(inputs, tuple | list):
            inputs = [inputs]
        self.reference = functools.partial(reference, **kwargs or {})
        self.inputs = list(inputs)
        self.kwargs = dict(kwargs or {})
        self._wrt = None if wrt is None else list(wrt)
        self.operands = _operands(self.inputs, self._wrt)
        self.seed = seed
        # Inputs that round to the same values in several dtypes share their estimates.
        self._differences: dict[tuple[bytes, ...], Differences] = {}

    def with_inputs(self, inputs: Sequence[Any]) -> Expectation:
        """The same for other arrays of the same shapes. Equal values are not estimated again."""
        other = copy.copy(self)
        other.inputs, other.operands = list(inputs), _operands(inputs, self._wrt)
        return other

    def evaluate(self, arrays: list[Array]) -> list[Array]:
        """The reference's outputs."""
        for array in arrays:
            array.flags.writeable = False
        with np.errstate(all="ignore"):
            results = self.reference(*with_leaves(self.inputs, _DATA, arrays))
        return [np.asarray(result) for result in leaves(results)]

    def differences(
        self, arrays: list[Array], variables: list[int], outputs: list[int]
    ) -> Differences:
        """The estimates for the outputs at these places, by the arrays at those."""

        def f(point: list[Array]) -> list[Array]:
            moved = dict(zip(variables, point))
            results = self.evaluate([moved.get(place, x) for place, x in enumerate(arrays)])
            return [results[place].astype(np.float64) for place in outputs]

        key = tuple(array.tobytes() for array in arrays)
        if key not in self._differences:
            self._differences[key] = Differences(f, [arrays[i] for i in variables], self.seed)
        return self._differences[key]


class Trial:
    """The inputs of an expectation in one dtype, and the checks on a function of them."""

    def __init__(
        self,
        expectation: Expectation,
        dtype: ct.dtype | None = None,
        result_dtype: ct.dtype | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        device: ct.device | None = None,
    ) -> None:
        self._expectation, self._device = expectation, device
        self._operands = operands = expectation.operands
        self._rtol, self._atol = rtol, atol
        self._dtypes = [
            dtype if dtype is not None and operand.dtype.is_floating_point else operand.dtype
            for operand in operands
        ]
        self._arrays = [rounded(x.array, kind) for x, kind in zip(operands, self._dtypes)]
        self._floats = [kind for kind in self._dtypes if kind.is_floating_point]
        promoted = functools.reduce(ct.promote_types, self._floats or [ct.get_default_dtype()])
        self._float_result = promoted if result_dtype is None else result_dtype
        self._variables = [
            place
            for place, operand in enumerate(operands)
            if operand.differentiate and self._dtypes[place].is_floating_point
        ]

    def _devices(self) -> list[ct.device]:
        return [self._device or x.device or ct.get_default_device() for x in self._operands]

    def arguments(self) -> list[Any]:
        """The positional arguments, with new tensors."""
        layouts = (operand.array for operand in self._operands)
        tensors = map(to_tensor, self._arrays, self._dtypes, layouts, self._devices())
        arguments: list[Any] = with_leaves(self._expectation.inputs, _DATA, tensors)
        return arguments

    @functools.cached_property
    def _expected(self) -> list[tuple[Array, ct.dtype]]:
        results = self._expectation.evaluate(self._arrays)
        dtypes = [
            self._float_result if y.dtype == np.float64 else dtype_from(y.dtype) for y in results
        ]
        return [(rounded(y, dtype), dtype) for y, dtype in zip(results, dtypes)]

    def check(self, fn: Callable[..., Any], order: int, title: str) -> None:
        """Asserts that `fn` has the expected values, and derivatives up to `order`."""
        call = functools.partial(fn, **self._expectation.kwargs)
        self._check_values(call(*self.arguments()), title)
        if order > 0 and self._variables and any(d.is_floating_point for _, d in self._expected):
            with ct.enable_grad(), np.errstate(all="ignore"):
                self._check_derivatives(call, order, title)

    def _check_values(self, results: Any, title: str) -> list[Tensor]:
        outputs = leaves(results)
        if len(outputs) != len(self._expected):
            raise AssertionError(
                f"{title}: got {len(outputs)} outputs, expected {len(self._expected)}"
            )
        for place, (output, (expected, dtype)) in enumerate(zip(outputs, self._expected)):
            subject = f"{title}: output {place}"
            _check_kind(output, expected.shape, dtype, subject)
            if self._operands and output.device not in (devices := self._devices()):
                raise AssertionError(f"{subject} is on {output.device}, expected {devices[0]}")
            rtol = _TOLERANCES.get(dtype, (0, 0))[0] if self._rtol is None else self._rtol
            atol = self._atol
            if atol is None:
                # A result near 0 may be what is left of sums of the inputs' size.
                inputs = max(map(typical_size, self._arrays), default=0)
                atol = rtol and rtol * max(typical_size(expected), min(inputs, 1))
            if not dtype.is_floating_point:
                rtol = atol = 0
            if problem := difference(to_array(output), expected, rtol, atol):
                raise AssertionError(f"{subject} has wrong values: {problem}")
        return outputs

    def _check_derivatives(self, call: Callable[..., Any], order: int, title: str) -> None:
        arguments = self.arguments()
        tensors = leaves(arguments, Tensor)
        xs = [tensors[place].requires_grad_() for place in self._variables]
        labels = [self._operands[place].label for place in self._variables]
        # A function may take another route when it is recorded, so its values count again.
        outputs = self._check_values(call(*arguments), f"{title}, with requires_grad")
        places = [place for place, y in enumerate(outputs) if y.is_floating_point()]
        ys = [outputs[place] for place in places]
        differences = self._expectation.differences(self._arrays, self._variables, places)
        vs = list(map(_dense, differences.cotangents, ys))

        def compare(
            subjects: Iterable[str],
            found: Sequence[Tensor | None],
            owners: list[Tensor],
            estimates: list[Estimate],
        ) -> None:
            # Terms of this size may cancel in any of them.
            scale = max(
                typical_size(estimate.values) for estimate in estimates + differences.gradient
            )
            for subject, derivative, owner, estimate in zip(subjects, found, owners, estimates):
                self._check_derivative(derivative, owner, estimate, scale, f"{title}: {subject}")

        first = [f"the first derivative by {label}" for label in labels]
        compare(first, _pull_back(ys, vs, xs, retain_graph=True), xs, differences.gradient)
        if order == 1:
            return
        vs = [v.requires_grad_() for v in vs]
        grads = _pull_back(ys, vs, xs, create_graph=True)
        compare((f"{text}, with create_graph," for text in first), grads, xs, differences.gradient)
        second = _pull_back(grads, list(map(_dense, differences.direction, xs)), xs + vs)
        subjects = [f"the second derivative by {label}" for label in labels]
        subjects += [f"the second derivative by the cotangent of output {i}" for i in places]
        compare(subjects, second, xs + vs, differences.curvature + differences.tangent)

    def _check_derivative(
        self, found: Tensor | None, owner: Tensor, estimate: Estimate, scale: float, subject: str
    ) -> None:
        if found is None:
            values, subject = np.zeros(owner.shape), f"{subject} is missing, so it counts as 0, and"
        else:
            _check_kind(found, owner.shape, owner.dtype, subject)
            if found.device != owner.device:
                raise AssertionError(f"{subject} is on {found.device}, expected {owner.device}")
            values = to_array(found)
        dtypes = [*self._floats, *(dtype for _, dtype in self._expected)]
        rtol = max(_TOLERANCES.get(dtype, (0, 0))[1] for dtype in dtypes)
        rtol = max(rtol, self._rtol or 0)
        outputs = max(typical_size(expected) for expected, _ in self._expected)
        atol = rtol * max(scale, min(outputs, 1)) + estimate.error
        known = np.isfinite(estimate.values) & np.isfinite(estimate.error)
        if problem := difference(values, estimate.values, rtol, atol, among=known):
            raise AssertionError(f"{subject} disagrees with finite differences: {problem}")


def _check_kind(found: object, shape: Sequence[int], dtype: ct.dtype, subject: str) -> None:
    if not isinstance(found, Tensor):
        raise AssertionError(f"{subject} is a {type(found).__name__}, expected a tensor")
    if tuple(found.shape) != tuple(shape):
        raise AssertionError(f"{subject} has the shape {list(found.shape)}, expected {list(shape)}")
    if found.dtype != dtype:
        raise AssertionError(
            f"{subject} has the dtype {dtype_name(found.dtype)}, expected {dtype_name(dtype)}"
        )


def check_op(
    fn: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dtypes: Iterable[ct.dtype | str] | None = None,
    devices: Iterable[DeviceLike] | DeviceLike | None = None,
    modes: Iterable[str] = ("eager", "compiled", "decomposed"),
    result_dtype: ct.dtype | str | None = None,
    order: int = 2,
    wrt: Iterable[int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> None:
    """Asserts that `fn` agrees with a NumPy `reference`: in values, shapes, dtypes and derivatives.

        check_op(lambda x: x.exp().sum(1), lambda x: np.exp(x).sum(1), [np.random.rand(3, 4)],
                 dtypes=["float64", "float32", "bfloat16"])

    The reference gets the numbers that `fn` gets, with floats widened to float64. Derivatives are
    compared with finite differences of the reference, for a random cotangent: at every element of
    a small input, and at a sample of a large one. At a kink, any slope between the two sides
    passes.

    Args:
        fn: a function or module that returns a tensor, or several.
        reference: the same function, over NumPy arrays.
        inputs: the positional arguments. Arrays and tensors, in lists too, reach `fn` as new
            tensors with the same strides. Anything else is passed as it is.
        kwargs: keyword arguments for both.
        dtypes: the float inputs are converted to each of these in turn. By default they keep
            their own dtypes.
        devices: the inputs are put on each of these in turn, and the results must be there. By
            default tensors stay where they are, and arrays go to the default device. A module is
            not moved.
        modes: how `fn` runs: "eager" as it is, "compiled" by `compile`, "decomposed" with
            `decompose=True`, and "unfused" with `fuse=False`.
        result_dtype: the dtype expected of `fn` where the reference gives float64. By default it
            is that of the float inputs. Any other dtype of the reference is expected as it is.
        order: the highest derivative to check: 0, 1 or 2.
        wrt: the places of the inputs to differentiate by. By default, all of the float ones.
        rtol, atol: a float may be off by atol + rtol * |expected|. By default rtol is a few
            roundings of its dtype, and atol is rtol times the typical size of the data. An rtol
            above the derivatives' own tolerance widens that too.
        seed: chooses the cotangent and the sample.

    Raises:
        AssertionError: it names the dtype, the device, the mode, the output or derivative, and the
            worst element.
        CompileError: if a graph cannot hold `fn`. Check that with `modes=["eager"]`.
    """
    if order not in (0, 1, 2):
        raise ValueError(f"check_op: order must be 0, 1 or 2, not {order!r}")
    if isinstance(dtypes, ct.dtype | str):
        dtypes = [dtypes]
    chosen: list[ct.dtype | None] = [None] if dtypes is None else list(map(dtype_from, dtypes))
    if not chosen:
        raise ValueError("check_op: `dtypes` is empty, so nothing would be checked")
    if isinstance(devices, ct.device | str | int):
        devices = [devices]
    places = [None] if devices is None else [resolved("check_op", each) for each in devices]
    if not places:
        raise ValueError("check_op: `devices` is empty, so nothing would be checked")
    modes = [modes] if isinstance(modes, str) else list(modes)
    if not modes or not set(modes) <= set(MODES):
        raise ValueError(f"check_op: `modes` must be some of {list(MODES)}, not {modes}")
    result = None if result_dtype is None else dtype_from(result_dtype)
    expectation = Expectation(reference, inputs, kwargs=kwargs, wrt=wrt, seed=seed)
    name = getattr(fn, "__name__", type(fn).__name__)
    for dtype, device in itertools.product(chosen, places):
        title = name if dtype is None else f"{name} in {dtype_name(dtype)}"
        title = title if device is None else f"{title} on {device}"
        trial = Trial(expectation, dtype, result, rtol, atol, device)
        for mode in modes:
            trial.check(MODES[mode](fn), order, title if mode == "eager" else f"{title}, {mode}")
