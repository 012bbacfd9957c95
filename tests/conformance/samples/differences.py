"""The samples on which Cotan is more exact than PyTorch. They must still agree as far as PyTorch's
own rounding allows."""

from samples import judge

# For an entry and a sample's dtype: the dtype whose tolerance covers PyTorch's error.
PRECISION_OF_PYTORCH = {
    ("cov", "float64"): "float32",  # it sums float32 weights in float32
    ("nn.functional.hardsigmoid", "float64"): "float32",  # its slope is the float32 nearest to 1/6
    # Its gradient rebuilds the weights from the rounded result, which at 1e4 is off by 1e-3.
    ("logcumsumexp", "float32"): "float16",
}


def is_on_purpose(entry, sample, found, expected):
    precision = PRECISION_OF_PYTORCH.get((entry, sample.dtype))
    return bool(precision) and not judge.difference(found, expected, precision, layout_only=False)
