"""Programs set the options of PyTorch's compiler here. Cotan reads none of them."""
