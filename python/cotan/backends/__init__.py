"""PyTorch's libraries of kernels. Cotan has its own, so none of these is available.

Their flags can be set and read back, and change nothing.
"""

from cotan.backends import cpu, cuda, cudnn, mkl, mkldnn, mps, openmp

__all__ = ["cpu", "cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp"]
