"""Transforms that call others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cotan as ct
from cotan.nn import Module

__all__ = ["Compose", "Lambda", "RandomApply", "RandomChoice", "RandomOrder"]

_Steps = Sequence[Callable[[Any], Any]]


class Transform(Module):
    """A module that shows its settings."""

    def extra_repr(self) -> str:
        names = [name for name in vars(self) if name[0] != "_" and name != "training"]
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def happens(p: float) -> bool:
    return ct.rand((), device="cpu").item() < p


def _in_turn(transforms: _Steps, img: Any) -> Any:
    for transform in transforms:
        img = transform(img)
    return img


class Compose(Transform):
    """Applies each of ``transforms`` in turn."""

    def __init__(self, transforms: _Steps) -> None:
        super().__init__()
        self.transforms = transforms

    def forward(self, img: Any) -> Any:
        return _in_turn(self.transforms, img)


class Lambda(Transform):
    """Applies a function of your own."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a function, not {type(lambd).__name__}")
        self.lambd = lambd

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class RandomApply(Compose):
    """With probability ``p`` applies all of ``transforms``, and else none."""

    def __init__(self, transforms: _Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = p

    def forward(self, img: Any) -> Any:
        return _in_turn(self.transforms, img) if happens(self.p) else img


class RandomChoice(Compose):
    """Applies one of ``transforms``, chosen by the weights ``p`` or else evenly."""

    def __init__(self, transforms: _Steps, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and len(p) != len(transforms):
            raise ct.ArgumentError(
                f"RandomChoice: {len(p)} weights for {len(transforms)} transforms"
            )
        self.p = p

    def forward(self, img: Any) -> Any:
        weights = ct.tensor(self.p or [1] * len(self.transforms), dtype=ct.float32, device="cpu")
        return self.transforms[int(weights.multinomial(1))](img)


class RandomOrder(Compose):
    """Applies each of ``transforms``, in a random order."""

    def forward(self, img: Any) -> Any:
        order = ct.randperm(len(self.transforms), device="cpu").tolist()
        return _in_turn([self.transforms[position] for position in order], img)
