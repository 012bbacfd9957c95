"""Hooks on a module's calls, gradients and state, in eager mode and compiled."""

import copy
import pickle

import pytest

import cotan as ct
from cotan import nn
from cotan.nn.modules import module as module_file
from cotan.testing import assert_close

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, ct.compile], ids=["eager", "compiled"])


class Scale(nn.Module):
    def __init__(self, factor=3.0):
        super().__init__()
        self.weight = nn.Parameter(ct.tensor(factor))

    def forward(self, x, shift=0):
        return self.weight * x + shift


def one():
    return ct.ones((), requires_grad=True)


@both_modes
def test_hooks_change_arguments_and_outputs_in_order_until_they_are_removed(wrap):
    layer = Scale()
    net = wrap(nn.Sequential(layer))
    assert net(one()).item() == 3
    with layer.register_forward_pre_hook(lambda module, args: args[0] + 1):
        assert net(one()).item() == 6
        last = layer.register_forward_hook(lambda module, args, out: out + args[0])
        layer.register_forward_hook(lambda module, args, out: out * 10, prepend=True)
        assert net(one()).item() == 62
    assert net(one()).item() == 31
    last.remove()
    last.remove()
    assert net(one()).item() == 30
    layer._forward_hooks.clear()
    assert net(one()).item() == 3


@both_modes
def test_hooks_with_keywords(wrap):
    layer = Scale()
    layer.register_forward_pre_hook(
        lambda module, args, kwargs: (args, {"shift": kwargs["shift"] * 2}), with_kwargs=True
    )
    layer.register_forward_hook(
        lambda module, args, kwargs, out: out * kwargs["shift"], with_kwargs=True
    )
    assert wrap(layer)(one(), shift=2).item() == 28


@both_modes
def test_a_hook_keeps_each_calls_features_with_their_history(wrap):
    net, features = nn.Sequential(Scale(), nn.Conv1d(1, 1, 1)), {}

    def keep(module, args, out):
        features["scaled"] = out

    net[0].register_forward_hook(keep)
    call = wrap(net)
    for value in 1.0, 2.0:
        call(ct.full((1, 1), value))
        assert features["scaled"].item() == 3 * value
    assert ct.autograd.grad(features["scaled"].sum(), net[0].weight)[0].item() == 2


def test_hooks_cause_no_further_traces_and_cannot_be_added_in_one():
    layer = nn.Linear(1, 1)
    layer.register_forward_hook(lambda module, args, out: -out)
    compiled = ct.compile(layer)
    for _ in range(3):
        compiled(ct.ones(1))
    assert compiled.trace_count == 1
    with pytest.raises(ct.CompileError, match="cannot add a hook"):
        ct.compile(lambda: layer.register_forward_hook(print))()


def test_a_dict_of_hooks_can_be_assigned():
    layer = Scale()
    layer._forward_hooks = {0: lambda module, args, out: -out}
    assert layer(one()).item() == -3


def test_only_a_hook_that_asks_runs_after_a_failure():
    layer, seen = nn.Linear(2, 1), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
    with pytest.raises(ct.ShapeError):
        layer(ct.ones(3))
    assert seen == [None]


@both_modes
def test_backward_hooks_see_and_change_gradients(wrap):
    layer, seen = Scale(), {}

    def double(module, grad_input, grad_output):
        seen.update(input=grad_input[0], output=grad_output[0], other=grad_input[1])
        return grad_input[0] * 2, None

    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] + 1,))
    layer.register_full_backward_hook(double)

    @wrap
    def step(x, factor):
        return ct.autograd.grad(layer(x, 7) * factor, (x, layer.weight))

    for factor in 4.0, 9.0:
        grads = step(one(), ct.tensor(factor))
        assert [grad.item() for grad in grads] == [6 * (factor + 1), factor + 1]
        assert (seen["input"].item(), seen["output"].item(), seen["other"]) == (
            3 * (factor + 1),
            factor + 1,
            None,
        )


def test_a_backward_hook_needs_the_backward_pass_compiled_with_its_call():
    layer = Scale()
    layer.register_full_backward_hook(lambda *_: None)
    with pytest.raises(ct.CompileError, match="compile the function that calls backward too"):
        ct.compile(layer)(one()).backward()


def test_a_backward_hook_on_a_first_layer_that_an_in_place_op_follows():
    net, seen = nn.Sequential(Scale(), nn.ReLU(inplace=True)), []
    net[0].register_backward_hook(lambda module, into, out: seen.append((into, out[0].tolist())))
    net(ct.tensor([-1.0, 2.0])).sum().backward()
    assert seen == [((None,), [0, 1])]


def test_a_second_derivative_passes_through_backward_hooks():
    layer, x = nn.Tanh(), one()
    layer.register_full_backward_hook(lambda *_: None)
    (slope,) = ct.autograd.grad(layer(x), x, create_graph=True)
    assert ct.autograd.grad(slope, x)[0].item() == pytest.approx(-0.6397, abs=1e-4)


