import numpy as np

import cotan as ct

from .rows import Case, row


def window(name, symmetric):
    def reference(length, periodic=True, dtype=None):
        return symmetric(length + (periodic and length > 1))[:length]

    row(
        name,
        reference,
        *(Case(length) for length in (0, 1, 8)),
        Case(7, False, dtype=ct.float64),
        Case(-1).raises(ct.ShapeError),
        Case(3, dtype=ct.int64).raises(ct.DTypeError),
    )


window("hann_window", np.hanning)
window("hamming_window", np.hamming)
window("blackman_window", np.blackman)
window("bartlett_window", np.bartlett)
window("kaiser_window", lambda length: np.kaiser(length, 12))
