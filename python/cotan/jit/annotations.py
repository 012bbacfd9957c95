"""The names by which programs that were written for TorchScript annotate their types."""

import typing as _typing

__all__ = ["Any", "Dict", "List", "Optional", "Tuple"]

Any = _typing.Any
Dict = dict
List = list
Optional = _typing.Optional
Tuple: _typing.Any = tuple
