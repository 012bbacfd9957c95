"""A damaged PyTorch checkpoint loads or raises LoadError: quickly, and with no code run."""

import contextlib
import io
import pickle
import pickletools
import random
import re
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from test_file_faults import PYTORCHS, members_of, zipped

import cotan as ct
from cotan.serialization import LoadError
from misuse.bounds import bounded, searching

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # for a bad escape or dtype's code
]

MEMBERS = members_of(PYTORCHS)
PICKLE = MEMBERS["pytorch/data.pkl"]
EDGES = [0, 1, 2, 3, 4, 6, -1, -2, 255, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, 2**63]
numbers = st.sampled_from([*EDGES, -(2**63), 2**64, 10**30])
places = st.integers(0, 1 << 16)

calls = []


def bait(*args, **kwargs):
    """The files name it, and it must not run."""
    calls.append(args)


def load(data):
    """None if it is refused."""
    found = None
    with bounded(256), contextlib.suppress(LoadError, ct.DeviceError):
        found = ct.load(io.BytesIO(data))
    assert not calls and "this" not in sys.modules
    return found


def with_pickle(data):
    return zipped(MEMBERS | {"pytorch/data.pkl": data})


# ---- The zip archive ----

ARCHIVES = [zipped(MEMBERS, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
fields = st.tuples(places, st.integers(0, 23), st.sampled_from([1, 2, 4]), numbers | places)


@searching(60)
@given(
    st.sampled_from([PYTORCHS.read_bytes(), *ARCHIVES]), st.lists(fields, min_size=1, max_size=3)
)
def test_fields_of_the_zip_archive(archive, changes):
    records = [found.start() for found in re.finditer(rb"PK[\1-\7][\2-\10]", archive)]
    data = bytearray(archive)
    for record, field, width, value in changes:
        at = records[record % len(records)] + 4 + 2 * field
        data[at : at + width] = (value % 256**width).to_bytes(width, "little")
    load(bytes(data))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_methods_that_unpack_without_bound_are_refused(method):
    with pytest.raises(LoadError, match="not packed by deflate"):
        ct.load(io.BytesIO(zipped(MEMBERS, method)))


def test_an_archive_that_unpacks_to_too_much_is_refused():
    data = bytearray(ARCHIVES[1])
    size_field = data.index(b"PK\1\2") + 24
    data[size_field : size_field + 4] = (2**28).to_bytes(4, "little")
    with pytest.raises(LoadError, match="limit for its size is 268435456"):
        ct.load(io.BytesIO(data))


# ---- The pickle's instructions ----


def instructions(data):
    starts = [position for _, _, position in pickletools.genops(data)]
    return [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)])]


class Raw(bytes):
    """Instructions that push one value."""


def pushing(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, tuple):
        return Raw(b"(" + b"".join(map(pushing, value)) + b"t")
    if isinstance(value, list):
        return Raw(b"](" + b"".join(map(pushing, value)) + b"e")
    if isinstance(value, dict):
        return Raw(b"}(" + b"".join(pushing(x) for pair in value.items() for x in pair) + b"u")
    return Raw(pickletools.optimize(pickle.dumps(value, 3))[2:-1])


def named(name):
    module, _, leaf = name.rpartition(".")
    return Raw(f"c{module}\n{leaf}\n".encode())


def calling(name, *args, how=b"R"):
    return Raw(named(name) + pushing(args) + how)


def storage(kind="FloatStorage", member="0", count=6):
    return Raw(pushing(("storage", named(f"torch.{kind}"), member, "cpu", count)) + b"Q")


def tensor(stored, offset, shape, strides, requires_grad=False):
    return calling("torch._utils._rebuild_tensor_v2", stored, offset, shape, strides, requires_grad)


def checkpoint_of(value):
    return zipped({"a/data.pkl": pushing(value) + b".", "a/data/0": bytes(range(24))})


NAMES = re.findall(
    r"\S+",
    """
    builtins.bytearray builtins.bytes builtins.dict builtins.frozenset builtins.list
    builtins.set builtins.tuple builtins.int builtins.float builtins.str builtins.complex
    builtins.range builtins.slice builtins.getattr misuse.test_checkpoints.bait this.s
    _codecs.encode collections.Counter collections.OrderedDict collections.deque
    collections.defaultdict numpy.dtype numpy.ndarray numpy.array numpy.scalar
    numpy.core.multiarray.scalar numpy.core.multiarray._reconstruct
    numpy.core.numeric._frombuffer torch.Size torch.Tensor torch.device torch.Generator
    torch.float32 torch.nn.Linear torch.nn.Parameter torch.optim.SGD torch.nn.ModuleList
    torch.nn.functional.relu torch._utils._rebuild_parameter torch._utils._rebuild_tensor
    torch._utils._rebuild_tensor_v3 cotan._results._rebuild torch._tensor._rebuild_from_type_v2
    torch.serialization._get_layout cotan.nn.utils.parametrize._new_parametrized
    """,
)
TEXTS = ["", "cpu", "latin1", "f4", "O", "V999999999", "C", "_modules", "__class__", "é"]
OTHERS = [None, True, 0.5, float("inf"), b"", bytes(8), storage()]
TENSORS = [tensor(storage(), 0, shape, (0,) * len(shape)) for shape in [(), (3,), (2**40,)]]


