"""Judges Cotan by the samples of PyTorch's own `op_db` and `module_db`.

`record` runs them in PyTorch and keeps the results in a folder of the build. `replay` runs them in
Cotan, without PyTorch. Both go through `calls`, so that the two libraries run the same code.
"""
