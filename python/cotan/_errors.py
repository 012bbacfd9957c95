"""Cotan's exceptions. Each is a ``RuntimeError``, as in PyTorch, and also Python's usual one."""

__all__ = [
    "ArgumentError",
    "CompileError",
    "DTypeError",
    "DeviceError",
    "DivisionError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "ShapeError",
]


class ArgumentError(ValueError, RuntimeError):
    """An argument has a value that makes no sense."""


class CompileError(RuntimeError):
    """A graph cannot hold what a compiled function does. The message says where, and what to do."""


class DTypeError(TypeError, RuntimeError):
    """The op does not take this dtype."""


class DeviceError(RuntimeError):
    """Tensors are on different devices, or a device is missing or has failed."""


class DivisionError(ZeroDivisionError, RuntimeError):
    """An integer was divided by zero."""


class LinAlgError(RuntimeError):
    """A matrix is singular, or cannot be factored."""

    __module__ = "cotan.linalg"


class OutOfMemoryError(MemoryError, RuntimeError):
    """An allocation failed."""


class OutOfRangeError(IndexError, RuntimeError):
    """An index or an axis is out of range."""


class ShapeError(ValueError, RuntimeError):
    """Shapes do not fit together, or a size is too large."""


for _name in __all__:
    globals()[_name].__module__ = "cotan"
