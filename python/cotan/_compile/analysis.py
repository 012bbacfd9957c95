"""What the statements of a function bind, read and jump out of."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
JUMPS = (ast.Return, ast.Break, ast.Continue)
LOOPS = (ast.For, ast.While)
TRIES = (ast.Try, ast.TryStar)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that the roots' own function evaluates. Nested scopes come without their bodies."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)
        elif isinstance(node, ast.ClassDef):
            pending += (*node.decorator_list, *node.bases, *node.keywords)
        else:
            pending += filter(None, (*node.args.defaults, *node.args.kw_defaults))
            pending += getattr(node, "decorator_list", ())


def names_read(roots: Iterable[ast.AST | None]) -> set[str]:
    """Those in nested scopes too. Deleting or updating a variable reads it."""
    found = set()
    for root in filter(None, roots):
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                found.add(node.id)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                found.add(node.target.id)
            elif isinstance(node, ast.Nonlocal):
                found.update(node.names)
    return found


def target_names(target: ast.AST) -> set[str]:
    nodes = ast.walk(target)
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def unpacking_depth(target: ast.AST) -> int:
    if isinstance(target, ast.Starred):
        return unpacking_depth(target.value)
    if isinstance(target, ast.Tuple | ast.List):
        return 1 + max(map(unpacking_depth, target.elts), default=0)
    return 0


class Scope:
    """The variables of one function."""

    def __init__(self, args: ast.arguments, body: list[ast.stmt]) -> None:
        given = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
        self.parameters = [arg.arg for arg in given if arg]
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self.always_live: set[str] = set()  # read at times that the order of the code does not show
        self.has_control = self.has_closures = self.stays_native = False
        bound, comprehended = set(self.parameters), set()
        for node in own_nodes(body):
            if isinstance(node, ast.Name):
                if not isinstance(node.ctx, ast.Load) and id(node) not in comprehended:
                    bound.add(node.id)
            elif isinstance(node, ast.comprehension):
                comprehended |= set(map(id, ast.walk(node.target)))
            elif isinstance(node, ast.alias):
                bound.add(node.asname or node.name.partition(".")[0])
            else:
                bound.update(filter(None, (getattr(node, "name", ""), getattr(node, "rest", ""))))
                self._note(node)
        self.locals = bound - self.globals - self.nonlocals

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Global):
            self.globals.update(node.names)
        elif isinstance(node, ast.Nonlocal):
            self.nonlocals.update(node.names)
        elif isinstance(node, (*SCOPES, ast.GeneratorExp)):
            self.always_live |= names_read([node])
            self.has_closures |= any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node))
        elif isinstance(node, (*LOOPS, ast.If, ast.Assert, ast.NamedExpr)):
            self.has_control = True
        elif isinstance(node, TRIES):
            self.always_live |= names_read([*node.handlers, *node.finalbody])
            self.stays_native |= any(map(may_jump, node.finalbody))
        elif isinstance(node, ast.Yield | ast.YieldFrom):
            self.stays_native = True


def yields(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in own_nodes([node]))


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, SCOPES):
        return []
    parts = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    own = [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]
    return own + [part.body for part in parts]


def may_jump(statement: ast.stmt, kinds: tuple[type, ...] = JUMPS) -> bool:
    """Whether a `return`, `break` or `continue` may leave the statement."""
    if isinstance(statement, JUMPS):
        return isinstance(statement, kinds)
    if isinstance(statement, LOOPS):
        inside = any(may_jump(inner, (ast.Return,)) for inner in statement.body)
        return inside or any(may_jump(inner, kinds) for inner in statement.orelse)
    return any(may_jump(inner, kinds) for block in _blocks(statement) for inner in block)


def always_jumps(block: list[ast.stmt]) -> bool:
    return any(
        isinstance(statement, JUMPS)
        or (
            isinstance(statement, ast.If)
            and always_jumps(statement.body)
            and always_jumps(statement.orelse)
        )
        for statement in block
    )


def flow(block: list[ast.stmt]) -> tuple[set[str], set[str]]:
    """The variables that a block may read before it sets them, and those that it surely sets."""
    read: set[str] = set()
    written: set[str] = set()
    for statement in block:
        reads, writes = _statement_flow(statement)
        read |= reads - written
        written |= writes
    return read, written


def _statement_flow(statement: ast.stmt) -> tuple[set[str], set[str]]:
    if isinstance(statement, ast.If):
        (read, written), (other_read, other_written) = flow(statement.body), flow(statement.orelse)
        return names_read([statement.test]) | read | other_read, written & other_written
    if isinstance(statement, LOOPS):
        header = statement.iter if isinstance(statement, ast.For) else None
        return names_read([header]) | read_by_trips(statement), set()
    if isinstance(statement, ast.With):
        read, written = flow(statement.body)
        return names_read(statement.items) | read, written
    if isinstance(statement, ast.Assign):
        return names_read([statement]), set().union(*map(target_names, statement.targets))
    return names_read([statement]), set()


def read_by_trips(loop: ast.For | ast.While) -> set[str]:
    """The variables whose values at the head of a loop the loop itself may read."""
    read = flow(loop.body)[0]
    if isinstance(loop, ast.For):
        return (read - target_names(loop.target)) | names_read([loop.target]) | flow(loop.orelse)[0]
    return read | names_read([loop.test]) | flow(loop.orelse)[0]
