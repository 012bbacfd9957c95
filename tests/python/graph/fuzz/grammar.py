"""Writes random functions with control flow and effects.

A function is a tree of templates, in which `<kind>` is a hole for another. The names in them:

    x, y, a, b, c   vectors of 4 that nothing writes, so they may be aliases on some paths only
    s, t            the same, of rank 0
    u               a vector that is both rebound and written in place
    w, row, column  a 2x4 matrix that is written in place, and two views of it
    z               an argument that is written in place
    pair            a tuple of dicts of vectors
    n, h, i0..i2    Python numbers
    net             a module: see compare.State

What is written in place is read only by ops that save nothing for the backward pass, which eager
mode would refuse. Values stay near 1, and thresholds avoid round numbers, so that rounding neither
grows nor decides a branch.
"""

import random
import re
import textwrap
from typing import NamedTuple

HOLE = re.compile(r"<(\w+)>")
MOST_DEPTH = 3

LEAVES = {
    "vector": [
        *["x", "y", "a", "a", "b", "b", "c", "net.p", "net.q", "net.kept"],
        *["(u + 0.1)", "(w[0] + 0.2)", "row.clone()", "(z + 0.1)", "(w.mean(0) - 0.1)"],
    ],
    "fresh": ["ct.sin(x)", "ct.cos(a)", "ct.tanh(b)", "(c * 0.9)"],
    "scalar": ["s", "t", "a[0]", "b[3]", "x[1]", "net.k", "column.mean()", "net.total.clone()"],
    "condition": ["x[0] > 0.03", "y[1] < 0.11", "a[2] > -0.07", "x[3] > y[2]", "s < 0.13"],
    "number": ["0.7", "-0.6", "h", "(0.3 + 0.1 * (n % 3))", "(0.9 - 0.2 * i0)", "0.5**i1"],
    "name": ["a", "b", "c"],
    "plain": ["a", "b", "c", "x", "y"],
    "place": ["0", "1", "2", "-1"],
    "limit": ["-0.43", "-0.17", "0.03", "0.19", "0.41"],
    "trips": ["1", "2", "2", "3"],
}

FRESH = [
    "ct.sin(<vector>)",
    "ct.tanh(<vector> * <vector>)",
    "(<vector> * ct.cos(<vector>))",
    "(<vector> * 0.6 - <vector> * 0.35)",
    "(<vector> * <number>)",
    "(<vector> * ct.sin(<scalar>))",
    "(<vector> / (1.5 + <vector> ** 2))",
    "ct.exp(-<vector>.square())",
    "ct.log1p(<vector>.square())",
    "ct.sigmoid(<vector> + <scalar>)",
    "ct.softmax(<vector>, 0)",
    "ct.tanh(net.m @ <vector>)",
    "F.linear(<vector>, net.m, <vector>).sin()",
    "F.dropout(<vector>, 0.3).sin()",
    "F.dropout(<vector>.tanh(), 0.25)",
    "(<vector> * ct.rand(4, dtype=ct.float64))",
    "F.gelu(<vector>)",
    "ct.relu(<vector> + 0.37)",
    "ct.where(<vector> > <limit>, <vector>, <vector>)",
    "ct.cat([<vector>[2:], <vector>[::2]])",
    "<vector>.view(2, 2).t().reshape(4)",
    "<vector>.cumsum(0).sin()",
    "(<vector>[:, None] * <vector>).mean(0).tanh()",
    "(<vector>.detach() * <vector>.cos())",
    "(<fresh> if <condition> else <plain>)",
    "Cube.apply(<vector>.tanh())",
    "net.bent(<vector>.sin())",
    "ct.grad(lambda v: (v.sin() if <condition> else v * b.cos()).square())(<vector>)",
    "<vector>[(<vector> + x * 0.013).argsort()]",
    "(w[n % 2] + <vector>).sin()",
]

RULES = {
    "fresh": FRESH,
    "vector": [*FRESH, "(<vector> if <condition> else <vector>)"],
    "scalar": [
        "<vector>.mean()",
        "ct.sin(<vector>[<place>])",
        "ct.tanh(<vector> @ <vector>)",
        "(<vector>.logsumexp(0) - 1.4)",
        "(<scalar> * ct.cos(<scalar>))",
        "(<scalar> if <condition> else <scalar>)",
    ],
    "condition": [
        "<vector>[<place>] > <limit>",
        "<vector>[<place>] < <limit>",
        "<scalar> > <limit>",
        "<scalar> + 0.013 < <scalar>",
        "(<vector> > 0.71).any()",
        "<scalar>.item() > <limit>",
        "(<condition> and <condition>)",
        "(<condition> or <condition>)",
        "(not <condition>)",
        "(n % 2 == 0 and <condition>)",
        "-0.53 < <scalar> < 0.47",
    ],
}

