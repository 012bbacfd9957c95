"""Module: members, modes, conversion, copying and printing."""

import copy
import pickle

import pytest

import cotan as ct
from cotan import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.gain = nn.Parameter(ct.ones(2))
        self.second = nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.again = self.first
        self.register_buffer("count", ct.tensor(3))
        self.scratch = nn.Buffer(ct.zeros(2), persistent=False)
        self.plain = ct.ones(1)

    def forward(self, x, *, shift=0):
        return self.second(self.first(x)) * self.gain + shift


def names(pairs):
    return [name for name, _ in pairs]


def test_shared_members_come_once_and_in_order():
    block = Block()
    assert names(block.named_parameters()) == ["gain", "first.weight", "first.bias"]
    assert names(block.named_parameters("net", recurse=False)) == ["net.gain"]
    assert len(list(block.named_parameters(remove_duplicate=False))) == 6
    assert names(block.named_buffers()) == ["count", "scratch"]
    assert names(block.named_children()) == ["first", "second"]
    assert list(block.modules()) == [block, block.first, block.second]
    assert names(block.named_modules(remove_duplicate=False)) == ["", "first", "second", "again"]


def test_members_by_path():
    outer = nn.Sequential(block := Block())
    assert outer.get_submodule("0.second") is block.second
    assert outer.get_parameter("0.first.bias") is block.first.bias
    assert outer.get_buffer("0.count") is block.count
    with pytest.raises(AttributeError, match="no parameter '0.count'"):
        outer.get_parameter("0.count")
    outer.set_submodule("0.second", tanh := nn.Tanh(), strict=True)
    assert block.second is tanh
    with pytest.raises(AttributeError, match="no submodule '0.third'"):
        outer.set_submodule("0.third", tanh, strict=True)


def test_replacing_and_removing_members():
    block = Block()
    block.count = ct.tensor(4)
    block.gain = None
    block.scratch = nn.Parameter(ct.ones(1))
    del block.first, block.again
    assert list(block.state_dict()) == ["scratch", "count", "second.weight"]
    assert [buffer.item() for buffer in block.buffers()] == [4]
    assert not hasattr(block, "first")


def test_the_private_dicts_stay_in_step_with_the_attributes():
    block, param = Block(), nn.Parameter(ct.ones(1))
    block._parameters["gain"] = param
    del block._modules["again"]
    assert block.gain is param
    assert list(block._modules) == ["first", "second"]
    assert not hasattr(block, "again")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda m: setattr(m, "gain", ct.ones(2)), TypeError),
        (lambda m: setattr(m, "gain", nn.ReLU()), TypeError),
        (lambda m: setattr(m, "first", 3), TypeError),
        (lambda m: setattr(m, "count", 3), TypeError),
        (lambda m: m.register_buffer("a.b", ct.ones(1)), KeyError),
        (lambda m: m.register_buffer("", ct.ones(1)), KeyError),
        (lambda m: m.register_buffer("gain", ct.ones(1)), KeyError),
        (lambda m: m.register_parameter(1, None), TypeError),
        (lambda m: m.add_module("forward", nn.ReLU()), KeyError),
    ],
)
def test_a_bad_member_is_refused(change, error):
    block = Block()
    with pytest.raises(error, match="Block"):
        change(block)
    assert list(block.state_dict()) == list(Block().state_dict())


def test_an_incomplete_subclass_is_told_what_it_lacks():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Hasty()
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)


def test_a_call_passes_keywords_and_finds_a_replaced_forward():
    block, x = Block(), ct.ones(2)
    assert ct.allclose(block(x=x, shift=1), block(x) + 1)
    block.forward = lambda x: "replaced"
    assert block(x) == "replaced"


