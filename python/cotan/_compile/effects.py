"""What a run asks of Python: making text from tensors, printing it, and raising exceptions."""

from __future__ import annotations

import _thread
import builtins
import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, NoReturn

from cotan import _C
from cotan._C import Tensor
from cotan._compile import operators, origins, places, values
from cotan._compile.recipes import Recipe, Recipes, Run
from cotan._compile.trace import current
from cotan._compile.values import Traced
from cotan._errors import CompileError

_CONVERSIONS = {"s": str, "r": repr, "a": ascii}
_TEXT_METHODS = frozenset(
    [
        "capitalize",
        "center",
        "expandtabs",
        "format",
        "join",
        "ljust",
        "lower",
        "lstrip",
        "removeprefix",
        "removesuffix",
        "replace",
        "rjust",
        "rstrip",
        "strip",
        "swapcase",
        "title",
        "upper",
        "zfill",
    ]
)


class _Copies(Recipes):
    """An effect comes before the call's changes to Python objects, so it gets copies of them."""

    def _tensor(self, tensor: Tensor) -> Recipe:
        position, cls = self.position(tensor), type(tensor)
        if cls is Tensor:
            return lambda run: run.tensors[position]
        requires_grad = tensor.requires_grad
        return lambda run: Tensor._make_subclass(cls, run.tensors[position], requires_grad)

    def _object(self, value: Any) -> Recipe:
        is_lasting = values.is_module(value) or values.is_optimizer(value) or callable(value)
        if not is_lasting and (values.is_array(value) or values.take_apart(value) is not None):
            return self._copy(value)
        if isinstance(value, set):
            return self._copy(value)
        self.trace.reads.pin(value)
        return lambda run: value


def holds_traced(value: Any) -> bool:
    recipes = _Copies(current())
    recipes.write(value)
    return recipes.traced_count > 0


