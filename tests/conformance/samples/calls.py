"""How an entry is called, in either library."""

import functools

import numpy as np

from samples.portable import find, realize, snapshot


def _swapped(function, first, second, *rest, **options):
    return function(second, first, *rest, **options)


def _topk(function, tensor, k, dim=-1, largest=True, sorted=True):
    values, places = function(tensor, k, dim, largest, sorted)
    found = tensor.gather(dim, places)
    return (values, found) if sorted else (values.sort(dim)[0], found.sort(dim)[0])


def _sort(function, tensor, dim=-1, descending=False, stable=False):
    result = function(tensor, dim=dim, descending=descending, stable=stable)
    *values, places = result if isinstance(result, tuple) else [result]
    return values, places if stable else tensor.gather(dim, places)


def _with_place(function, tensor, *rest, axis_at, **options):
    """For a value and its place along an axis: of equal values, any place is right."""
    result = function(tensor, *rest, **options)
    if not isinstance(result, tuple):
        return result
    values, places = result
    dim = rest[axis_at] if len(rest) > axis_at else options.get("dim", -1)
    kept = places if places.ndim == tensor.ndim else places.unsqueeze(dim)
    return values, tensor.gather(dim, kept).reshape(places.shape)


def _svd(function, matrix, *rest, **options):
    u, values, vh = function(matrix, *rest, **options)
    k = values.shape[-1]
    return u.shape, values, vh.shape, (u[..., :k] * values[..., None, :]) @ vh[..., :k, :]


def _old_svd(function, matrix, *rest, **options):
    u, values, v = function(matrix, *rest, **options)
    return _svd(lambda _: (u, values, v.mT), matrix)


def _eigh(function, matrix, *rest, **options):
    values, vectors = function(matrix, *rest, **options)
    return values, vectors * vectors


# Entries whose samples give the arguments in another order, or whose result has several right
# forms: the signs of singular vectors, or the choice among equal values.
ADAPTERS = {
    "einsum": _swapped,
    "where": _swapped,
    "polygamma": _swapped,
    "special.polygamma": _swapped,
    "nn.functional.embedding": _swapped,
    "nn.functional.embedding_bag": _swapped,
    "topk": _topk,
    "sort": _sort,
    "argsort": _sort,
    "kthvalue": functools.partial(_with_place, axis_at=1),
    "median": functools.partial(_with_place, axis_at=0),
    "nanmedian": functools.partial(_with_place, axis_at=0),
    "mode": functools.partial(_with_place, axis_at=0),
    "svd": _old_svd,
    "linalg.svd": _svd,
    "linalg.eigh": _eigh,
    "normal@number_mean": _swapped,
    "linalg.pinv@singular": lambda function, a, b: function(a @ b.mT),
    "linalg.lstsq@grad_oriented": lambda function, a, b, driver: function(a, b, driver=driver)[0],
}

# Their results hold whatever the memory held.
UNINITIALIZED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
UNINITIALIZED |= {"new_empty_strided", "resize_", "resize_as_"}


def _tensors(library, value):
    if isinstance(value, library.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list | tuple):
        return [tensor for item in items for tensor in _tensors(library, item)]
    return []


def _gradients(library, result, inputs):
    outputs = [each for each in _tensors(library, result) if each.requires_grad]
    inputs = [each for each in inputs if each.requires_grad]
    if not outputs or not inputs:
        return None
    random = np.random.default_rng(0)
    cotangents = [
        library.tensor(np.asarray(random.uniform(-1, 1, tuple(each.shape)))).to(each.dtype)
        for each in outputs
    ]
    found = library.autograd.grad(outputs, inputs, cotangents, allow_unused=True)
    return [library.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found)]


def _function(library, path):
    found = find(library, path)
    if callable(found):
        return found
    return lambda tensor: getattr(tensor, path.rpartition(".")[2])  # a property, such as T


def _call_op(library, entry, path, arguments, wrap):
    inputs = args, kwargs = realize(library, arguments)
    function = _function(library, path)
    if path.endswith("_") and not path.endswith("__"):
        args = (args[0].clone(), *args[1:])  # a leaf cannot be written
    adapter = ADAPTERS.get(entry) or ADAPTERS.get(entry.partition("@")[0])
    if adapter:
        function = functools.partial(adapter, function)
    return wrap(function)(*args, **kwargs), inputs


def _call_module(library, arguments, wrap):
    constructor, state, training, inputs = realize(library, arguments)
    module = constructor.to(state.pop("dtype")).train(training)
    module.load_state_dict(state)
    result = wrap(module)(*inputs[0], **inputs[1])
    return result, (inputs, dict(module.state_dict(keep_vars=True)))


def run(library, entry, path, arguments, wrap=lambda function: function):
    """Calls `path`, one of the entry's forms, and returns all that can be seen afterwards."""
    if path is None:
        result, inputs = _call_module(library, arguments, wrap)
    else:
        result, inputs = _call_op(library, entry, path, arguments, wrap)
    tensors = _tensors(library, inputs)
    seen = {"result": result, "inputs afterwards": tensors}
    if path is None:
        seen["state keys"] = list(inputs[1])
    seen = snapshot(library, seen)
    seen["gradients"] = snapshot(library, _gradients(library, result, tensors))
    return seen
