"""A physics-informed network: it learns the damped oscillator from its equation alone.

    u'' + 2 d u' + w² u = 0,   u(0) = 1,   u'(0) = 0

The loss has the network's second derivative, so each step takes a third. The step is one graph.
"""

import math
import sys
import time

import cotan as ct
from cotan import nn

DAMPING, FREQUENCY = 0.5, 3.0
DURATION = 3.0
POINTS, WIDTH = 64, 32
STEPS, LEARNING_RATE = 1500, 0.01
TOLERANCE = 0.01


def exact(t: ct.Tensor) -> ct.Tensor:
    w = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return ct.exp(-DAMPING * t) * (ct.cos(w * t) + DAMPING / w * ct.sin(w * t))


class Solution(nn.Module):
    """u(t), in a form that meets the initial conditions whatever the weights are."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(1, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )

    def forward(self, t: ct.Tensor) -> ct.Tensor:
        return 1 + t.tanh().square() * self.layers(t - DURATION / 2)


def main() -> None:
    ct.manual_seed(0)
    u = Solution()
    velocity = ct.grad(u)  # each row depends on its own t alone
    acceleration = ct.grad(velocity)
    optimizer = ct.optim.Adam(u.parameters())

    @ct.compile
    def step() -> ct.Tensor:
        # One random time in each of POINTS intervals, drawn anew by every call.
        t = (ct.arange(POINTS)[:, None] + ct.rand(POINTS, 1)) * (DURATION / POINTS)
        residual = acceleration(t) + 2 * DAMPING * velocity(t) + FREQUENCY**2 * u(t)
        loss = residual.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    start = time.perf_counter()
    for done in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / STEPS)
        loss = step()
        if done % 250 == 0:
            print(f"step {done:4}  loss {loss.item():.6f}")
    print(f"{STEPS} steps in {time.perf_counter() - start:.2f} s, traces: {step.trace_count}")

    t = ct.linspace(0, DURATION, 301)[:, None]
    error = (u(t) - exact(t)).abs().max().item()
    print(f"largest error against the exact solution: {error:.5f}")
    if not error < TOLERANCE:
        sys.exit(f"error: that is not below {TOLERANCE}")


if __name__ == "__main__":
    main()
