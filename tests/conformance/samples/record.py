"""Runs PyTorch's samples in PyTorch, and writes a file for each entry."""

import argparse
import contextlib
import pickle
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from samples import calls
from samples.portable import Named, Sample, Strided, as_array, dtype_name, find, rebuild

DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool)

# Families that Cotan does not have. They count in the total, and take no time here.
ABSENT = ("fft.", "masked.", "signal.", "sparse.", "torch.", "jiterator")
ABSENT += (
    "grid_sampler_3d",
    "bmm@triton",
    "nn.functional.linear_cross_entropy",
    "nn.LinearCrossEntropyLoss",
)

IN_PLACE_ONLY = {"cauchy", "exponential", "geometric", "log_normal", "normal@in_place", "uniform"}


def keep_constructor_arguments(cls, *args, **kwargs):
    module = object.__new__(cls)
    module.__dict__["made_from"] = args, kwargs
    return module


def portable(value):
    """Raises TypeError for what only PyTorch can hold, such as a complex tensor or a lambda."""
    if isinstance(value, torch.Tensor):
        if value.is_complex() or value.layout != torch.strided:
            raise TypeError(value.dtype)
        storage = value.new_empty(0).set_(value.untyped_storage())
        place = tuple(value.shape), value.stride(), value.storage_offset()
        return Strided(as_array(storage), dtype_name(value), *place, value.requires_grad)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return Named(str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return Named("device", (str(value),))
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return Named("nn.utils.rnn.PackedSequence", portable(tuple(value)))
    if isinstance(value, torch.nn.Module):
        return Named(f"nn.{type(value).__name__}", *portable(value.made_from))
    if callable(value):
        if getattr(torch.nn.functional, getattr(value, "__name__", ""), None) is not value:
            raise TypeError(value)
        return Named(f"nn.functional.{value.__name__}")
    return rebuild(value, portable)


def record(entry, paths, dtype, arguments):
    """None if PyTorch itself refuses the sample. A later form that it refuses is left out."""
    name = str(dtype).removeprefix("torch.")
    try:
        arguments = portable(arguments)
    except TypeError:
        return Sample(name, None, {}, False)
    expected, state = {}, torch.get_rng_state()
    for path in paths:
        with contextlib.suppress(Exception):
            expected[path] = calls.run(torch, entry, path, arguments)
        if not expected:
            return None
    is_random = not torch.equal(state, torch.get_rng_state()) and (
        paths[0] is not None or draws_in_forward(entry, arguments, expected[None])
    )
    return Sample(name, arguments, expected, is_random or entry in calls.UNINITIALIZED)


def draws_in_forward(entry, arguments, first):
    """Making a module draws its weights, so here the generator's state does not tell."""
    return pickle.dumps(calls.run(torch, entry, None, arguments)) != pickle.dumps(first)


def forms(entry, op):
    """The function, the method and the in-place method, as far as PyTorch has them."""
    if entry in IN_PLACE_ONLY:
        return [f"Tensor.{op.name}_"]
    paths = []
    with contextlib.suppress(AttributeError):
        if callable(find(torch, op.name)):  # not for `float`, say, which is a dtype there
            paths.append(op.name)
    if op.name != "where" and "polygamma" not in op.name:  # those methods take another order
        names = (op.name, f"{op.name}_")
        paths += [f"Tensor.{name}" for name in names if hasattr(torch.Tensor, name)]
    return paths


def op_samples(entry, op):
    paths = forms(entry, op)
    for dtype in DTYPES if paths else ():
        if not op.supports_dtype(dtype, "cpu"):
            continue
        differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        for sample in op.sample_inputs("cpu", dtype, differentiable and dtype.is_floating_point):
            yield record(entry, paths, dtype, ((sample.input, *sample.args), sample.kwargs))


def module_samples(entry, info):
    for dtype in DTYPES[:2]:
        for training in (True, False) if info.train_and_eval_differ else (True,):
            options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": training}
            for sample in info.module_inputs_func(info, **options):
                made, called = sample.constructor_input, sample.forward_input
                module = info.module_cls(*made.args, **made.kwargs).to(dtype)
                if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
                    module.initialize_parameters(*called.args)
                state = {"dtype": dtype, **module.state_dict()}
                arguments = module, state, training, (called.args, called.kwargs)
                yield record(entry, [None], dtype, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("entries", nargs="*", help="by default, all")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.nn.Module.__new__ = keep_constructor_arguments

    index = {"version": str(torch.__version__), "op_db": {}, "module_db": {}}
    jobs = []
    for op in op_db:
        entry = op.name + (f"@{op.variant_test_name}" if op.variant_test_name else "")
        index["op_db"][entry] = next(iter(forms(entry, op)), None)
        jobs.append((entry, op_samples(entry, op)))
    for info in module_db:
        index["module_db"][info.name] = info.name
        jobs.append((info.name, module_samples(info.name, info)))
    for entry, samples in jobs:
        if not entry.startswith(ABSENT) and entry in (args.entries or [entry]):
            torch.manual_seed(0)
            kept = [sample for sample in samples if sample]
            (args.folder / f"{entry}.pickle").write_bytes(pickle.dumps(kept))
    (args.folder / "index").write_bytes(pickle.dumps(index))


if __name__ == "__main__":
    main()
