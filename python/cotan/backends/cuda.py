"""Switches that programs set for CUDA. They have no effect."""

import contextlib
import types

__all__ = [
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "is_built",
    "matmul",
    "sdp_kernel",
]

matmul = types.SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)


def is_built() -> bool:
    """True: every build can use a GPU, if it finds the driver."""
    return True


def enable_flash_sdp(enabled: bool) -> None:
    """Does nothing: it chooses among a GPU's kernels."""


enable_mem_efficient_sdp = enable_math_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(*args: bool, **choices: bool) -> contextlib.nullcontext[None]:
    """A context that does nothing: it chooses among a GPU's kernels."""
    return contextlib.nullcontext()
