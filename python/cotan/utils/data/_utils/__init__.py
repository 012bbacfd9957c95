"""The loader's parts. Programs written for PyTorch import `collate` from here."""
