"""The ops that are functions of the package just as the registry defines them."""

from cotan import _C

__all__ = [
    name
    for op in _C.op_table()
    if "function" in op["flags"]
    for name in (op["name"], *op["aliases"])
]

globals().update({name: getattr(_C.ops, name) for name in __all__})
