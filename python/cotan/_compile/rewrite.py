"""Rewriting a function, so that its control flow can become regions of a graph.

The body of each `if` and loop becomes a nested function, which shares the function's variables and
is run by a `Frame`. `return`, `break` and `continue` only tell the frame, so whatever follows a
statement that may jump is a nested function too, which runs on the paths that have not jumped.

A generator cannot yield from a nested function. Its statements stay as they are wherever they hold
a `yield`, or a jump leaves them.
"""

from __future__ import annotations

import ast
from types import CodeType, FunctionType
from typing import Any

from cotan._compile import analysis, source
from cotan._compile.expressions import (
    CELLS,
    FRAME,
    GLOBALS,
    OPERATORS,
    RUNTIME,
    Expressions,
    deferred,
    hook,
    method_call,
    variable,
)
from cotan._compile.source import position

__all__ = ["CELLS", "GLOBALS", "RUNTIME", "rewritten_code"]

_BLOCK, _ITEM = "<block {}>", "<item>"
_MOST_CACHED = 4096

_cache: dict[tuple[CodeType, str, str], CodeType | None] = {}


def rewritten_code(function: FunctionType) -> CodeType | None:
    """None if the function has no source."""
    code = function.__code__
    key = code, code.co_filename, code.co_qualname
    if key not in _cache:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        node = source.find_definition(code, function.__globals__)
        _cache[key] = None if node is None else _rewrite(code, node)
    return _cache[key]


def _rewrite(code: CodeType, node: source.Definition) -> CodeType:
    body = node.body
    if not isinstance(body, list):
        body = [ast.Return(body, **position(body))]
    statements = _Statements(code, analysis.Scope(node.args, body)).function(body, node)
    with source.compiler_warnings_ignored():
        made = source.compile_like(code, node, statements, (RUNTIME, GLOBALS, CELLS))
    return _named(made, code)


def _named(code: CodeType, original: CodeType) -> CodeType:
    """Gives the function and its blocks the name that tracebacks should show."""
    constants = tuple(
        _named(part, original)
        if isinstance(part, CodeType) and part.co_name.startswith("<block")
        else part
        for part in code.co_consts
    )
    return code.replace(
        co_name=original.co_name, co_qualname=original.co_qualname, co_consts=constants
    )


def _statement(expression: ast.expr) -> ast.stmt:
    return ast.Expr(expression, **position(expression))


def _header(node: ast.stmt) -> ast.Pass:
    """A node with the position of the statement's first word."""
    line, column = node.lineno, node.col_offset
    return ast.Pass(lineno=line, col_offset=column, end_lineno=line, end_col_offset=column + 2)


def _simplified(block: list[ast.stmt], moves_rest: bool) -> list[ast.stmt]:
    """Without asserts and dead code. What follows an `if` that jumps goes into its other side."""
    result: list[ast.stmt] = []
    for place, statement in enumerate(block):
        if isinstance(statement, ast.Assert):
            result += [_assert_as_if(statement)] if __debug__ else []
            continue
        result.append(statement)
        if moves_rest and isinstance(statement, ast.If):
            for side, other in (
                (statement.body, statement.orelse),
                (statement.orelse, statement.body),
            ):
                if analysis.always_jumps(side):
                    other += block[place + 1 :]
                    return result
        if moves_rest and isinstance(statement, analysis.JUMPS):
            break
    return result


class _Failure(ast.expr):
    """Stands for AssertionError itself, which the user's code may have rebound."""

    _fields = ()


def _assert_as_if(node: ast.Assert) -> ast.If:
    at = position(node)
    error = ast.Call(_Failure(**at), [node.msg] if node.msg else [], [], **at)
    return ast.If(node.test, [], [ast.Raise(error, None, **at)], **at)


