"""The patterns of a `match` statement, which Python runs as they are.

A pattern that tests identity or type would take a traced value for no match. So each becomes the
argument of a class pattern, whose `isinstance` refuses such a value and lets any other through.
"""

from __future__ import annotations

import ast
from typing import Any

from cotan._compile.expressions import RUNTIME, variable
from cotan._compile.source import position
from cotan._compile.values import TracedOptional, is_traced_value
from cotan._errors import CompileError

_BY_TYPE_OR_IDENTITY = (ast.MatchSingleton, ast.MatchClass, ast.MatchSequence, ast.MatchMapping)


class _Gate(type):
    def __instancecheck__(cls, value: Any) -> bool:
        is_traced_bool = is_traced_value(value) and value.__class__ is bool
        if type(value) is TracedOptional or (cls is KnownTruth and is_traced_bool):
            raise CompileError("whether this pattern matches depends on a tensor; use `if` instead")
        return True


class KnownKind(int, metaclass=_Gate):
    """As with `int(pattern)`, the whole subject is matched against the argument."""


class KnownTruth(KnownKind):
    """The same, around `True` and `False`."""


class Gating(ast.NodeTransformer):
    """Puts the gates into a pattern, and lists in `reads` the dotted names that it may look up."""

    def __init__(self) -> None:
        self.reads: list[ast.expr] = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name | ast.Attribute):
            self.reads.append(node)
            return node
        self.generic_visit(node)
        if not isinstance(node, _BY_TYPE_OR_IDENTITY):
            return node
        is_truth = isinstance(node, ast.MatchSingleton) and node.value is not None
        name, at = (KnownTruth if is_truth else KnownKind).__name__, position(node)
        gate = ast.Attribute(variable(RUNTIME, node), name, ast.Load(), **at)
        return ast.MatchClass(gate, [node], [], [], **at)