# Each with its weight.
SIMPLE = {
    "<name> = <fresh>": 14,
    "<name> = <plain>": 1,
    "<name> = <fresh> + net.rare.sin()": 2,
    "a, b = b, a": 1,
    "s = <scalar>": 2,
    "t = <scalar>": 1,
    "u = <vector> + 0.2": 1,
    "u += <vector>.sin()": 1,
    "u = u * 0.5 + <vector>.sin()": 0.5,
    "a = <vector> + 0.1\na[::2] *= y[<place>].cos()": 0.5,
    "z += <vector>.sin() * 0.3": 0.5,
    "pair = (pair[1], {'v': <fresh>})\nb = pair[0]['v']": 0.7,
    "def shift(v):\n    nonlocal b\n    if <condition>:\n        b = v.sin()\nshift(<vector>)": 0.5,
    "with ct.enable_grad():\n    (net.q * <vector>.detach().cos()).sum().backward()": 0.2,
    "_, c = ct.while_loop(lambda k, v: k < 1, lambda k, v: (k + 1, v * a.sin()), (y[2], c))": 0.3,
    "u[1:3].mul_(<number>)": 1,
    "u[<place>] = <scalar>": 1,
    "w[0] = <vector>": 1,
    "row.mul_(<vector>.cos())": 1,
    "column.add_(<scalar>.sin())": 1,
    "w.t()[1:3].copy_(<vector>.view(2, 2).sin())": 1,
    "w[1, n % 4] = <scalar>": 0.5,
    "z.mul_(0.5).add_(<vector>.detach().cos())": 1,
    "net.total.add_(<scalar>.detach().sin())": 0.5,
    "net.count.add_(1)": 0.5,
    "ct.assign(net.p, <fresh>)": 2,
    "ct.assign(net.kept, <fresh>)": 1,
    "with ct.no_grad():\n    <name> = <fresh>": 0.5,
    "n += 1": 1.5,
    "h = h * 0.8": 0.5,
    "h = <scalar>.sin().item()": 0.5,
    "ct.print('value', <vector>.detach())": 1,
    "ct.print(net.count, w.detach())": 0.5,
    "print(f'{n} {h:.5f} {s.item():.4f}')": 1,
    "print('here', i0)": 0.5,
    "assert <scalar> < 1e6, 'too large'": 0.3,
    "<name> = ct.cond(x[<place>] > <limit>, lambda v: v.sin(), lambda v: v * y.cos(), (a,))": 0.3,
}
CALL = "c, t = helper(net, <fresh>, <plain>, z)\nc = c * 0.9"
RETURN = "return <vector>, <scalar>"

# `@` is the loop's counter.
BRANCHES = {
    "if <condition>:\n<block>": 4,
    "if <condition>:\n<block>\nelse:\n<block>": 4,
    "if <condition>:\n<block>\nelif <condition>:\n<block>\nelse:\n<block>": 0.7,
}
LOOPS = {
    "@ = 0\nwhile <condition> and @ < <trips>:\n    @ += 1\n<body>": 2,
    "@ = 0\nwhile @ < <trips> and <condition>:\n    @ += 1\n<body>\nelse:\n<block>": 0.3,
    "@ = 0\nwhile y[<place>] + 1.03 > @:\n    @ += 1\n    if @ > 3:\n        break\n<body>": 0.5,
    "@ = 0\nwhile True:\n    @ += 1\n    if <condition> or @ > 2:\n        break\n<body>": 0.4,
    "for @ in range(2):\n<body>": 1,
    "for @ in range((<vector>[:3] > <limit>).sum()):\n<body>": 0.7,
    "for t in <fresh>[:2]:\n<body>": 0.3,
}

# In an order in which each line needs only those above it.
PROLOGUE = {
    "a": "x * 0.8",
    "b": "y",
    "c": "x * y",
    "s": "x[2] * 0.5",
    "t": "y[0]",
    "u": "y + 0.3",
    "w": "ct.stack([x, y])",
    "row": "w[1]",
    "column": "w[:, 2]",
    "pair": "({'v': x}, {'v': y})",
    "n": "0",
    "h": "0.9",
    "i0": "0",
    "i1": "0",
    "i2": "0",
}

IMPORTS = "import cotan as ct\nimport cotan.nn.functional as F\nfrom fuzz.rules import Cube\n"


class Node(NamedTuple):
    """A block has no template, and its children are statements."""

    kind: str
    template: str
    children: tuple = ()

    def __str__(self):
        if self.kind == "block":
            return textwrap.indent("\n".join(map(str, self.children)) or "pass", "    ")
        children = iter(self.children)
        return HOLE.sub(lambda _: str(next(children)), self.template)


