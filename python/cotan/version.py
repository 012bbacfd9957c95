"""Cotan's own version, and the GPU toolkits that it was built with: none, since it loads them."""

from cotan import _C

__all__ = ["cuda", "debug", "hip", "xpu"]

__version__ = _C.version
cuda = hip = xpu = None
debug = False