def call_when_run(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Has each run make this call at this point, with the real values."""
    trace = current()
    trace.reads.use((args, kwargs))
    if trace.is_saved:
        from cotan._program import text

        text.trace_effect(name, function, args, kwargs)
        return
    recipes = _Copies(trace)
    positional = [recipes.write(arg) for arg in args]
    named = {key: recipes.write(arg) for key, arg in kwargs.items()}

    def effect(tensors: Sequence[Tensor]) -> None:
        run = Run(tensors)
        function(*[arg(run) for arg in positional], **{k: arg(run) for k, arg in named.items()})

    _C.trace_effect(name, effect, recipes.tensors)


# ---- Text ----


class _Latest(_thread._local):
    text = ""


def _refuse(self: Any, *args: Any) -> NoReturn:
    raise CompileError(
        "this text comes from a tensor, so it can only be joined, printed, raised, stored or "
        "returned; work with the tensor instead"
    )


class TracedText(Traced):
    """A string that each run makes at the point where it was traced."""

    __slots__ = ("_latest", "parts")

    def __init__(self, function: Callable[..., str], /, *args: Any, **kwargs: Any) -> None:
        self._latest = latest = _Latest()
        if current().is_saved:
            from cotan._program import text

            self.parts = text.parts_of(function, args, kwargs)
            return

        def make(*args: Any, **kwargs: Any) -> None:
            latest.text = function(*args, **kwargs)

        call_when_run("format", make, *args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def leaves(self) -> tuple[Any, ...]:
        return ()

    def rebuilder(self) -> Any:
        latest = self._latest
        return lambda: latest.text

    def __add__(self, other: Any) -> Any:
        return TracedText(str.__add__, self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return TracedText(str.__add__, other, self) if isinstance(other, str) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name not in _TEXT_METHODS:
            return _refuse(self) if hasattr(str, name) else getattr("", name)
        return lambda *args, **kwargs: text_method(self, name, *args, **kwargs)

    __eq__ = __ne__ = __hash__ = __bool__ = __len__ = __repr__ = __format__ = _refuse


class TracedWord(TracedText):
    """One of a few constant strings, by a traced position in the trace's list of them."""

    __slots__ = ("position",)

    def __init__(self, position: Any) -> None:
        self.position = position

    def leaves(self) -> tuple[Any, ...]:
        return (self.position,)

    def rebuilder(self) -> Any:
        return current().words.__getitem__

    def __eq__(self, other: object) -> Any:
        return self.position == word_position(other) if is_word(other) else self._is_other(other)

    def __ne__(self, other: object) -> Any:
        return operators.not_(self == other)

    def _is_other(self, other: object) -> bool:
        return isinstance(other, str) and _refuse(self)

    __hash__ = _refuse


def is_word(value: Any) -> bool:
    return type(value) in (str, TracedWord)


def word_position(word: Any) -> Any:
    if type(word) is TracedWord:
        return word.position
    words = current().words
    if word not in words:
        words.append(word)
    return words.index(word)


def _inherits(value: Any, name: str) -> bool:
    return values.class_attribute(type(value), name) is vars(object)[name]


def _own_text(value: Any, function: Any) -> Any:
    """The text that the user's own `__str__` or `__repr__` gives, or else the value."""
    if isinstance(value, Tensor):
        return value
    method = places.special(value, "__str__") if function is not repr else None
    if not method and (function is repr or _inherits(value, "__str__")):
        method = places.special(value, "__repr__")
    return method() if method else value


def text_of(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The string that `function` gives: now, or else at each run."""
    if function in (str, repr) and len(args) == 1:
        if (text := _own_text(args[0], function)) is not args[0]:
            return text
        if function is str and isinstance(text, TracedText):
            return text
    operators.use((args, kwargs))
    if holds_traced((args, kwargs)):
        return TracedText(function, *args, **kwargs)
    return function(*args, **kwargs)


def text_method(text: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "join":
        args = tuple(list(operators.iterate(arg)) for arg in args)
    return text_of(getattr(str, name), text, *args, **kwargs)


def formatted(value: Any, conversion: str, spec: Any) -> Any:
    """One field of an f-string."""
    if conversion:
        value = text_of(_CONVERSIONS[conversion], value)
    if not isinstance(value, Tensor) and (method := places.special(value, "__format__")):
        return method(spec)
    if type(spec) is str and not spec and _inherits(value, "__format__"):
        return text_of(str, value)
    return text_of(format, value, spec)


def joined(*parts: Any) -> Any:
    return text_of("".join, parts) if len(parts) != 1 else parts[0]


# ---- Printing ----


def write(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Has each run call `print` or the like."""
    if kwargs.get("file") is not None:
        function = functools.partial(function, file=current().reads.pin(kwargs.pop("file")))
    call_when_run("print", function, *[_own_text(arg, str) for arg in args], **kwargs)


def write_if_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Has each run write a line to a file or a log, if a tensor takes part in it."""
    if isinstance(function, FunctionType) and "." in function.__qualname__:
        function, args = MethodType(function, args[0]), args[1:]
    current().reads.pin(getattr(function, "__self__", None))
    operators.use((args, kwargs))
    if not (current().regions or holds_traced((args, kwargs))):
        return function(*args, **kwargs)
    call_when_run("print", function, *args, **kwargs)
    return None


# ---- Exceptions ----

_RAISING = compile("raise error", "", "exec")


def _raise_at(where: origins.Location | None, error: BaseException) -> None:
    if where is None:
        raise error
    # A traceback then ends in the user's line.
    code = _RAISING.replace(
        co_filename=where.file, co_name=where.function, co_firstlineno=where.line
    )
    builtins.exec(code, {"error": error})


def raise_when_run(error: BaseException, where: origins.Location | None = None) -> None:
    """Has a run that gets here raise a copy of the exception."""
    if current().is_saved:
        from cotan._program import text

        text.trace_raise(error)
        return
    cls, cause = type(error), error.__cause__
    where = where or origins.raising_location(error)

    def fail(args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        twin = cls.__new__(cls, *args)
        for base in cls.__mro__:
            if base.__module__ == "builtins":
                base.__init__(twin, *args)  # type: ignore[misc]
                break
        vars(twin).update(attributes)
        twin.__cause__ = cause
        _raise_at(where, twin)

    call_when_run("raise", fail, error.args, dict(vars(error)))
