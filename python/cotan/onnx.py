"""What programs ask about ONNX, which Cotan does not export."""


def is_in_onnx_export() -> bool:
    """False."""
    return False
