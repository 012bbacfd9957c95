"""The private names of PyTorch's compiler that programs use."""

from cotan._inductor import config as config
