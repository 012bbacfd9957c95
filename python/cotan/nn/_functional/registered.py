"""The ops that are in nn.functional just as the registry defines them."""

from cotan import _C

__all__ = list(_C.functional_names)

globals().update({name: getattr(_C.ops, name) for name in __all__})
