"""The ops that are functions of the package just as the registry defines them."""

from cotan import _C

__all__ = list(_C.function_names)

globals().update({name: getattr(_C.ops, name) for name in __all__})