def any_value(chance, depth):
    def parts():
        return [any_value(chance, depth - 1) for _ in range(chance.choice([0, 1, 1, 1, 2, 3, 4]))]

    kind = chance.randrange(10 if depth else 3) if depth < 3 else chance.randrange(6, 10)
    if kind < 3:
        return chance.choice(chance.choice([EDGES, TEXTS, OTHERS, TENSORS, [*map(named, NAMES)]]))
    if kind < 6:
        return [parts, lambda: tuple(parts()), lambda: dict(zip(TEXTS[::-1], parts()))][kind - 3]()
    made = calling(chance.choice(NAMES), *parts(), how=chance.choice([b"R", b"R", b"\x81"]))
    ending = chance.choice([b"", b"", b"", b"b", b"a", b"s"])  # a state, an item or a pair
    extras = [any_value(chance, depth - 1) for _ in range(len(ending) + (ending == b"s"))]
    return Raw(made + b"".join(map(pushing, extras)) + ending)


values = st.integers(0, 2**32).map(lambda seed: any_value(random.Random(seed), 3))
opcodes = st.sampled_from([opcode.code.encode("latin1") for opcode in pickletools.opcodes])
STEPS = instructions(PICKLE)
pieces = st.sampled_from(STEPS) | opcodes | values.map(pushing) | st.just(b"")


@searching(60)
@given(st.lists(st.tuples(places, st.integers(0, 2), pieces), min_size=1, max_size=3))
def test_instructions_of_the_pickle(changes):
    steps = list(STEPS)
    for place, removed, piece in changes:
        at = place % len(steps)
        steps[at : at + removed] = [piece]
    load(with_pickle(b"".join(steps)))


@searching(200)
@given(values)
def test_calls_of_what_is_allowed(value):
    load(checkpoint_of(value))


# ---- Tensors ----

sizes = st.integers(0, 3) | numbers


@searching(100)
@given(
    st.sampled_from([("FloatStorage", 4), ("ByteStorage", 1), ("LongStorage", 8)]),
    st.none() | sizes,
    sizes,
    st.lists(st.tuples(sizes, sizes), max_size=3) | st.just([(1, 1)] * 17),
)
@example(("ByteStorage", 1), None, 2, [(2, 1), (3, 10)])
def test_a_tensor_has_the_elements_that_the_file_names(kind, count, offset, axes):
    count = 24 // kind[1] if count is None else count
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    found = load(checkpoint_of(tensor(storage(kind[0], count=count), offset, shape, strides)))
    last = offset + sum((size - 1) * stride for size, stride in axes)
    numbers = [count, offset, *shape, *strides]
    if min(numbers) >= 0 and max(numbers) < 25 and len(axes) < 17 and last < count <= 24 // kind[1]:
        assert found is not None or 0 in shape
    if found is None or found.numel() == 0:
        return
    assert found.shape == shape and 0 <= offset <= last < count <= 24 // kind[1]
    corner = found[(-1,) * len(shape)].reshape(1).clone().view(ct.uint8)
    assert corner.tolist() == list(range(last * kind[1], (last + 1) * kind[1]))


# ---- Small files that ask for much ----

WIDE = tensor(storage(), 0, (2**40,), (0,))
DOUBLED = Raw(b")" + b"q\0h\0\x86" * 100)  # a tuple that holds another twice, and so on
LONG = calling("builtins.range", 2**40)


def many_calls(name, args):
    return Raw(named(name) + b"q\0" + pushing(args) + b"q\x0100](" + b"h\0h\1R" * 20_000 + b"e")


@pytest.mark.parametrize(
    "value",
    [
        lambda: {DOUBLED: 0},
        lambda: Raw(b"\x8f(" + DOUBLED + b"\x90"),
        lambda: calling("builtins.frozenset", [DOUBLED]),
        lambda: calling("builtins.dict", [LONG]),
        lambda: calling("builtins.dict", [WIDE]),
        lambda: Raw(calling("torch.optim.SGD", how=b"\x81") + pushing([LONG]) + b"b"),
        lambda: calling("numpy.array", WIDE, calling("numpy.dtype", "f4"), (-1,)),
        lambda: many_calls("builtins.bytearray", (bytes(100_000),)),
        lambda: many_calls("builtins.slice", (0,) * 20_000),
    ],
)
def test_a_small_file_cannot_ask_for_much(value):
    with bounded(256), pytest.raises(LoadError, match="limit"):
        ct.load(io.BytesIO(checkpoint_of(value())))


def test_what_a_file_really_holds_is_not_counted():
    large, file = ct.zeros(2**22 + 100, dtype=ct.uint8), io.BytesIO()
    keyed = {(large, name): 0 for name in "abc"}
    ct.save([keyed, bytearray(2**22 + 100), np.zeros((2**30, 0)), range(2**40)], file)
    keyed, *others = ct.load(io.BytesIO(file.getvalue()))
    assert [len(value) for value in (keyed, *others)] == [3, 2**22 + 100, 2**30, 2**40]


def test_text_that_is_encoded_many_times_is_held_once():
    found = load(checkpoint_of(many_calls("_codecs.encode", ("a" * 100_000, "latin1"))))
    assert len(found) == 20_000 and found[-1] == b"a" * 100_000


def test_a_key_cannot_nest_deeply_by_steps():
    """Each tuple is met near the top, but hashing the last would overflow the stack."""
    steps = Raw(b"](" + b")" + b"q\0h\0\x85" * 1000 + b"q\0e")
    with pytest.raises(LoadError, match="150 deep"):
        ct.load(io.BytesIO(checkpoint_of([steps, {Raw(b"h\0"): 0}])))
