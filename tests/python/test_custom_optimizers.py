"""Optimizers that users write, in the styles that they are written in for PyTorch."""

import pytest

import cotan as ct
from cotan import nn
from cotan.optim import SGD, Adam, Optimizer
from cotan.testing import assert_close


class OwnAdam(Optimizer):
    """Makes its state at the first step, and counts steps in whatever `zero` is."""

    def __init__(self, params, lr, zero=lambda: ct.zeros((), dtype=ct.float64)):
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.999)})
        self.zero = zero

    @ct.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            b1, b2 = group["betas"]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=self.zero(), mean=ct.zeros_like(p), square=ct.zeros_like(p))
                state["step"] += 1
                state["mean"].lerp_(p.grad, 1 - b1)
                state["square"].mul_(b2).addcmul_(p.grad, p.grad, value=1 - b2)
                scale = (state["square"] / (1 - b2 ** state["step"])).sqrt().add_(1e-8)
                p.data.sub_(group["lr"] / (1 - b1 ** state["step"]) * state["mean"] / scale)


class HalvedSGD(SGD):
    def step(self, closure=None):
        for param in self.param_groups[0]["params"]:
            param.grad /= 2
        return super().step(closure)


def hooked_sgd(params, lr):
    def halve(optimizer, args, kwargs):
        for param in optimizer.param_groups[0]["params"]:
            param.grad.mul_(0.5)

    optimizer = SGD(params, lr)
    optimizer.register_step_pre_hook(halve)
    return optimizer


def train(make, mode):
    ct.manual_seed(0)
    net, x = nn.Linear(3, 2).double(), ct.randn(5, 3).double()
    optimizer = make(net.parameters(), 0.1)
    scheduler = ct.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    def step():
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), x[:, :2]).backward()
        optimizer.step()

    if mode == "fit":
        ct.Model(net, nn.MSELoss(), optimizer).fit(
            [(x, x[:, :2])], 5, scheduler=scheduler, progress=False
        )
    else:
        step = ct.compile(step, disable=mode == "eager")
        for _ in range(5):
            step()
            scheduler.step()
    return net.state_dict()


@pytest.mark.parametrize("mode", ["eager", "compiled", "fit"])
@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        (OwnAdam, Adam),
        (lambda params, lr: OwnAdam(params, lr, zero=lambda: 0), Adam),
        (HalvedSGD, lambda params, lr: SGD(params, lr / 2)),
        (hooked_sgd, lambda params, lr: SGD(params, lr / 2)),
    ],
)
def test_it_trains_as_the_built_in_one_does(own, built_in, mode):
    assert_close(train(own, mode), train(built_in, "eager"), rtol=1e-12, atol=1e-12)


def test_hooks_run_in_order_until_they_are_removed():
    optimizer, calls = HalvedSGD([param := nn.Parameter(ct.zeros(1))], 1), []
    param.grad = ct.ones(1)
    optimizer.register_step_pre_hook(lambda *_: calls.append(("before", param.item())))
    with optimizer.register_step_post_hook(lambda *_: calls.append(("after", param.item()))):
        optimizer.step()
    optimizer.step()
    assert calls == [("before", 0), ("after", -0.5), ("before", -0.5)]
