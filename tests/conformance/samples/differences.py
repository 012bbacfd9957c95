"""The samples on which Cotan differs from PyTorch on purpose. docs/pytorch.md gives the reasons."""


def is_on_purpose(entry, sample, found, expected):
    return False
