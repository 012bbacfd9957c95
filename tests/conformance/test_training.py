"""From the same weights and batches, training follows PyTorch step for step."""

import functools

import numpy as np
import pytest
import torch

import cotan as ct
from networks import PROBLEMS

STEPS = 50


def train(lib, problem, weights=None, prepare=lambda step: step):
    net, make_optimizer, loss_of, make_batch = problem(lib)
    net.double()
    if weights:
        net.load_state_dict({name: lib.tensor(array) for name, array in weights.items()})
    optimizer = make_optimizer()
    schedule = lib.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def state():
        return {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}

    @prepare
    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        lib.nn.utils.clip_grad_norm_(net.parameters(), 2.0)
        optimizer.step()
        return loss

    first, losses, random = state(), [], np.random.default_rng(0)
    for _ in range(STEPS):
        losses.append(step(*map(lib.tensor, make_batch(random))).item())
        schedule.step()
    return first, losses, state()


@functools.cache
def reference(problem):
    torch.manual_seed(0)
    return train(torch, problem)


@pytest.mark.parametrize("prepare", [lambda step: step, ct.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_losses_and_final_state(problem, prepare):
    weights, expected_losses, expected_state = reference(problem)
    assert np.mean(expected_losses[-5:]) < 0.9 * np.mean(expected_losses[:5])
    _, losses, state = train(ct, problem, weights, prepare)
    print(
        f"largest relative difference: {np.abs(np.divide(losses, expected_losses) - 1).max():.1e}"
    )
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-6)
    assert list(state) == list(expected_state)
    for name, expected in expected_state.items():
        np.testing.assert_allclose(state[name], expected, rtol=1e-6, atol=1e-6, err_msg=name)