def test_a_parameter_shares_memory_but_no_history():
    source = ct.ones(2, requires_grad=True) * 2
    param = nn.Parameter(source)
    assert (param.is_leaf, param.requires_grad, type(param + 1)) == (True, True, ct.Tensor)
    assert param.data_ptr() == source.data_ptr()
    assert repr(param) == "Parameter containing:\ntensor([2., 2.], requires_grad=True)"
    with pytest.raises(TypeError, match="list"):
        nn.Parameter([1.0])
    with pytest.raises(RuntimeError, match="int64"):
        nn.Parameter(ct.tensor([1]))


def test_train_eval_and_apply_reach_every_module():
    block, visited = Block(), []
    assert block.eval() is block
    assert {module.training for module in block.modules()} == {False}
    assert {module.training for module in block.train().modules()} == {True}
    with pytest.raises(ValueError, match="bool"):
        block.train("eval")
    block.apply(visited.append)
    assert visited == [block.first, block.second, block]


def test_freezing_and_clearing_gradients():
    block = Block()
    block.first.requires_grad_(False)
    block(ct.ones(2)).square().sum().backward(create_graph=True)
    assert [param.grad is None for param in block.parameters()] == [False, True, True]
    block.zero_grad(set_to_none=False)
    assert (block.gain.grad.tolist(), block.gain.grad.requires_grad) == ([0, 0], False)
    block.zero_grad()
    assert block.gain.grad is None


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (nn.Module.double, ct.float64),
        (nn.Module.half, ct.float16),
        (nn.Module.bfloat16, ct.bfloat16),
        (lambda m: m.type(ct.float64), ct.float64),
        (nn.Module.cpu, ct.float32),
        (lambda m: m.double().float(), ct.float32),
        (lambda m: m.to("cpu", ct.float64), ct.float64),
        (lambda m: m.to(ct.ones(1).half()), ct.float16),
    ],
)
def test_conversion_keeps_ties_gradients_and_optimizers(convert, dtype):
    block = Block()
    gain, optimizer = block.gain, ct.optim.SGD(block.parameters(), lr=0.5)
    gain.grad = ct.ones(2)
    assert convert(block) is block
    assert block.gain is gain
    assert block.first.weight is block.second.weight
    assert {t.dtype for t in (*block.parameters(), gain.grad, block.scratch)} == {dtype}
    assert (block.count.dtype, block.plain.dtype) == (ct.int64, ct.float32)
    assert "scratch" not in block.state_dict()
    optimizer.step()
    assert gain.tolist() == [0.5, 0.5]
    block(ct.ones(2, dtype=dtype)).sum().backward()
    assert block.first.bias.grad.dtype == dtype


def test_a_memory_format_applies_only_to_filters():
    conv, x = nn.Conv2d(3, 4, 2), ct.randn(1, 3, 5, 5)
    before = conv(x).detach()
    conv.to(memory_format=ct.channels_last)
    assert conv.weight.stride() == (12, 1, 6, 3)
    ct.testing.assert_close(conv(x), before)


def test_conversion_to_integers_is_refused():
    block = Block()
    with pytest.raises(TypeError, match="int32"):
        block.to(ct.int32)
    assert block.gain.dtype == ct.float32


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_deep_copy_keeps_its_ties_and_shares_nothing(duplicate):
    block, x = Block(), ct.ones(2)
    block(x).sum().backward()
    twin = duplicate(block)
    assert ct.equal(twin(x), block(x))
    assert twin.second.weight is twin.first.weight is twin.get_parameter("again.weight")
    assert (type(twin.gain), twin.gain.grad) == (nn.Parameter, None)
    nn.init.zeros_(twin.gain)
    assert block.gain.tolist() == [1, 1]


def test_a_shallow_copy_has_its_own_members():
    block = Block()
    twin = copy.copy(block)
    del twin.gain
    assert twin.first is block.first
    assert "gain" in block.state_dict()


def test_repr_nests():
    assert repr(nn.Sequential(nn.ModuleList([nn.Tanh(), nn.Tanh(), nn.ReLU()]), nn.Identity())) == (
        "Sequential(\n"
        "  (0): ModuleList(\n"
        "    (0-1): 2 x Tanh()\n"
        "    (2): ReLU()\n"
        "  )\n"
        "  (1): Identity()\n"
        ")"
    )


