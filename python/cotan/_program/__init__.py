"""Saved programs. The library has the format, and this package what is about Python: the names of
tensors, the forms of arguments and results, and Python's ways to print and to raise."""
