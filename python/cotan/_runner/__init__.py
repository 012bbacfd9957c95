"""Running PyTorch programs: `launch` starts one, and `mapping` gives it Cotan for `torch`."""

is_active = False  # whether this process runs such a program, or works for one
