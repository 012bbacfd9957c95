"""A pickle as nodes. Python parses the instructions, and none of them is carried out."""

from __future__ import annotations

import pickletools
from typing import Any, Protocol

from cotan.serialization._nodes import LoadError, Name, Recipe

_MAX_ARGUMENTS = 1024
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("STRING", "SHORT_BINSTRING", "BINSTRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
# Protocol 2 writes Python 2's names.
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_OLD_BUILTINS = {"long": "int", "unicode": "str", "xrange": "range"}


class Dialect(Protocol):
    """What the program that wrote a pickle means by its calls."""

    def persistent(self, key: Any) -> Any: ...
    def call(self, recipe: Recipe) -> Any: ...
    def set_state(self, recipe: Recipe, state: Any) -> None: ...


def _name(module: str, name: str) -> Name:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError("a name is not text")
    if module == "__builtin__":
        name = _OLD_BUILTINS.get(name, name)
    return Name(f"{_OLD_MODULES.get(module, module)}.{name}")


def _recipe(node: Any) -> Recipe:
    if not isinstance(node, Recipe):
        raise TypeError(f"a {type(node).__name__} stands where an object should")
    return node


class _Machine:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def _from(self, start: int) -> list[Any]:
        if start < 0:
            raise IndexError("the stack is too short")
        taken, self.stack[start:] = self.stack[start:], []
        return taken

    def _last(self, count: int) -> list[Any]:
        return self._from(len(self.stack) - count)

    def _marked(self) -> list[Any]:
        return self._from(self._marks.pop())

    def _add_items(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target if isinstance(target, list) else _recipe(target).items).extend(items)

    def _add_pairs(self, items: list[Any]) -> None:
        _recipe(self.stack[-1]).pairs.extend(zip(items[::2], items[1::2], strict=True))

    def _call(self, is_new: bool, maker: Any, args: Any, keywords: Any = None) -> Any:
        if not isinstance(maker, Name) or not isinstance(args, tuple):
            raise LoadError("the file asks for a call of an object, which is not allowed")
        if len(args) > _MAX_ARGUMENTS:
            raise LoadError(f"a call has {len(args)} arguments, but the limit is {_MAX_ARGUMENTS}")
        recipe = Recipe(maker.text, *args, is_new=is_new)
        recipe.keywords = [] if keywords is None else _recipe(keywords).pairs
        return self._dialect.call(recipe)

    def step(self, instruction: str, operand: Any) -> None:
        push = self.stack.append
        match instruction:
            case _ if instruction in _LITERALS:
                push(operand)
            case _ if instruction in _CONSTANTS:
                push(_CONSTANTS[instruction])
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[operand] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                push(self._memo[operand])
            case "MARK":
                self._marks.append(len(self.stack))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                push(tuple(self._last(int(instruction[-1]))))
            case "TUPLE":
                push(tuple(self._marked()))
            case "EMPTY_LIST":
                push([])
            case "EMPTY_DICT":
                push(Recipe("builtins.dict"))
            case "EMPTY_SET":
                push(Recipe("builtins.set"))
            case "FROZENSET":
                push(Recipe("builtins.frozenset", self._marked()))
            case "APPEND":
                self._add_items(self._last(1))
            case "APPENDS" | "ADDITEMS":
                self._add_items(self._marked())
            case "SETITEM":
                self._add_pairs(self._last(2))
            case "SETITEMS":
                self._add_pairs(self._marked())
            case "GLOBAL":
                push(_name(*operand.split(" ", 1)))
            case "STACK_GLOBAL":
                push(_name(*self._last(2)))
            case "REDUCE" | "NEWOBJ":
                push(self._call(instruction == "NEWOBJ", *self._last(2)))
            case "NEWOBJ_EX":
                push(self._call(True, *self._last(3)))
            case "BUILD":
                state = self.stack.pop()
                self._dialect.set_state(_recipe(self.stack[-1]), state)
            case "BINPERSID":
                push(self._dialect.persistent(self.stack.pop()))
            case "POP":
                self.stack.pop()
            case "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise LoadError(
                    f"its pickle has the instruction {instruction}, which is not allowed"
                )


def parse(data: bytes, dialect: Dialect) -> Any:
    machine = _Machine(dialect)
    try:
        for instruction, operand, _ in pickletools.genops(data):
            machine.step(instruction.name, operand)
        (root,) = machine.stack
    except LoadError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise LoadError(f"its pickle is damaged or truncated: {error!r:.200}") from None
    return root
