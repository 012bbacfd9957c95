"""Derivatives of a NumPy function by finite differences, each with a bound on its own error.

The bound grows where the function has a kink or a jump, so that any value which could stand for
the derivative there is accepted, and nowhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cotan.testing._arrays import Array

# Steps, as shares of an element's size. They balance truncation against rounding.
_FIRST_STEP, _SECOND_STEP = 2.0**-22, 2.0**-13
_ROUNDING = 8 * float(np.finfo(np.float64).eps)
# How many elements of each input are moved one at a time.
_MOST_PROBES = 96


class Estimate(NamedTuple):
    """`values` is NaN where nothing is known."""

    values: Array
    error: Array


def typical_size(values: Array) -> float:
    """The mean magnitude of the finite elements, or 0."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.sum(sizes / sizes.size)) if sizes.size else 0.0


def _weights(random: np.random.Generator, like: Array) -> Array:
    """Random numbers that are far from 0 and exact in every float dtype; 0 beside inf and NaN."""
    weights = random.integers(8, 25, like.shape) / 16 * random.choice([-1, 1], like.shape)
    return np.where(np.isfinite(like), weights, 0.0)


def _powers_of_two(point: Array) -> Array:
    """A power of two near each element's magnitude, or near a share of the typical one."""
    floor = typical_size(point) / 16 or 1.0
    sizes = np.maximum(np.where(np.isfinite(point), np.abs(point), 0), floor)
    return np.asarray(np.exp2(np.floor(np.log2(sizes))))


class Differences:
    """Estimates for f at `point`, with J as its Jacobian, v as `cotangents` and u as `direction`.

    f maps a list of float64 arrays to another.
    """

    def __init__(
        self, f: Callable[[list[Array]], list[Array]], point: list[Array], seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._f = f
        self._point = point
        self._outputs = f(point)
        self._sizes = [_powers_of_two(x) for x in point]
        self._probes = [self._choose_probes(random, x) for x in point]
        self.cotangents = [_weights(random, y) for y in self._outputs]
        # No element moves far for its size, or it might leave the function's domain.
        self._reach = min((float(size.max()) for size in self._sizes if size.size), default=1.0)
        self.direction = [
            np.asarray(_weights(random, x) * np.minimum(size / self._reach, 1))
            for x, size in zip(point, self._sizes)
        ]

    @staticmethod
    def _choose_probes(random: np.random.Generator, x: Array) -> Sequence[int]:
        places = np.flatnonzero(np.isfinite(x))
        if len(places) > _MOST_PROBES:  # the ends are where kernels go wrong most
            inner = random.choice(places[1:-1], _MOST_PROBES - 2, replace=False)
            places = np.concatenate([places[[0, -1]], inner])
        return [int(place) for place in places]

    def _along(self, step: float) -> list[Array]:
        return [np.asarray(x + step * u) for x, u in zip(self._point, self.direction)]

    def _nudged(self, point: list[Array], which: int, place: int, step: float) -> list[Array]:
        moved = point[which].copy()
        moved.flat[place] += step
        return self._f([*point[:which], moved, *point[which + 1 :]])

    def _change(self, after: list[Array], before: list[Array]) -> tuple[float, float]:
        """v . (after - before), and how much of that may be rounding."""
        change = noise = 0.0
        for v, a, b in zip(self.cotangents, after, before):
            moved = (a != b) & (v != 0)
            change += float(np.dot(v[moved], a[moved] - b[moved]))
            noise += _ROUNDING * float(np.abs(a[moved]).sum())
        return change, noise

    def _for_each_probe(
        self, estimate: Callable[[int, int, float], tuple[float, float]]
    ) -> list[Estimate]:
        results = []
        for which, (x, sizes) in enumerate(zip(self._point, self._sizes)):
            result = Estimate(np.full(x.shape, np.nan), np.zeros(x.shape))
            for place in self._probes[which]:
                found = estimate(which, place, float(sizes.flat[place]))
                result.values.flat[place], result.error.flat[place] = found
            results.append(result)
        return results

    @cached_property
    def gradient(self) -> list[Estimate]:
        """v J, for each input."""

        def estimate(which: int, place: int, size: float) -> tuple[float, float]:
            step = _FIRST_STEP * size
            up, down = (self._nudged(self._point, which, place, s) for s in (step, -step))
            right, right_noise = self._change(up, self._outputs)
            left, left_noise = self._change(self._outputs, down)
            spread = abs(right - left) / 2 + right_noise + left_noise
            return (right + left) / 2 / step, spread / step

        return self._for_each_probe(estimate)

    @cached_property
    def curvature(self) -> list[Estimate]:
        """The gradient of v J u, for each input: the Hessian of v . f, times u."""
        reach = _SECOND_STEP * self._reach
        sides = {
            times: (self._along(times * reach), self._along(-times * reach)) for times in (1, 2)
        }

        def mixed(which: int, place: int, size: float, times: int) -> tuple[float, float]:
            step = times * _SECOND_STEP * size
            (ahead, ahead_noise), (behind, behind_noise) = (
                self._change(*(self._nudged(side, which, place, s) for s in (step, -step)))
                for side in sides[times]
            )
            area = 4 * step * times * reach
            return (ahead - behind) / area, (ahead_noise + behind_noise) / area

        def estimate(which: int, place: int, size: float) -> tuple[float, float]:
            (near, noise), (far, _) = (mixed(which, place, size, times) for times in (1, 2))
            return near, 3 * abs(near - far) + noise

        return self._for_each_probe(estimate)

    @cached_property
    def tangent(self) -> list[Estimate]:
        """J u, for each output."""
        step = _FIRST_STEP * self._reach
        return [
            Estimate(
                np.asarray((up - down) / (2 * step)),
                np.asarray((np.abs(up - 2 * y + down) / 2 + 2 * _ROUNDING * np.abs(y)) / step),
            )
            for y, up, down in zip(self._outputs, *map(self._f, map(self._along, (step, -step))))
        ]
