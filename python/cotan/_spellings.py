"""Other libraries' spellings of keywords, for the functions that are written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "epsilon": "eps", "x": "input"}


def accepts_spellings(function: _Function) -> _Function:
    """Let a function or method take ``axis=``, ``keepdims=``, ``epsilon=`` and ``x=``.

    Each stands for the parameter that ``SPELLINGS`` gives, where the function has that parameter
    and none with the other spelling. Giving both is a ``TypeError``.
    """
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    spellings = {
        other: own for other, own in SPELLINGS.items() if own in names and other not in names
    }
    if not spellings:
        return function
    lacks_spellings = spellings.keys().isdisjoint

    @functools.wraps(function)
    def respelled(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not lacks_spellings(kwargs):
            positional = names[: min(len(args), code.co_argcount)]
            for other in spellings.keys() & kwargs.keys():
                own = spellings[other]
                if own in kwargs or own in positional:
                    raise TypeError(f"{function.__qualname__}() got both '{own}' and '{other}'")
                kwargs[own] = kwargs.pop(other)
        return function(*args, **kwargs)

    vars(respelled)["_spellings"] = tuple(spellings)
    return cast(_Function, respelled)
