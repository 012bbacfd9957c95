"""Programs set the options of PyTorch's tracer here. Cotan reads none of them."""

cache_size_limit = recompile_limit = 8
suppress_errors = verbose = False
