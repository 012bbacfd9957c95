"""The hand kernels of a GPU, on inputs that no cache holds. `fw` is the framework's module.

A row is named as in "kernel adamw 8192". It has the square of that many elements.
"""

from functools import partial

import problems as p
from problems import Workload
from sizes import FLOAT_BYTES
from workloads import to_numpy

TILES = 16  # an input is this many copies of one block, and an optimizer's is as many tensors
EPS = 1e-12

# How often the elements must be read or written. A gradient's row includes its forward pass.
KERNELS = {
    "copy": 2,
    "logsumexp_rows": 1,
    "logsumexp_columns": 1,
    "logsumexp_rows_gradient": 3,
    "logsumexp_columns_gradient": 3,
    "normalize_rows": 2,
    "normalize_columns": 2,
    "normalize_middle": 2,
    "normalize_rows_gradient": 5,
    "normalize_columns_gradient": 5,
    "adamax": 7,
    "adamw": 7,
    "grad_norm": 1,
}


def name_of(row: str) -> str:
    return row.split()[1]


def bytes_moved(row: str) -> int:
    _, name, side = row.split()
    return KERNELS[name] * FLOAT_BYTES * int(side) ** 2


def block(fw, name, side, device):
    return fw.tensor(p.normal(name, (side // TILES, side)), device=device)


def along_an_axis(fw, accelerate, name, x):
    family, axis, *gradient = name.split("_")
    x, dim = {"rows": (x, 1), "columns": (x, 0), "middle": (x.view(-1, TILES, TILES), 1)}[axis]
    if family == "logsumexp":
        op = accelerate(lambda x: fw.logsumexp(x, dim))
    elif fw.__name__ == "cotan":
        op = accelerate(lambda x: fw.l2_normalize(x, dim, EPS))
    else:
        op = accelerate(lambda x: x / (x.square().sum(dim, keepdim=True) + EPS).sqrt())
    if not gradient:
        return Workload(partial(op, x), sampled)
    weights = op(x).flip(-1)
    x.requires_grad_()
    return Workload(lambda: fw.autograd.grad(op(x), x, weights)[0], sampled)


def sampled(tensor):
    """Few enough elements to fetch quickly."""
    flat = tensor.detach().reshape(-1)
    return to_numpy(flat[:: len(flat) // 4096 | 1])


def of_many_tensors(fw, accelerate, name, side, device):
    values, grads = (0.01 * block(fw, each, side, device) for each in ("param", "grad"))
    params = [fw.nn.Parameter(values.clone()) for _ in range(TILES)]
    for param in params:
        param.grad = grads.clone()
    if name == "grad_norm" and fw.__name__ == "cotan":
        norms = partial(fw.grad_norm, fw.nn.ParameterList(params), digits=None)
        return Workload(norms, lambda found: found["grad_2.0_norm_total"])
    if name == "grad_norm":
        total = partial(accelerate(fw.nn.utils.get_total_norm), [param.grad for param in params])
        return Workload(lambda: total().item())
    if name == "adamax":
        optimizer = fw.optim.Adamax(params, p.LEARNING_RATE)
    else:
        optimizer = fw.optim.AdamW(params, p.LEARNING_RATE, fused=True)
    return Workload(accelerate(optimizer.step), lambda _: sampled(params[-1]))


def make(fw, row, accelerate, device):
    _, name, side = row.split()
    if name in ("adamax", "adamw", "grad_norm"):
        return of_many_tensors(fw, accelerate, name, int(side), device)
    x = block(fw, "x", int(side), device).repeat(TILES, 1)
    if name == "copy":
        return Workload(partial(fw.empty_like(x).copy_, x), sampled)
    return along_an_axis(fw, accelerate, name, x)
