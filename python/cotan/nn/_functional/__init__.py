"""The functions of `cotan.nn.functional`, one file per family."""
