"""Programs set the options of PyTorch's tracer here. Cotan reads none of them."""
