"""Finding the syntax tree of a function, and compiling one in the function's surroundings."""

from __future__ import annotations
import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import CodeType, ModuleType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_FUNCTION = "<function>"
_LATE_ANNOTATIONS = __future__.annotations.compiler_flag


def position(node: Any) -> dict[str, Any]:
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def parameters(names: Sequence[str], at: dict[str, Any]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name, **at) for name in names], None, [], [], None, [])


def function_def(name: str, args: ast.arguments, body: list[ast.stmt], at: Any) -> ast.FunctionDef:
    made = ast.FunctionDef(name=name, args=args, body=body, decorator_list=[], **at)
    vars(made).setdefault("type_params", [])
    return made


def enclosing_class(code: CodeType) -> str | None:
    """The class by whose name the function's private names are mangled."""
    parts = code.co_qualname.split(".")
    for place in reversed(range(len(parts) - 1)):
        if not parts[place].startswith("<") and parts[place + 1] != "<locals>":
            return parts[place]
    return None


def _inner(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def compile_like(
    original: CodeType,
    node: Definition,
    body: list[ast.stmt] | None,
    extra: Sequence[str] = (),
    imported: Sequence[str] = (),
) -> CodeType:
    """The code of `node`, or of its parameters with `body`.

    `extra` are more free variables, and `imported` are names that its module imports.
    """
    at = position(node)
    args = copy.copy(node.args)  # the function object has the defaults
    args.defaults, args.kw_defaults = [], [None] * len(args.kwonlyargs)
    inner: ast.stmt
    if body is None and isinstance(node, ast.Lambda):
        inner = ast.Expr(ast.Lambda(args, node.body, **at), **at)
    else:
        inner = function_def(_FUNCTION, args, body or node.body, at)  # type: ignore[arg-type]
    free = parameters([*original.co_freevars, *extra], at)
    outer: ast.stmt = function_def("<outer>", free, [inner], at)
    if owner := enclosing_class(original):
        outer = ast.ClassDef(
            name=owner, bases=[], keywords=[], body=[outer], decorator_list=[], **at
        )
        vars(outer).setdefault("type_params", [])
    flags = original.co_flags & _LATE_ANNOTATIONS
    imports = [ast.Import([ast.alias(name, **at)], **at) for name in imported]
    module = compile(ast.Module([*imports, outer], []), original.co_filename, "exec", flags, True)
    surroundings = _inner(_inner(module)) if owner else _inner(module)
    return next(
        constant
        for constant in surroundings.co_consts
        if isinstance(constant, CodeType) and constant.co_name in (_FUNCTION, "<lambda>")
    )


def _parse(text: str) -> ast.AST | None:
    try:
        return compile(text, "<source>", "exec", ast.PyCF_ONLY_AST, True)
    except (SyntaxError, ValueError):
        return None


def _excerpt(code: CodeType, lines: list[str]) -> str:
    """The function's own lines, in their places. Parsing a whole file takes much longer."""
    first = code.co_firstlineno
    last = max((end or first for _, end, _, _ in code.co_positions()), default=first)
    indent = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    while last < len(lines) and (lines[last][: indent + 1].isspace() or not lines[last].strip()):
        last += 1
    lead = "\n" * (first - 2) + "if 1:\n" if indent else "\n" * (first - 1)
    return lead + "".join(lines[first - 1 : last])


def _candidates(code: CodeType, text: str) -> Iterator[Definition]:
    tree = _parse(text)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Lambda):
            if code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
                yield node
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first == code.co_firstlineno:
                yield node


def _operands(code: CodeType, skipped: set[int]) -> set[Any]:
    """The names, constants and operators of the code, each with where it ends."""
    import dis

    found: set[Any] = set()
    meaningful = {*dis.hasname, *dis.hasconst, *dis.haslocal, *dis.hasfree, *dis.hascompare}
    for instruction in dis.get_instructions(code):
        at, value, name = instruction.positions, instruction.argval, instruction.opname
        if name == "KW_NAMES":
            value = code.co_consts[instruction.arg or 0]
        elif name.startswith("UNARY_"):
            value, name = name, "BINARY_OP"
        if at is None or at.lineno is None or at.lineno in skipped or value is None:
            continue
        if isinstance(value, CodeType):
            found |= _operands(value, skipped)
        elif name in ("LOAD_CLOSURE", "MAKE_CELL") or name.startswith("LOAD_FAST_AND"):
            continue
        elif instruction.opcode in meaningful or name in ("BINARY_OP", "IS_OP", "CONTAINS_OP"):
            shown = value if isinstance(value, frozenset) else repr(value)
            if instruction.opcode in dis.hasconst and isinstance(value, tuple):
                found.add(shown)  # perhaps keywords, which stand wherever the call does
            elif not (isinstance(value, str) and "<locals>" in value):  # a nested class's name
                found.add((at.end_lineno, at.end_col_offset, shown))
    return found


def _uses_pytest(code: CodeType) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "@pytest_ar" in code.co_names or any(map(_uses_pytest, nested))


def _matches(code: CodeType, node: Definition, imported: list[str]) -> bool:
    try:
        twin = compile_like(code, node, None, (), imported)
    except SyntaxError:
        return False
    count = code.co_argcount + code.co_kwonlyargcount
    if (twin.co_argcount, twin.co_varnames[:count]) != (code.co_argcount, code.co_varnames[:count]):
        return False
    fields = ("co_code", "co_names", "co_varnames", "co_freevars", "co_consts")
    if all(getattr(twin, field) == getattr(code, field) for field in fields):
        # 1 equals 1.0.
        return list(map(type, twin.co_consts)) == list(map(type, code.co_consts))
    # A call compiles differently if its module imports the name, and pytest rewrites `assert`.
    asserts = [n for n in ast.walk(node) if isinstance(n, ast.Assert)] if _uses_pytest(code) else []
    skipped = {line for n in asserts for line in range(n.lineno, (n.end_lineno or n.lineno) + 1)}
    return _operands(twin, skipped) == _operands(code, skipped)


@contextmanager
def compiler_warnings_ignored() -> Iterator[None]:
    """Python gave them when it first read the source.

    `catch_warnings` swaps the whole list of filters, so two threads could leave the wrong one.
    """
    filters: Any = warnings.filters
    own = ("ignore", None, (SyntaxWarning, DeprecationWarning), None, 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset them
            filters.remove(own)


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    """A fresh tree for the code, or None if there is no source that still says the same."""
    imported = [name for name in code.co_names if type(module_globals.get(name)) is ModuleType]
    for _ in range(2):
        lines = linecache.getlines(code.co_filename, module_globals)
        texts = (_excerpt(code, lines), "".join(lines)) if code.co_firstlineno <= len(lines) else ()
        with compiler_warnings_ignored():
            for text in texts:
                for node in _candidates(code, text):
                    if _matches(code, node, imported):
                        return node
        linecache.checkcache(code.co_filename)  # the module may have been edited and reloaded
    return None
