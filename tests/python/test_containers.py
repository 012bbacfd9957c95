"""Lists and dicts of modules and of parameters."""

from collections import OrderedDict

import pytest

import cotan as ct
from cotan import nn

LISTS = [
    (lambda items: nn.Sequential(*items), lambda: nn.Linear(1, 1, bias=False), "{}.weight"),
    (nn.ModuleList, lambda: nn.Linear(1, 1, bias=False), "{}.weight"),
    (nn.ParameterList, lambda: nn.Parameter(ct.ones(1)), "{}"),
]


def identities(items):
    return [id(item) for item in items]


@pytest.mark.parametrize(("make", "item", "key"), LISTS)
def test_a_list_follows_pythons(make, item, key):
    plain = [item() for _ in range(3)]
    container, new = make(plain), [item() for _ in range(6)]
    for items in (plain, container):
        items.append(new[0])
        items.insert(1, new[1])
        items.insert(-1, new[2])
        items[-2] = new[3]
        items += new[4:]
        del items[0]
        del items[3:5]
    assert container.pop(1) is plain.pop(1)
    assert identities(container) == identities(plain)
    assert identities(container[1:]) == identities(plain[1:])
    assert identities(container + container) == identities(plain * 2)
    assert container[-1] is plain[-1]
    assert list(container.state_dict()) == [key.format(i) for i in range(len(plain))]
    with pytest.raises(IndexError):
        container[len(plain)]


@pytest.mark.parametrize(("make", "item", "key"), LISTS)
def test_a_bad_item_leaves_a_list_as_it_was(make, item, key):
    container = make([item()])
    with pytest.raises(TypeError, match="str"):
        container.extend([item(), "layer"])
    with pytest.raises(TypeError, match="str"):
        container.insert(0, "layer")
    with pytest.raises(TypeError, match="str"):
        container.insert("first", item())
    assert list(container.state_dict()) == [key.format(0)]


def test_sequential_calls_in_order_and_repeats_a_shared_module():
    halve = nn.LeakyReLU(0.5)
    net = nn.Sequential(OrderedDict(a=halve, b=halve, c=nn.Flatten(0)))
    assert net(ct.tensor([[-8.0], [1.0]])).tolist() == [-2, 1]
    assert net.b is net[1]
    assert [name for name, _ in net[1:].named_children()] == ["b", "c"]


@pytest.mark.parametrize(
    ("kind", "item"), [(nn.ModuleDict, nn.ReLU), (nn.ParameterDict, nn.Parameter)]
)
def test_a_dict(kind, item):
    a, b, c = item(), item(), item()
    container = kind([("z", a), ("y", b)])
    container["x"] = c
    assert list(container) == list(container.keys()) == ["z", "y", "x"]
    assert container.pop("y") is b
    assert ("y" in container, len(container), container.x is c) == (False, 2, True)
    with pytest.raises(TypeError, match="int"):
        container.update([("w", b), ("v", 3)])
    assert identities(container.values()) == identities([a, c])
    container.clear()
    assert list(container.items()) == []


def test_repeating_a_sequential_shares_its_modules():
    net = nn.Sequential(nn.ReLU(), nn.Tanh())
    assert identities(net * 2) == identities(2 * net) == identities(net) * 2
    with pytest.raises(ValueError, match="0 times"):
        net * 0


def test_a_dict_of_parameters_has_more_methods():
    params = nn.ParameterDict()
    first = params.setdefault("a", ct.ones(2, 3))
    assert params.setdefault("a", ct.ones(1)) is params.get("a") is first
    assert "(a): Parameter containing: [cotan.FloatTensor of size 2x3]" in repr(params)
    twin = params.copy()
    assert twin.popitem()[1] is params["a"]
    with pytest.raises(KeyError, match="empty"):
        twin.popitem()


def test_plain_tensors_become_parameters():
    assert type(nn.ParameterList([ct.ones(1)])[0]) is nn.Parameter
    assert list(nn.ParameterDict({"b": ct.ones(1), "a": ct.ones(1)}).state_dict()) == ["a", "b"]
