"""What programs ask about ONNX, which Cotan does not export."""

__all__ = ["is_in_onnx_export"]


def is_in_onnx_export() -> bool:
    """False."""
    return False
