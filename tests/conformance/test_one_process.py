"""Cotan and PyTorch train in one process, whichever is imported first."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


def train(library, x, weight, wrap=lambda step: step):
    weight = weight.clone().requires_grad_()
    optimizer = library.optim.SGD([weight], lr=0.5)

    @wrap
    def step():
        optimizer.zero_grad()
        (x @ weight).tanh().square().mean().backward()
        optimizer.step()

    for _ in range(30):
        step()
    return weight.detach()


def share_the_process():
    ct, torch = sys.modules["cotan"], sys.modules["torch"]
    torch.manual_seed(0)
    torch.set_num_threads(2)
    ct.set_num_threads(3)
    theirs = torch.randn(256, 256), torch.randn(256, 256) / 16
    ours = [ct.from_dlpack(tensor) for tensor in theirs]
    jobs = [(torch, *theirs), (ct, *ours), (ct, *ours, ct.compile)]

    in_turn = [torch.from_dlpack(train(*job)) for job in jobs]
    assert (in_turn[0] - theirs[1]).abs().max() > 1e-3
    for result in in_turn[1:]:
        torch.testing.assert_close(result, in_turn[0])
    with ThreadPoolExecutor(len(jobs)) as pool:
        at_once = list(pool.map(lambda job: torch.from_dlpack(train(*job)), jobs))
    assert all(map(torch.equal, at_once, in_turn))
    assert (torch.get_num_threads(), ct.get_num_threads()) == (2, 3)

    # PyTorch sets this on the calling thread, and Cotan's workers were started without it.
    tiny = ct.full((1 << 22,), 2.0**-126)
    for flushes in (True, False):
        assert torch.set_flush_denormal(flushes)
        for _ in range(10):
            assert (tiny * 0.5).view(ct.int32).count_nonzero() == (0 if flushes else len(tiny))

    # Each still holds the other's memory when the interpreter ends.
    ct.kept, torch.kept = ours, in_turn


@pytest.mark.parametrize("order", [("cotan", "torch"), ("torch", "cotan")])
def test_both_train_in_turn_and_at_once(order):
    package = Path(importlib.import_module("cotan").__file__).parent.parent
    environment = {**os.environ, "PYTHONPATH": str(package)}
    subprocess.run([sys.executable, __file__, *order], env=environment, timeout=300, check=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    share_the_process()
