"""Files of released versions go on loading, and their objects do what the originals did."""

import functools
import io
from pathlib import Path

import pytest
import stored_objects as objects

import cotan as ct
from cotan import nn
from cotan.serialization import LoadError

STORED = Path(__file__).parents[1] / "stored"

near = functools.partial(pytest.approx, rel=1e-4, abs=1e-4)


def load(name):
    with ct.serialization.safe_globals([objects.slowly, objects.Hooked]):
        return ct.load(STORED / f"{name}.safetensors")


def lacking(old, new):
    """The attributes that today's code gives an object, and that the one from a file lacks."""
    return [f"{type(new).__name__}.{name}" for name in vars(new) if not hasattr(old, name)]


def test_flat_weights():
    found = load("weights-v1")
    assert [each.dtype for each in found.values()] == [getattr(ct, n) for n in objects.DTYPES]
    assert [each.tolist() for each in found.values()] == [[[0, 1, 100]]] * 9 + [[[0, 1, 1]]]


def test_values():
    stored = load("values-v1")
    for kind, made in ("plain", objects.VALUES), ("holders", objects.HOLDERS):
        assert repr(stored[kind]) == repr(made[: len(stored[kind])])


def test_whole_modules():
    stored = load("modules-v1")
    for name, module in stored["objects"].items():
        new = objects.MODULES[name][0]()
        assert repr(module) == repr(new)
        for old_part, new_part in zip(module.modules(), new.modules(), strict=True):
            assert not lacking(old_part, new_part)
        assert objects.call(name, module) == near(stored["results"][name]), name
        new.load_state_dict(module.state_dict())


def test_optimizers_schedulers_and_scalers_whole_and_by_their_state():
    stored = load("optimizers-v1")
    for name, (old_weight, old_parts) in stored["objects"].items():
        (weight, parts), (values, states) = objects.training(name), stored["states"][name]
        weight.detach().copy_(values)
        for key, part in parts.items():
            assert not lacking(old_parts[key], part)
            part.load_state_dict(states[key])
        assert objects.train(old_weight, old_parts, 3) == near(stored["results"][name]), name
        assert objects.train(weight, parts, 3) == near(stored["results"][name]), name


def test_distributions():
    stored = load("distributions-v1")
    for name, old in stored["objects"].items():
        assert not lacking(old, objects.distribution(name))
        density = old.log_prob(stored["samples"][name])
        assert objects.digest(density) == near(stored["results"][name]), name


def test_each_class_is_in_a_stored_file():
    content = b"".join(path.read_bytes() for path in STORED.glob("*.safetensors"))
    classes = {
        name: kind
        for package in (nn, ct.optim, ct.optim.lr_scheduler, ct.distributions)
        for name in dir(package)
        if isinstance(kind := getattr(package, name), type) and kind.__module__.startswith("cotan")
    }
    bases = {base for kind in classes.values() for base in kind.__mro__[1:]}
    absent = {name for name, kind in classes.items() if f'.{name}\\"'.encode() not in content}
    assert {name for name in absent if classes[name] not in bases} == {"ExponentialFamily"}


def test_a_checkpoint_of_fit_from_the_middle_of_an_epoch():
    unbroken = [1.32252, 1.28734, 1.19779, 1.13295, 1.14351, 1.15086, 85.5311]
    assert objects.fit(1, resume=STORED / "fit-v1.safetensors") == near(unbroken)


def test_a_program_with_each_form_of_argument_and_result():
    program, x = ct.load_program(STORED / "forms-v1.safetensors"), ct.tensor([1.0, 2])
    result = program({"parts": [x, 2 * x]}, objects.Pair(x, 10 * x), 3)
    assert result["total"].tolist() == [19, 38]
    assert result["rest"] == [(3.0, "text"), None]
    for batch, factor, message in [
        ({"parts": [x, x]}, 4, "factor = 3"),
        ({"parts": [x, x, x]}, 3, "2 items"),
        ({"parts": [x, x], "scale": 1}, 3, "without batch.scale"),
    ]:
        with pytest.raises(ValueError, match=message):
            program(batch, objects.Pair(x, x), factor)


def test_a_program_from_c_takes_over_a_checkpoint_from_c():
    """tests/c/test_stored_files.c has the network and these losses."""
    program = ct.load_program(STORED / "c-program-v1.safetensors")
    x = ct.tensor([[0, 1], [2, -1], [3, 0.5], [-2, 1]])
    for _ in range(2):
        assert [program(x).item() for _ in range(3)] == near([0.4808618, 1.332171, 1.121861])
        odd = program.load_state_dict(load("c-checkpoint-v1"), strict=False)
        assert odd == (["optimizer.settings.0"], [])


@pytest.mark.parametrize("path", sorted(STORED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_newer_version_is_refused(path):
    for key, read in ("cotan.version", ct.load), ("cotan.program.version", ct.load_program):
        content, entry = path.read_bytes(), f'"{key}":"%d"'.encode()
        if read is ct.load or entry % 1 in content:
            with pytest.raises(LoadError, match="version 2 .* use a newer Cotan"):
                read(io.BytesIO(content.replace(entry % 1, entry % 2)))


def test_a_newer_checkpoint_of_fit_is_refused(tmp_path):
    ct.save(load("fit-v1") | {"fit_version": 2}, tmp_path / "run")
    with pytest.raises(LoadError, match="version 2 .* use a newer Cotan"):
        objects.fit(1, resume=tmp_path / "run")
