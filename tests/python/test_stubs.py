"""The type stubs describe the package as it is."""

import ast
import runpy
from pathlib import Path

import cotan as ct
from cotan import _C

ROOT = Path(__file__).resolve().parents[2]
STUBS = ROOT / "python" / "cotan" / "_C"


def declared_names(body):
    names = set()
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names.add((node.targets[0] if isinstance(node, ast.Assign) else node.target).id)
    return names


def class_body(stub, name):
    tree = ast.parse((STUBS / stub).read_text())
    return next(node.body for node in tree.body if getattr(node, "name", None) == name)


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_generated_stubs_are_current():
    generated = runpy.run_path(str(ROOT / "tools" / "generate_stubs.py"))["generate"]()
    stale = [path.name for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run: PYTHONPATH=python python tools/generate_stubs.py"


def test_the_stubs_name_everything_in_the_binding():
    members = class_body("__init__.pyi", "Tensor") + class_body("_methods.pyi", "TensorMethods")
    assert public(declared_names(members)) == public(vars(ct.Tensor))
    module = ast.parse((STUBS / "__init__.pyi").read_text())
    submodules = {path.stem for path in STUBS.glob("*.pyi")}
    assert public(declared_names(module.body)) == public(vars(_C)) - submodules