class Writer:
    def __init__(self, source, may_call):
        self.random = source
        self.may_call = may_call

    def weighted(self, table):
        return self.random.choices(list(table), list(table.values()))[0]

    def expression(self, kind, size):
        if kind not in RULES or self.random.random() > size:
            return Node(kind, self.random.choice(LEAVES[kind]))
        template = self.random.choice(RULES[kind])
        holes = HOLE.findall(template)
        return Node(kind, template, tuple(self.expression(hole, size * 0.3) for hole in holes))

    def fill(self, template, depth=0, in_loop=False):
        def child(hole):
            if hole in ("block", "body"):
                return self.block(depth + 1, in_loop or hole == "body")
            return self.expression(hole, 0.9 if hole == "fresh" else 0.6)

        return Node("statement", template, tuple(map(child, HOLE.findall(template))))

    def statement(self, depth, in_loop):
        chance = self.random.random()
        if depth < MOST_DEPTH and chance < (0.4, 0.25, 0.1)[depth]:
            template = self.weighted(BRANCHES | LOOPS).replace("@", f"i{depth}")
            return self.fill(template, depth, in_loop)
        if self.may_call and chance > 0.97:
            self.may_call = False
            return self.fill(CALL)
        return self.fill(self.weighted(SIMPLE))

    def jump(self, in_loop):
        jumps = ["break", "break", "continue", "continue", RETURN] if in_loop else [RETURN]
        return self.fill(self.random.choice(jumps))

    def block(self, depth, in_loop):
        count = self.random.randint(1, 3 if depth == 1 else 2)
        statements = [self.statement(depth, in_loop) for _ in range(count)]
        chance = self.random.random()
        if in_loop and chance < 0.35:
            condition = self.expression("condition", 0.5)
            leave = condition, Node("block", "", (self.jump(in_loop),))
            place = self.random.randint(0, count)
            statements.insert(place, Node("statement", "if <condition>:\n<block>", leave))
        elif chance > 0.87:
            statements.append(self.jump(in_loop))
        return Node("block", "", tuple(statements))

    def function(self, length):
        statements = [self.statement(0, False) for _ in range(length)]
        # The result depends on every variable, so that no statement is without consequence.
        terms = ["a", "b", "c", "(u + w.sum(0))"]
        vector = "(<vector> * <vector>.cos() + <vector>.sin() + <vector> * 0.5)"
        result = (
            Node("vector", vector, tuple(Node("vector", term) for term in terms)),
            Node("scalar", "(s * t.cos() + h + n)"),
        )
        return Node("block", "", (*statements, Node("statement", RETURN, result)))


def random_tree(seed):
    """The bodies of `helper` and of `f`, which may call it."""
    source = random.Random(seed)
    length = source.randint(3, 5)
    bodies = Writer(source, False).function(2), Writer(source, True).function(length)
    return Node("module", "", bodies)


def _definition(name, body):
    text = str(body)
    for variable, value in reversed(PROLOGUE.items()):
        if re.search(rf"(?<![.\w]){variable}\b", text):
            text = f"    {variable} = {value}\n{text}"
    return f"\n\ndef {name}(net, x, y, z):\n{text}\n"


def source_of(tree):
    helper, f = (_definition(*pair) for pair in zip(("helper", "f"), tree.children))
    return IMPORTS + (helper if "helper(" in f else "") + f


def region_depth(node):
    """How deep the statements that depend on tensors nest. A loop of two trips is unrolled."""
    if node.kind == "module":
        return region_depth(node.children[1])
    is_region = re.search(r"^(if|while|for \w+ in range\(\()", node.template, re.MULTILINE)
    return bool(is_region) + max(map(region_depth, node.children), default=0)


def smaller_trees(node):
    """The trees that are one step simpler, the greater steps first."""
    children = node.children

    def with_children(place, *replacements):
        return node._replace(children=(*children[:place], *replacements, *children[place + 1 :]))

    if node.kind == "block":
        for place in range(len(children)):
            yield with_children(place)
        for place, statement in enumerate(children):
            for inner in statement.children:
                if inner.kind == "block":
                    yield with_children(place, *inner.children)
    elif node.kind in RULES and node.template != LEAVES[node.kind][0]:
        yield Node(node.kind, LEAVES[node.kind][0])
        alike = ("vector", "fresh") if node.kind == "fresh" else (node.kind,)
        yield from (child for child in children if child.kind in alike)
    for place, child in reversed(list(enumerate(children))):
        yield from (with_children(place, smaller) for smaller in smaller_trees(child))
