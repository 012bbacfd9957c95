"""A base that distributions written for PyTorch may name."""

from __future__ import annotations

from cotan.distributions.distribution import Distribution

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """A ``Distribution``. It does not derive ``entropy`` from natural parameters."""
