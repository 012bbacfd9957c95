"""Rewriting expressions, so that their reads, operators and calls go through the runtime.

Each new node has the position of the one that it stands for, so tracebacks show the user's lines.
Nested functions stay as they are: they are rewritten if and when they are called.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from cotan._compile import analysis, source
from cotan._compile.source import position

# Variables of rewritten code. None is an identifier, so none can be the user's.
RUNTIME, GLOBALS, CELLS, FRAME = "<runtime>", "<globals>", "<cells>", "<frame>"

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}

_LOAD = ast.Load()


def variable(name: str, node: Any) -> ast.Name:
    return ast.Name(name, _LOAD, **position(node))


def method_call(owner: ast.expr, name: str, node: Any, *args: Any) -> ast.Call:
    """Arguments that are no nodes become constants."""
    at = position(node)
    nodes = [arg if isinstance(arg, ast.expr) else ast.Constant(arg, **at) for arg in args]
    # The interpreter gives a method call the line on which its attribute ends.
    start = at | {"end_lineno": node.lineno, "end_col_offset": node.col_offset}
    return ast.Call(ast.Attribute(owner, name, _LOAD, **start), nodes, [], **at)


def hook(name: str, node: Any, *args: Any) -> ast.Call:
    return method_call(variable(RUNTIME, node), name, node, *args)


def deferred(expression: ast.expr) -> ast.Lambda:
    at = position(expression)
    return ast.Lambda(source.parameters((), at), expression, **at)


class Expressions(ast.NodeTransformer):
    def __init__(self, code: CodeType, scope: analysis.Scope) -> None:
        self.scope = scope
        self.has_frame = scope.has_control or scope.has_closures
        self._free = set(code.co_freevars)
        self._owner = (source.enclosing_class(code) or "").lstrip("_")
        self._comprehended: set[str] = set()

    def mangled(self, name: str) -> str:
        is_private = self._owner and name.startswith("__") and not name.endswith("__")
        return f"_{self._owner}{name}" if is_private else name

    def _can_defer(self, *nodes: ast.AST) -> bool:
        return not (self.scope.stays_native and any(map(analysis.yields, nodes)))

    def lazily(self, node: ast.expr) -> ast.expr:
        """A function that gives the value, which is computed then if that is possible."""
        if self._can_defer(node):
            return deferred(self.visit(node))
        at = position(node)
        holder = source.parameters(["<value>"], at)
        holder.defaults = [self.visit(node)]
        return ast.Lambda(holder, variable("<value>", node), **at)

    # ---- Variables, attributes and items ----

    def is_local(self, name: str) -> bool:
        return name in self._comprehended or name in self.scope.locals

    def _is_free(self, name: str) -> bool:
        return self.mangled(name) in self._free and name not in self.scope.globals

    def place(self, node: ast.expr) -> tuple[ast.expr, ast.expr]:
        """The runtime's target for an attribute, an item or a variable, and the key in it."""
        at = position(node)
        if isinstance(node, ast.Subscript):
            return hook("Items", node, self.visit(node.value)), self.visit(node.slice)
        if isinstance(node, ast.Attribute):
            owner = hook("Attributes", node, self.visit(node.value))
            return owner, ast.Constant(self.mangled(node.attr), **at)
        assert isinstance(node, ast.Name)
        if node.id in self.scope.locals:
            owner = method_call(variable(FRAME, node), "target", node)
        elif self._is_free(node.id):
            owner = hook("Cells", node, variable(CELLS, node))
        else:
            owner = hook("Globals", node, variable(GLOBALS, node))
        return owner, ast.Constant(self.mangled(node.id), **at)

    def _target(self, node: ast.Name | ast.Attribute | ast.Subscript) -> ast.expr:
        return ast.Subscript(*self.place(node), node.ctx, **position(node))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_loaded = isinstance(node.ctx, ast.Load)
        if node.id in self._comprehended or node.id == "__debug__":
            return node
        if node.id in self.scope.locals:
            return hook("read", node, node) if is_loaded and self.has_frame else node
        if not is_loaded:
            return self._target(node)
        if self._is_free(node.id):
            return hook("free_variable", node, variable(CELLS, node), self.mangled(node.id))
        return hook("global_variable", node, variable(GLOBALS, node), self.mangled(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return self._target(node)
        return hook("attribute", node, self.visit(node.value), self.mangled(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return self._target(node)
        return hook("item", node, self.visit(node.value), self.visit(node.slice))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        owner, key = self.place(node.target)
        return method_call(owner, "assign", node, key, self.visit(node.value))

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    # ---- Calls and operators ----

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_super = isinstance(node.func, ast.Name) and node.func.id == "super"
        if is_super and not node.args and "__class__" in self._free and self.scope.parameters:
            instance = variable(self.scope.parameters[0], node)
            return hook("parent", node, variable(CELLS, node), instance)
        node.func = hook("callee", node, self.visit(node.func))
        node.args = [self.visit(arg) for arg in node.args]
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            keyword.value = value if keyword.arg else hook("iterate", value, value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        value = self.visit(node.value)
        node.value = hook("iterate", node, value) if isinstance(node.ctx, ast.Load) else value
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        node.value = hook("iterate", node, self.visit(node.value))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return hook("binary", node, OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("not_", node, self.condition(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return hook("unary", node, OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        names, left = [OPERATORS[type(op)] for op in node.ops], self.visit(node.left)
        if len(names) == 1:
            return hook("compare", node, names[0], left, self.visit(node.comparators[0]))
        at = position(node)
        links = [
            ast.Tuple([ast.Constant(name, **at), self.lazily(right)], _LOAD, **at)
            for name, right in zip(names, node.comparators)
        ]
        return hook("chain", node, left, *links)

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and self._can_defer(node):
            name = "both" if isinstance(node.op, ast.And) else "either"
            return self._chained(name, node, [self.condition(value) for value in node.values])
        return self.visit(node)  # type: ignore[no-any-return]

    def known_condition(self, node: ast.expr) -> ast.expr:
        return hook("known_truth", node, self.condition(node))

    def _chained(self, name: str, node: ast.expr, operands: list[ast.expr]) -> ast.expr:
        result = operands.pop()
        for operand in reversed(operands):
            result = hook(name, node, operand, deferred(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        can_defer = self._can_defer(node)
        operands = [self.visit(value) for value in node.values]
        if can_defer:
            return self._chained("and_" if isinstance(node.op, ast.And) else "or_", node, operands)
        node.values = [hook("use", operand, operand) for operand in operands]
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if self._can_defer(node):
            test = self.condition(node.test)
            return hook("choose", node, test, self.lazily(node.body), self.lazily(node.orelse))
        node.test = self.known_condition(node.test)
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        return node

    # ---- Making objects ----

    def visit_List(self, node: ast.List | ast.Set) -> ast.expr:
        self.generic_visit(node)
        return (
            hook("made", node, node) if isinstance(getattr(node, "ctx", _LOAD), ast.Load) else node
        )

    visit_Set = visit_List

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        items = [self.visit(value) for value in node.values]
        node.values = [v if key else hook("iterate", v, v) for key, v in zip(node.keys, items)]
        node.keys = [key and self.visit(key) for key in node.keys]
        return hook("made", node, node)

    def visit_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> ast.expr:
        outer = self._comprehended
        inner = outer.union(*(analysis.target_names(part.target) for part in node.generators))
        for part in node.generators:
            depth = analysis.unpacking_depth(part.target)
            part.iter = hook("iterate", part.iter, self.visit(part.iter), depth)
            self._comprehended = inner  # only the first iterable is evaluated outside
            part.ifs = [self.known_condition(test) for test in part.ifs]
        for field in ("key", "value") if isinstance(node, ast.DictComp) else ("elt",):
            setattr(node, field, self.visit(getattr(node, field)))
        self._comprehended = outer
        return hook("made", node, node)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_defaults(self, args: ast.arguments) -> None:
        args.defaults = [self.visit(default) for default in args.defaults]
        args.kw_defaults = [default and self.visit(default) for default in args.kw_defaults]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.visit_defaults(node.args)
        return hook("defined", node, node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("joined", node, *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = chr(node.conversion) if node.conversion > 0 else ""
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return hook("formatted", node, self.visit(node.value), conversion, spec)
