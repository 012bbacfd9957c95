"""Mixed precision."""

import re
import threading
from pathlib import Path

import pytest

import cotan as ct
from cotan import nn
from cotan.nn import functional as F


def test_products_narrow_and_losses_widen(mode):
    def forward(x, weight):
        y = F.linear(x, weight)
        return y, y.relu(), x + 1, F.mse_loss(y, x), x.double() @ weight.double()

    x, weight = ct.randn(4, 4), ct.randn(4, 4, requires_grad=True)
    with ct.autocast("cpu"):
        results = mode(forward)(x, weight)
    dtypes = [ct.bfloat16, ct.bfloat16, ct.float32, ct.float32, ct.float64]
    assert [result.dtype for result in results] == dtypes
    loss = F.mse_loss(F.linear(x.bfloat16(), weight.bfloat16()).float(), x)
    ct.testing.assert_close(results[3], loss)
    ct.testing.assert_close(ct.autograd.grad(results[3], weight), ct.autograd.grad(loss, weight))


def test_the_lists_name_ops_that_exist():
    source = Path(__file__).parents[2] / "src/ops/autocast.c"
    assert set(re.findall(r'"(\w+)",', source.read_text())) <= set(dir(ct._C.ops))


def test_blocks_nest(mode):
    def forward(x):
        with ct.autocast("cpu", dtype=ct.float16):
            with ct.autocast("cpu", enabled=False):
                exact = x @ x
            return exact, x @ x

    x = ct.randn(4, 4)
    with ct.autocast("cpu"):
        exact, narrow = mode(forward)(x)
        assert ct.get_autocast_dtype("cpu") is ct.bfloat16
    assert not ct.is_autocast_enabled("cpu")
    ct.testing.assert_close((exact, narrow), (x @ x, x.half() @ x.half()))


def test_a_graph_is_for_one_setting():
    net, x = ct.compile(nn.Linear(2, 2)), ct.ones(2)
    for _ in range(2):
        assert net(x).dtype is ct.float32
        assert ct.autocast("cpu")(net)(x).dtype is ct.bfloat16
    assert net.trace_count == 2


def test_a_context_from_outside_a_compiled_function():
    def square(x, context):
        with context:
            return x @ x

    compiled, x = ct.compile(square), ct.ones(2, 2)
    assert compiled(x, ct.autocast("cpu")).dtype is ct.bfloat16
    assert compiled(x, ct.autocast("cpu", enabled=False)).dtype is ct.float32


def test_a_backward_pass_is_left_alone(mode):
    x = ct.randn(8, 8, requires_grad=True)
    y = mode(lambda x: (x @ x).square().sum())(x)
    expected = ct.autograd.grad((x @ x).square().sum(), x)
    with ct.autocast("cpu"):
        ct.testing.assert_close(ct.autograd.grad(y, x), expected)


def test_the_setting_is_the_threads_own():
    seen = []
    with ct.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append((ct.ones(1) @ ct.ones(1)).dtype))
        thread.start()
        thread.join()
    assert seen == [ct.float32]


def test_without_cuda_everything_passes_through():
    if ct.cuda.is_available():
        pytest.skip("this machine has CUDA")
    with pytest.warns(UserWarning, match="CUDA is not available"):
        context, scaler = ct.cuda.amp.autocast(), ct.cuda.amp.GradScaler()
    weight = ct.ones(2, requires_grad=True)
    with context:
        loss = weight @ weight
    assert loss.dtype is ct.float32 and scaler.scale(loss) is loss
    loss.backward()
    scaler.step(ct.optim.SGD([weight], lr=1))
    scaler.update()
    assert (weight.tolist(), scaler.state_dict()) == ([-1, -1], {})


def test_custom_functions_choose_their_precision():
    class Square(ct.autograd.Function):
        @staticmethod
        @ct.amp.custom_fwd(device_type="cpu", cast_inputs=ct.float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @ct.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            assert not ct.is_autocast_enabled("cpu")
            return grad

    with ct.autocast("cpu"):
        y = Square.apply(ct.ones(2, 2, dtype=ct.bfloat16, requires_grad=True))
        y.sum().backward()
    assert y.dtype is ct.float32


def test_the_scaler_skips_overflows_and_adapts(mode):
    weight = ct.zeros((), requires_grad=True)
    optimizer, scaler = ct.optim.SGD([weight], lr=1), ct.GradScaler("cpu", 8, growth_interval=2)

    @mode
    def step(slope):
        optimizer.zero_grad()
        scaler.scale(weight * slope).backward()
        scaler.step(optimizer)
        scaler.update()

    seen = []
    for slope in (1.0, ct.inf, 2.0, 3.0):
        step(ct.tensor(slope))
        seen.append((weight.item(), scaler.get_scale()))
    assert seen == [(-1, 8), (-1, 4), (-3, 4), (-6, 8)]
    resumed = ct.GradScaler("cpu")
    resumed.load_state_dict(scaler.state_dict())
    assert resumed.state_dict() == scaler.state_dict()


def test_the_scaler_refuses_calls_out_of_order():
    optimizer, scaler = ct.optim.SGD([ct.ones(1, requires_grad=True)], lr=1), ct.GradScaler("cpu")
    with pytest.raises(RuntimeError, match="needs a step"):
        scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="since the last update"):
        scaler.unscale_(optimizer)