def test_a_backward_hook_must_return_as_many_gradients():
    layer = Scale()
    layer.register_full_backward_hook(lambda module, into, out: (*into, None))
    with pytest.raises(RuntimeError, match="tuple of 1 gradients"):
        layer(one()).backward()


@both_modes
def test_a_global_hook_runs_for_every_module(wrap, monkeypatch):
    monkeypatch.setattr(nn._hooks.HookOwner, "_is_hooked", False)  # to put it back afterwards
    net = wrap(nn.Sequential(Scale()))
    assert net(one()).item() == 3
    with module_file.register_module_forward_hook(lambda module, args, out: out + 1):
        assert net(one()).item() == 5
    assert net(one()).item() == 3


def negate(module, args, out):
    return -out


def test_copies_keep_hooks_of_their_own_and_are_not_compiled():
    layer = Scale()
    handle = layer.register_forward_hook(negate)
    layer.compile()
    assert (layer(one()).item(), layer(one()).item()) == (-3, -3)
    assert layer._compiled_call.trace_count == 1
    twins = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    handle.remove()
    assert [module(one()).item() for module in (layer, *twins)] == [3, -3, -3]


def test_state_dict_hooks_rename_keys_both_ways():
    def rename(old, new):
        return lambda module, state, prefix, *_: state.update(
            {prefix + new: state.pop(prefix + old)}
        )

    net = nn.Sequential(Scale())
    net[0].register_state_dict_pre_hook(lambda module, *_: module.weight.data.add_(1))
    net[0].register_state_dict_post_hook(rename("weight", "gain"))
    net[0].register_load_state_dict_pre_hook(rename("gain", "weight"))
    assert net.state_dict() == {"0.gain": 4}
    state = {"0.gain": ct.tensor(7.0)}
    assert net.load_state_dict(state) == ([], [])
    assert (net[0].weight.item(), list(state)) == (7, ["0.gain"])


def test_a_hook_after_loading_sees_the_values_and_may_excuse_keys():
    layer, seen = Scale(), []

    def excuse(module, keys):
        seen.append(module.weight.item())
        keys.unexpected_keys.remove("spare")

    layer.register_load_state_dict_post_hook(excuse)
    layer.load_state_dict({"weight": ct.tensor(5.0), "spare": ct.ones(1)})
    assert seen == [5]


class Forgetful(Scale):
    def _load_from_state_dict(self, state, prefix, *rest):
        state.pop(prefix + "retired", None)
        super()._load_from_state_dict(state, prefix, *rest)


@pytest.mark.parametrize("assign", [False, True])
def test_a_load_through_subclasses_names_every_problem_and_changes_nothing(assign):
    net = nn.Sequential(Forgetful(), nn.LazyLinear(1), nn.Linear(1, 1))
    weight = net[0].weight
    state = {
        "0.weight": ct.tensor(5.0),
        "0.retired": ct.ones(1),
        "1.weight": ct.ones(1, 4),
        "1.bias": ct.ones(1),
        "2.weight": ct.ones(2, 2),
        "2.other.key": ct.ones(1),
    }
    with pytest.raises(
        RuntimeError,
        match=r'(?s)"2.bias".*Unexpected[^"]*"2.other.key"\n.*size mismatch for 2.weight',
    ):
        net.load_state_dict(state, assign=assign)
    assert net[0].weight is weight and weight.item() == 3 and net[1].has_uninitialized_params()
    del state["2.weight"]
    keys = net.load_state_dict(state, strict=False, assign=assign)
    assert keys == (["2.weight", "2.bias"], ["2.other.key"])
    assert net[:2](ct.ones(4)).item() == 21


def test_a_batch_norm_loads_without_its_count_of_batches():
    layer = nn.BatchNorm1d(2)
    state = {key: value + 1 for key, value in layer.state_dict().items() if "batches" not in key}
    assert layer.load_state_dict(state) == ([], [])
    assert_close(layer.running_var, ct.full((2,), 2.0))


def test_conversions_go_through_a_subclasss_apply():
    class Cached(Scale):
        def _apply(self, fn):
            self.table = fn(self.table)
            return super()._apply(fn)

    net = nn.Sequential(Cached())
    net[0].table = ct.ones(2)
    net.double()
    assert net[0].table.dtype == net[0].weight.dtype == ct.float64
    memory = net[0].weight.data
    assert net.to_empty(device="cpu")[0].weight.data_ptr() != memory.data_ptr()


def test_the_private_lists_of_members_can_be_reversed_and_replaced():
    net = nn.Sequential(Scale(), nn.ReLU())
    net._modules = dict(reversed(net._modules.items()))
    assert [type(child) for child in net] == [nn.ReLU, Scale]


def test_sharing_memory_reaches_parameters_and_buffers():
    layer = nn.BatchNorm1d(2).share_memory()
    assert layer.weight.is_shared() and layer.running_var.is_shared()
    assert layer.running_var.tolist() == [1, 1]
