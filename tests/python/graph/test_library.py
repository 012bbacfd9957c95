"""Cotan's own Python code in compiled functions, where it keeps state or calls the user's."""

import pytest
from comparing import assert_same, refused

import cotan as ct
from cotan import _runner, nn, optim
from cotan.nn.utils import parametrizations, parametrize
from cotan.utils import _pytree
from cotan.utils.data import TensorDataset
from cotan.vision import transforms


def frozen(value):
    if isinstance(value, nn.Module):
        return frozen([*value.state_dict().values(), *(p.grad for p in value.parameters())])
    if isinstance(value, dict):
        return frozen(list(value.values()))
    if isinstance(value, list | tuple):
        return [frozen(part) for part in value]
    return value.detach().clone() if isinstance(value, ct.Tensor) else value


def same_when_compiled(traces):
    """Makes a test of a generator: it yields the same, whether or not `prepare` compiles."""

    def make_test(program):
        def results(prepare):
            ct.manual_seed(0)
            return [frozen(value) for value in program(prepare)]

        def test():
            made = []
            found = results(lambda function: made.append(ct.compile(function)) or made[-1])
            assert_same(found, results(lambda function: function))
            assert made[0].trace_count == traces

        return test

    return make_test


@same_when_compiled(traces=1)
def test_a_hook_that_keeps_a_log(prepare):
    net, log = nn.Linear(2, 2), []
    net.register_forward_hook(lambda module, args, output: log.append(output.detach()))
    run = prepare(net)
    for _ in range(3):
        yield run(ct.randn(2)), log


@same_when_compiled(traces=2)
def test_a_method_that_a_layer_calls_is_traced(prepare):
    class Signed(nn.Conv1d):
        def _conv_forward(self, x, weight, bias):
            self.total = x.sum()
            return super()._conv_forward(x, weight * scale if self.total > 0 else -weight, bias)

    net = Signed(1, 1, 1)
    run = prepare(net)
    for value, scale in (1.0, 2), (-2.0, 2), (3.0, 5):  # noqa: B007
        yield run(ct.full((1, 2), value)), net.total


@same_when_compiled(traces=2)
def test_a_parametrization_that_comes_later_runs_once_in_a_call(prepare):
    net, x = nn.Linear(8, 8).double(), ct.ones(8, dtype=ct.float64)
    run = prepare(lambda: net(x))
    yield run()
    parametrizations.spectral_norm(net)
    for _ in range(2):
        yield run(), net


def test_a_compiled_module_refuses_a_parametrization_and_stays_whole():
    net, x = nn.Linear(2, 2), ct.ones(2)
    with pytest.raises(ValueError, match="the module is compiled"):
        parametrizations.weight_norm(compiled := ct.compile(net))
    assert_same(compiled(x), net(x))


def test_cached_parametrizations_are_kept_between_calls():
    net, x = parametrizations.weight_norm(nn.Linear(2, 2)), ct.ones(2)
    with parametrize.cached():
        assert_same(ct.compile(net)(x), net(x))


def test_a_setting_that_is_read_in_a_comprehension_is_guarded():
    net, x = nn.MultiheadAttention(4, 2), ct.randn(3, 4)
    compiled = ct.compile(net)
    compiled(x, x, x)
    net.num_heads = 1
    assert_same(compiled(x, x, x), net(x, x, x))


@same_when_compiled(traces=2)
def test_functions_that_are_passed_to_cotan(prepare):
    def distance(a, b):
        return (a - b).abs().sum(1) * scale if a.sum() > 0 else a.sum(1)

    @prepare
    def run(x):
        scaled = _pytree.tree_map(lambda part: part * scale, {"x": x})
        loss = nn.functional.triplet_margin_with_distance_loss(*x, distance_function=distance)
        return scaled, loss

    for scale in 1, 1, 1, 2:  # noqa: B007
        yield run(ct.randn(3, 2, 2))


@same_when_compiled(traces=2)
def test_a_data_set_and_a_model_are_guarded(prepare):
    data, model = TensorDataset(ct.randn(2, 2)), ct.Model(nn.Linear(2, 1))
    run = prepare(lambda: model.predict(*data[1]))
    yield run()
    data.tensors, model.net = (ct.randn(2, 2),), nn.Linear(2, 1)
    yield run()


@same_when_compiled(traces=1)
def test_random_flips(prepare):
    run = prepare(transforms.Compose([transforms.RandomHorizontalFlip(), transforms.Pad(1)]))
    for _ in range(6):
        yield run(ct.rand(1, 2, 2))


def test_a_refusal_in_cotans_code_names_the_users_file():
    with pytest.raises(ct.CompileError, match=r"test_library\.py:"):
        ct.compile(transforms.RandomRotation(10))(ct.rand(1, 2, 2))


@same_when_compiled(traces=1)
def test_an_average_of_the_weights(prepare):
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    optimizer = optim.SGD(net.parameters(), 0.1)
    average = optim.swa_utils.AveragedModel(net, avg_fn=optim.swa_utils.get_ema_avg_fn(0.5))

    @prepare
    def step(x):
        optimizer.zero_grad()
        (net.to(x.device)(x) * x).sum().backward()
        optimizer.step()
        average.update_parameters(net)

    for _ in range(3):
        yield step(ct.randn(4, 2)), average


@same_when_compiled(traces=1)
def test_a_step_through_adapted_weights(prepare):
    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh()).double()
    own = dict(net.named_parameters())

    @prepare
    def step(x):
        net.zero_grad()
        grads = ct.autograd.grad(net(x).sum(), list(own.values()), create_graph=True)
        adapted = {name: own[name] - grad for name, grad in zip(own, grads)}
        ct.func.functional_call(net, adapted, x).sum().backward()

    for _ in range(3):
        yield step(ct.randn(2, dtype=ct.float64)), net
        assert net[0].weight is own["0.weight"] is next(net.parameters())


@refused("whether this raises LinAlgError")
def test_catching_a_failed_factorization(x):
    try:
        return ct.linalg.cholesky(x.diag())  # here
    except RuntimeError:
        return x


def test_a_script_with_a_backward_hook_carries_on(monkeypatch):
    monkeypatch.setattr(_runner, "is_active", True)
    net, log = nn.Linear(2, 1), []
    net.register_full_backward_hook(lambda module, inputs, outputs: log.append(outputs[0].item()))
    x = ct.ones(2, requires_grad=True)
    ct.compile(lambda x: (2 * net(x)).backward())(x)
    with pytest.warns(UserWarning, match="runs eagerly.*custom gradient"):
        (3 * ct.compile(net)(x)).backward()
    assert log == [2, 3]


@pytest.mark.filterwarnings("error")
def test_a_script_whose_gradient_needs_values_carries_on(monkeypatch):
    class Square(ct.autograd.Function):
        @staticmethod
        def forward(ctx, x, needs_values):
            ctx.x, ctx.needs_values = x.detach(), needs_values
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * (ct.from_numpy(ctx.x.numpy()) if ctx.needs_values else ctx.x), None

    monkeypatch.setattr(_runner, "is_active", True)
    x = ct.tensor(3.0, requires_grad=True)
    compiled = ct.compile(lambda y, needs_values: Square.apply(y, needs_values) + 1)
    compiled(x + 1, False).backward()
    with pytest.warns(UserWarning, match=r"runs eagerly.*test_library\.py"):
        compiled(x + 1, True).backward()
    assert x.grad.item() == 16
