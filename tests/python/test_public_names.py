"""What the public modules hand out."""

import importlib
import pkgutil
import types

import pytest

import cotan

MODULES = [
    module.name
    for module in pkgutil.walk_packages(cotan.__path__, "cotan.")
    if "._" not in module.name
]


@pytest.mark.parametrize("name", MODULES)
def test_a_star_import_gives_none_of_what_the_module_imports_for_itself(name):
    module, given = importlib.import_module(name), {}
    exec(f"from {name} import *", given)
    del given["__builtins__"]
    foreign = [
        key
        for key, value in given.items()
        if isinstance(value, types.ModuleType) and not value.__name__.startswith("cotan.")
    ]
    assert foreign == (["reducer"] if name == "cotan.multiprocessing" else [])  # as Python's
    assert given.keys() == set(module.__all__)
    assert given.keys().isdisjoint({"Callable", "TypeVar", "TYPE_CHECKING"})


def test_keywords_have_pytorchs_names():
    nn, matrix = cotan.nn, cotan.tensor([[2.0, 0.0], [0.0, -4.0]])
    assert cotan.linalg.det(A=matrix).item() == -8
    assert cotan.linalg.slogdet(A=matrix).sign.item() == -1
    assert cotan.linalg.inv(A=matrix).tolist() == [[0.5, 0], [0, -0.25]]
    assert matrix.norm(1, None, False, cotan.float64).dtype is cotan.float64
    assert cotan.compile(model=cotan.neg)(matrix).tolist() == [[-2, 0], [0, 4]]
    with pytest.raises(TypeError, match="both 'f' and 'model'"):
        cotan.compile(cotan.neg, model=cotan.neg)
    assert nn.PoissonNLLLoss()(log_input=cotan.zeros(1), target=cotan.ones(1)).item() == 1

    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.ModuleList().append(module=b).extend(modules=[c]).insert(index=0, module=a)
    assert list(layers) == [a, b, c]
    assert list(nn.Sequential().append(module=a).extend(sequential=nn.Sequential(b))) == [a, b]
    assert len(nn.ParameterList().append(value=matrix).extend(values=[matrix])) == 2
    modules, parameters = nn.ModuleDict(), nn.ParameterDict()
    modules.update(modules={"a": a})
    parameters.update(parameters={"m": matrix})
    assert [*modules, *parameters] == ["a", "m"]