# ---- State ----


def snapshot(module):
    return {key: value.tolist() for key, value in module.state_dict().items()}


def test_state_dict_names_ties_twice_and_shares_memory():
    block = Block()
    state = block.state_dict()
    assert " ".join(state) == (
        "gain count first.weight first.bias second.weight again.weight again.bias"
    )
    state["gain"].zero_()
    assert block.gain.tolist() == [0, 0]
    assert block.state_dict(prefix="net.", keep_vars=True)["net.gain"] is block.gain


def test_loading_copies_and_converts():
    source, target = Block().double(), Block()
    gain = target.gain
    assert repr(target.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert snapshot(target) == snapshot(source)
    assert target.gain is gain
    assert (gain.dtype, gain.is_leaf) == (ct.float32, True)


def test_loading_with_assign_takes_the_memory_and_keeps_ties():
    source, target = Block().double(), Block()
    target.gain.requires_grad_(False)
    target.load_state_dict(source.state_dict(), assign=True)
    assert target.gain.data_ptr() == source.gain.data_ptr()
    assert target.second.weight is target.first.weight
    assert [param.requires_grad for param in target.parameters()] == [False, True, True]


def test_a_lenient_load_reports_the_keys():
    layer = nn.Linear(1, 1)
    keys = layer.load_state_dict({"bias": ct.tensor([7.0]), "other": 1}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight"], ["other"])
    assert layer.bias.item() == 7


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("again.bias"), 'Missing key.* in state_dict: "again.bias"'),
        (lambda state: state.update(extra=ct.ones(1)), 'Unexpected key.* in state_dict: "extra"'),
        (lambda state: state.update({"again.bias": ct.ones(1)}), "size mismatch for again.bias"),
        (lambda state: state.update({"again.bias": [1, 2]}), "again.bias.*list"),
    ],
)
def test_a_failed_load_changes_nothing(spoil, message, assign):
    block, state = Block(), Block().state_dict()
    before = snapshot(block)
    spoil(state)
    with pytest.raises(RuntimeError, match=message):
        block.load_state_dict(state, assign=assign)
    assert snapshot(block) == before


def test_a_tensor_that_cannot_be_written_fails_the_load_first():
    layer = nn.Linear(1, 2)
    layer.register_buffer("wide", ct.ones(1).expand(3))
    before = snapshot(layer)
    with pytest.raises(RuntimeError, match="wide"):
        layer.load_state_dict({key: value + 1 for key, value in layer.state_dict().items()})
    assert snapshot(layer) == before


def test_loading_views_of_its_own_tensors():
    layer = nn.Linear(2, 2)
    weight, bias = layer.weight.tolist(), layer.bias.tolist()
    layer.load_state_dict({"weight": layer.bias.expand(2, 2), "bias": layer.weight[1]})
    assert snapshot(layer) == {"weight": [bias, bias], "bias": weight[1]}


class Counter(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.weight = nn.Parameter(ct.tensor(float(count)))
        self.count = count

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def test_extra_state_is_saved_and_loaded():
    state = nn.Sequential(Counter(1), Counter(2)).state_dict()
    assert list(state) == ["0.weight", "0._extra_state", "1.weight", "1._extra_state"]
    model = nn.Sequential(Counter(0), Counter(0))
    with pytest.raises(KeyError, match="count"):
        model.load_state_dict(state | {"1._extra_state": {}})
    assert [(part.count, part.weight.item()) for part in model] == [(0, 0), (0, 0)]
    model.load_state_dict(state)
    assert [(part.count, part.weight.item()) for part in model] == [(1, 1), (2, 2)]
    del state["0._extra_state"]
    assert model.load_state_dict(state, strict=False).missing_keys == ["0._extra_state"]
