"""Finds the constants of an oscillator from its motion, by training through an ODE solver.

The solver is a plain `while` that chooses its own steps, so their number changes as the constants
do. One graph holds the loop, its derivative and the optimizer.
"""

import math
import sys
import time
from collections.abc import Callable

import cotan as ct
from cotan import nn

DAMPING, STIFFNESS = 0.4, 4.0  # what training has to find
TIMES = [0.5, 1.0, 1.5, 2.0]
STEP_ERROR = 1e-5
STEPS, LEARNING_RATE = 250, 0.1
TOLERANCE = 0.002


def solve(
    slope: Callable[[ct.Tensor], ct.Tensor], y: ct.Tensor, duration: float
) -> tuple[ct.Tensor, int]:
    """Follows y' = slope(y) by the Bogacki-Shampine method. Gives the end, and the steps tried."""
    t, h, tries = 0.0, 0.1, 0
    k1 = slope(y)
    while t < duration:
        h = min(h, duration - t)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + 3 / 4 * h * k2)
        proposal = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = slope(proposal)
        error = h * (-5 / 72 * k1 + k2 / 12 + k3 / 9 - k4 / 8).norm().item() / STEP_ERROR
        assert error < math.inf, "the solution has blown up"
        if error <= 1:
            t, y, k1 = t + h, proposal, k4
        h *= min(4.0, max(0.2, 0.9 * (error + 1e-12) ** (-1 / 3)))
        tries += 1
    return y, tries


class Oscillator(nn.Module):
    """The slope of (position, velocity)."""

    def __init__(self) -> None:
        super().__init__()
        self.damping = nn.Parameter(ct.tensor(1.0))
        self.stiffness = nn.Parameter(ct.tensor(2.0))

    def forward(self, y: ct.Tensor) -> ct.Tensor:
        return ct.stack([y[1], -2 * self.damping * y[1] - self.stiffness * y[0]])


def exact_position(t: float) -> float:
    w = math.sqrt(STIFFNESS - DAMPING**2)
    return math.exp(-DAMPING * t) * (math.cos(w * t) + DAMPING / w * math.sin(w * t))


def main() -> None:
    model = Oscillator()
    optimizer = ct.optim.Adam(model.parameters())

    @ct.compile
    def step(observed: ct.Tensor) -> tuple[ct.Tensor, int]:
        y, positions, total_tries = ct.tensor([1.0, 0.0]), [], 0
        for before, now in zip([0.0, *TIMES], TIMES):
            y, tries = solve(model, y, now - before)
            positions.append(y[0])
            total_tries += tries
        loss = nn.functional.mse_loss(ct.stack(positions), observed)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss, total_tries

    observed = ct.tensor([exact_position(t) for t in TIMES])
    start = time.perf_counter()
    for done in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / STEPS)
        loss, tries = step(observed)
        if done % 50 == 0:
            print(f"step {done:3}  loss {loss.item():.2e}  solver steps {tries}")
    print(f"{STEPS} steps in {time.perf_counter() - start:.2f} s, traces: {step.trace_count}")

    damping, stiffness = model.damping.item(), model.stiffness.item()
    print(f"damping {damping:.4f} (true {DAMPING}), stiffness {stiffness:.4f} (true {STIFFNESS})")
    if not (abs(damping - DAMPING) < TOLERANCE and abs(stiffness - STIFFNESS) < TOLERANCE):
        sys.exit(f"error: those are not within {TOLERANCE}")


if __name__ == "__main__":
    main()
