"""Whether Cotan's results agree with PyTorch's."""

import numpy as np

from samples.portable import Values

# An element may be off by this share of its own size plus the tensor's typical size, or 1.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 2e-2}


def _array_difference(found, expected, tolerance):
    found, expected = found.array, expected.array
    agrees = (found == expected) | ((found != found) & (expected != expected))
    if tolerance and not agrees.all():
        sizes = np.abs(expected[np.isfinite(expected)])
        typical = max(np.median(sizes), 1) if sizes.size else 1
        with np.errstate(all="ignore"):
            near = np.abs(found - expected) <= tolerance * (np.abs(expected) + typical)
        agrees |= near & np.isfinite(expected)
    if agrees.all():
        return None
    place = tuple(np.argwhere(~agrees)[0].tolist())
    count = f"{(~agrees).sum()} of {agrees.size}"
    return f"{count} differ: at {place}, {found[place]!r} and not {expected[place]!r}"


def difference(found, expected, dtype, layout_only):
    """The first difference in words, or None. `dtype` is the sample's, which limits precision."""
    if isinstance(expected, Values):
        if not isinstance(found, Values):
            return f"{found!r:.80} and not a tensor"
        layouts = [(each.dtype, each.array.shape) for each in (found, expected)]
        if layouts[0] != layouts[1]:
            return "{} and not {}".format(*layouts)
        tolerance = TOLERANCES.get(expected.dtype)
        tolerance = tolerance and max(tolerance, TOLERANCES.get(dtype, 0))
        return None if layout_only else _array_difference(found, expected, tolerance)
    if isinstance(expected, dict | list | tuple):
        if not isinstance(found, dict | list | tuple) or len(found) != len(expected):
            return f"{found!r:.80} and not {len(expected)} items"
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            if text := difference(found[key], expected[key], dtype, layout_only):
                return f"{key}: {text}"
        return None
    if type(found) is type(expected) and (found == expected or layout_only):
        return None
    return f"{found!r:.80} and not {expected!r}"