class _Statements(Expressions):
    def __init__(self, code: CodeType, scope: analysis.Scope) -> None:
        super().__init__(code, scope)
        self._tells_jumps = scope.has_control and not scope.stays_native
        self._block_count = 0
        self._live: set[str] = set()  # what may be read after the statement that is visited
        self._live_after_jump: set[str] = set()

    def function(self, body: list[ast.stmt], node: source.Definition) -> list[ast.stmt]:
        start = _header(body[0])
        at, names = position(start), sorted(self.scope.locals)
        result = self._declarations(start, set())
        if names:
            # Never run. It makes them variables of this function, wherever they are set.
            targets: list[ast.expr] = [ast.Name(name, ast.Store(), **at) for name in names]
            unbound = ast.Assign(targets, ast.Constant(None, **at), **at)
            result.append(ast.If(ast.Constant(False, **at), [unbound], [], **at))
        if self.has_frame:
            holder = deferred(ast.Tuple([variable(n, start) for n in names], ast.Load(), **at))
            frame = hook("Frame", start, holder, self._names(self.scope.always_live))
            result.append(ast.Assign([ast.Name(FRAME, ast.Store(), **at)], frame, **at))
        if node.args.kwarg:
            result.append(_statement(hook("made", start, variable(node.args.kwarg.arg, start))))
        result += self._block(body, set(), start)
        if self._tells_jumps:
            result.append(ast.Return(self._frame("finish", _header(body[-1])), **at))
        return result

    # ---- Blocks ----

    def _names(self, names: set[str]) -> tuple[str, ...]:
        return tuple(sorted(map(self.mangled, names & self.scope.locals)))

    def _frame(self, name: str, node: Any, *args: Any) -> ast.expr:
        return method_call(variable(FRAME, node), name, node, *args)

    def _declarations(self, node: ast.stmt, shared: set[str]) -> list[ast.stmt]:
        declared = (ast.Global, self.scope.globals), (ast.Nonlocal, self.scope.nonlocals | shared)
        return [kind(sorted(names), **position(node)) for kind, names in declared if names]

    def _nested(
        self, body: list[ast.stmt], node: ast.stmt, into: list[ast.stmt], *parameters: str
    ) -> ast.expr | None:
        """Defines a function with a rewritten body in `into`, and gives its name."""
        if not body:
            return None
        self._block_count += 1
        name, at = _BLOCK.format(self._block_count), position(node)
        body = self._declarations(node, self.scope.locals) + body
        into.append(source.function_def(name, source.parameters(parameters, at), body, at))
        return variable(name, node)

    def _block(
        self, block: list[ast.stmt], live: set[str], node: ast.stmt | None
    ) -> list[ast.stmt]:
        """`live` may be read after the block. With `node`, the result is never empty."""
        block = _simplified(block, self._tells_jumps)
        after, lives, jumps = live, [], []
        for statement in reversed(block) if self.has_frame else ():
            jumps.append(analysis.may_jump(statement))
            lives.append(live | self._live_after_jump if jumps[-1] else live)
            read, written = analysis.flow([statement])
            live = read | (lives[-1] - written)
        result: list[ast.stmt] = []
        for place, statement in enumerate(block):
            self._live = lives.pop() if lives else set()
            rewritten = self.visit(statement)
            result += rewritten if isinstance(rewritten, list) else [rewritten]
            if jumps and jumps.pop() and self._tells_jumps and place + 1 < len(block):
                self._unless_jumped(block[place + 1 :], after, result)
                break
        return result or ([ast.Pass(**position(node))] if node else [])

    def _unless_jumped(self, rest: list[ast.stmt], live: set[str], into: list[ast.stmt]) -> None:
        start = _header(rest[0])
        function = self._nested(self._block(rest, live, start), start, into)
        names = self._names(live | self._live_after_jump)
        into.append(_statement(self._frame("unless_jumped", start, function, names)))

    def _stays(self, node: ast.stmt) -> bool:
        return not self._tells_jumps and (analysis.yields(node) or analysis.may_jump(node))

    # ---- Control flow ----

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        live, start = self._live, _header(node)
        if self._stays(node):
            node.test = self.known_condition(node.test)
            node.body = self._block(node.body, live, node)
            node.orelse = self._block(node.orelse, live, None)
            return [node]
        result: list[ast.stmt] = []
        sides = [
            self._nested(self._block(b, live, None), start, result)
            for b in (node.body, node.orelse)
        ]
        test = self.condition(node.test)
        return [*result, _statement(self._frame("if_", start, test, *sides, self._names(live)))]

    def visit_While(self, node: ast.While | ast.For) -> list[ast.stmt]:
        after, start, stays = self._live, _header(node), self._stays(node)
        live = after | analysis.read_by_trips(node)
        outer = self._live_after_jump, self._tells_jumps
        self._live_after_jump, self._tells_jumps = live, not stays
        body = self._block(node.body, live, node)
        self._live_after_jump, self._tells_jumps = outer
        orelse = self._block(node.orelse, after, None)
        if stays:
            return [self._native_loop(node, body, orelse)]
        result: list[ast.stmt] = []
        if isinstance(node, ast.While):
            name, head = "while_", deferred(self.condition(node.test))
            trip = self._nested(body, start, result)
        else:
            name, head = "for_", self.visit(node.iter)
            binding = self._assignment([node.target], variable(_ITEM, node.target), node.target)
            trip = self._nested([binding, *body], start, result, _ITEM)
        ending = self._nested(orelse, start, result)
        return [
            *result,
            _statement(self._frame(name, start, head, trip, ending, self._names(live))),
        ]

    visit_For = visit_While

    def _native_loop(
        self, node: ast.While | ast.For, body: list[ast.stmt], orelse: list[ast.stmt]
    ) -> ast.stmt:
        node.body, node.orelse = body, orelse
        if isinstance(node, ast.While):
            node.test = self.known_condition(node.test)
        else:
            depth = analysis.unpacking_depth(node.target)
            node.iter = hook("iterate", node.iter, self.visit(node.iter), depth)
            node.target = self.visit(node.target)
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        node.value = node.value and self.visit(node.value)
        return _statement(self._frame("return_", node, node.value)) if self._tells_jumps else node

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return _statement(self._frame("break_", node)) if self._tells_jumps else node

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return _statement(self._frame("continue_", node)) if self._tells_jumps else node

    def visit_With(self, node: ast.With) -> ast.stmt:
        live = self._live
        for item in node.items:
            item.context_expr = hook("managing", item.context_expr, self.visit(item.context_expr))
            item.optional_vars = item.optional_vars and self.visit(item.optional_vars)
        node.body = self._block(node.body, live, node)
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        from cotan._compile.patterns import Gating

        live, gating = self._live, Gating()
        node.subject = hook("use", node.subject, self.visit(node.subject))
        for case in node.cases:
            case.pattern = gating.visit(case.pattern)
            case.guard = case.guard and self.known_condition(case.guard)
            case.body = self._block(case.body, live, node)
        return [*map(self._guard_of, gating.reads), node]

    def _guard_of(self, name: ast.expr) -> ast.stmt:
        """Guards a variable or a dotted name that is read by code that stays as it is."""
        return _statement(hook("use_if_bound", name, deferred(self.visit(name))))

    # ---- Exceptions ----

    def visit__Failure(self, node: ast.expr) -> ast.expr:
        return self._class("AssertionError", node)

    def _class(self, name: str, node: Any) -> ast.expr:
        return ast.Attribute(variable(RUNTIME, node), name, ast.Load(), **position(node))

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        if node.exc is None:
            return [_statement(hook("raising", node)), node]
        node.exc = hook("raising", node, self.visit(node.exc))
        node.cause = node.cause and self.visit(node.cause)
        return [node]

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        live, start = self._live, _header(node)
        at = position(start)
        is_guarded = self._tells_jumps and any(map(analysis.may_jump, node.body))
        body = self._block(node.body, live | analysis.flow(node.orelse)[0], node)
        for handler in node.handlers:
            handler.type = handler.type and self.visit(handler.type)
            opening: list[ast.expr] = [hook("handling", start)]
            opening += [self._frame("resume", start)] if self._tells_jumps else []
            handler.body = [*map(_statement, opening), *self._block(handler.body, live, None)]
        # A run that fails skips a `finally` block as it does a handler.
        kinds = [handler.type for handler in node.handlers] + [None] * bool(node.finalbody)
        classes = [kind or self._class("BaseException", start) for kind in kinds]
        watching = hook("trying", start, deferred(ast.Tuple(classes, ast.Load(), **at)))
        node.body = [ast.With([ast.withitem(watching, None)], body, **at)]
        orelse, node.orelse = node.orelse, []
        if orelse and is_guarded:
            self._unless_jumped(orelse, live, node.orelse)
        else:
            node.orelse = self._block(orelse, live, None)
        node.finalbody = self._block(node.finalbody, live, node if node.finalbody else None)
        if node.finalbody and self._tells_jumps:
            pause = ast.withitem(self._frame("holding_jump", start), None)
            node.finalbody = [ast.With([pause], node.finalbody, **at)]
        return node

    visit_TryStar = visit_Try

    # ---- Binding ----

    def _assignment(self, targets: list[ast.expr], value: ast.expr, node: Any) -> ast.stmt:
        """`value` is rewritten already."""
        depth = max(map(analysis.unpacking_depth, targets))
        if depth and len(targets) == 1:
            value = hook("iterate", value, value, depth - 1)
        elif depth:
            value = hook("use", value, value)
        return ast.Assign([self.visit(target) for target in targets], value, **position(node))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        return self._assignment(node.targets, self.visit(node.value), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return [self._assignment([node.target], self.visit(node.value), node)] if node.value else []

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name, target = OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Name) and self.is_local(target.id):
            old = self.visit(variable(target.id, target))
            updated = hook("in_place", node, name, old, self.visit(node.value))
            return ast.Assign([target], updated, **position(node))
        owner, key = self.place(target)
        return _statement(method_call(owner, "update", node, key, name, self.lazily(node.value)))

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        names = tuple(alias.name for alias in node.names)
        wanted: list[tuple[Any, ...]] = [(name, 0, ()) for name in names]
        if isinstance(node, ast.ImportFrom):
            wanted = [(node.module or "", node.level, names)]
        hooks = (hook("importing", node, variable(GLOBALS, node), *given) for given in wanted)
        return [*map(_statement, hooks), node]

    visit_ImportFrom = visit_Import

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> list[ast.stmt]:
        return []  # each block declares them at its start

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Any:
        guards = []
        if isinstance(node, ast.ClassDef):
            # The body of a class runs as it is.
            parts = analysis.own_nodes([*node.bases, *node.keywords, *node.body])
            for name in {part.id for part in parts if isinstance(part, ast.Name)}:
                guards.append(self._guard_of(variable(name, _header(node))))
        else:
            self.visit_defaults(node.args)
        decorators: list[ast.expr] = [hook("callee", d, self.visit(d)) for d in node.decorator_list]
        # The first line of the function's code is that of its first decorator.
        node.decorator_list = [*decorators, self._class("defined", _header(node))]
        return [*guards, node]

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef
