"""Files that are damaged, newer, or written to mislead the loader."""

import random
import re
import zlib
from pathlib import Path

import pytest

import cotan as ct
from cotan.serialization import LoadError
from programs.saving import batch, from_text, joined, loaded, split, text_of, with_text

FILES = Path(__file__).parents[2] / "programs"
STEP = (FILES / "step-v1.safetensors").read_bytes()


def with_metadata(key, value):
    header, data = split(STEP)
    header["__metadata__"][key] = value
    if value is None:
        del header["__metadata__"][key]
    return joined(header, data)


def test_the_checksums_are_zlibs():
    header, data = split(STEP)
    stored = re.findall(r'^(?:state|random) "(.*?)"', text_of(STEP), re.MULTILINE)
    in_order = b"".join(data[slice(*header[name]["data_offsets"])] for name in stored)
    expected = f"{zlib.crc32(text_of(STEP).encode()):08x} {zlib.crc32(in_order):08x}"
    assert header["__metadata__"]["cotan.program.checksums"] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STEP[:-1] + bytes([STEP[-1] ^ 1]), "damaged: its tensors do not match their checksum"),
        (STEP.replace(b"tanh", b"sinh", 1), "damaged: the program's text does not match"),
        (STEP[:-4], "truncated"),
        (STEP.replace(b'"head.bias":', b'"head.bras":'), "damaged: .* no tensor named 'head.bias'"),
        (
            STEP.replace(b'"shape":[8,4]', b'"shape":[4,8]', 1),
            r"damaged: .* needs float32 \[8, 4\]",
        ),
        (with_metadata("cotan.program.version", "2"), "version 2 of the format.* newer Cotan"),
        (with_metadata("cotan.program.version", "1x"), "damaged: its cotan.program.version"),
        (with_metadata("cotan.program.checksums", None), "damaged: its cotan.program.checksums"),
        (with_metadata("cotan.program", None), "damaged: its cotan.program is missing"),
        (joined({}, b""), "holds tensors but no program"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(content, message):
    with pytest.raises(LoadError, match=message):
        loaded(content)


X = 'input "x" %0=float32*4[2,2]\ninput "c" %1=bool*1[]\n'
COPY = 'map "" [4] load float32 %0[4]; store 0 ->'
PRODUCT = "call matmul input=%0[2,2] other=%0[2,2] ->"
LOOP = "while %1 %2=int64*1\nyield %1 collect %0\nend -> %3=int64*1 %4=float32*4^1\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('output "y" %0[5]', "line 3: a view reaches outside"),
        ('output "y" %0[4]+1', "reaches outside"),
        ('output "y" %0:float64[4]', "reaches outside"),
        ('output "y" %0[2]/[-1]+1', "negative or too large"),
        ('output "y" %0[4,4611686018427387904]/[1,0]', "too many elements"),
        ('output "y" %0[2]', "not the whole"),
        ('output "y" %2[4]', "used before it is made"),
        ('input "x" %2=bool*1[]', "given twice"),
        ('input "z" %2=bool*137438953473[1]', "not between 0 and 137438953472"),
        ('rate "r" %0[]', "not between"),
        ("constant $0=bool*1 02", "neither 0 nor 1"),
        ("constant $0=float32*99999999999 00", "lacks elements"),
        (f"{COPY} %2=float32*3[4]", "reaches outside"),
        (f"{COPY} %2=float32*4[4]/[0]", "overlap"),
        (f"{COPY} %2=float32*8[8]", "does not have its loop's shape"),
        (f"{COPY} %2=float32*8[4] from %0", "of another type"),
        ('map "" [8] load float32 %0[4]; store 0 -> %2=float32*8[8]', "does not broadcast"),
        ('map "" [] load bool %1[]; exp float32 0; store 1 -> %2=float32*1[]', "wrong type"),
        ('map "" [] load bool %1[]; exp bool 0; store 1 -> %2=bool*1[]', "no exp in bool"),
        ('map "" [] neg float32 0; store 0 -> %2=float32*1[]', "not between"),
        ('map "" [] ' + "load bool %1[]; " * 17, "more than 16 instructions"),
        ('map "" [] frob float32; store 0 -> %2=float32*1[]', "lacks the instruction 'frob'"),
        (f"{PRODUCT} %2=float32*2[2]", r"said to be float32 \[2\], but the op gives"),
        (f"{PRODUCT} %2=float16*4[2,2]", "said to be float16"),
        ("call matmul input=%0[2,2] other=%0[4] -> %2=float32*2[2]", "invalid: line 3: matmul: "),
        ("call matmul input=%0[2,2] -> %2=float32*2[2]", "expected 'other'"),
        ("call frobnicate ->", "lacks the op 'frobnicate'; the file may be from a newer"),
        ("call nonzero input=%0[4] ->", "no op that a program can call"),
        ("if %0\nyield\nelse\nyield\nend ->", "no condition of one bool"),
        ("if %1\nyield %0\nelse\nyield %1\nend -> %2=float32*4", "of another type"),
        ("if %1\nyield %0\nelse\nyield\nend -> %2=float32*4", "yields 0 values"),
        (f"if %1\n{COPY} %2=float32*4[4]\nyield\nelse\nyield %2", "outside its region"),
        ("if %1\n" * 201, "nest more than 200 deep"),
        ("while %1 %2=int64*1 %3=int64*1 from %2", "outside its region"),
        (LOOP + 'output "y" %4[4]', "a stack is used as a tensor"),
        (LOOP + "get %4 %3 -> %5=float32*8", "wrong types"),
        (LOOP.replace("float32*4^1", "float32*8^1")[:-1], "stack of another type"),
        ("final %0 %1", "of another type"),
        ('print "{} {}" %0[4]', "does not fit its values"),
        ('print "{:n}" %1[]', "format is wrong"),
        ('print "{:f}" %0[0]', "does not fit its values"),
        ('print "a\\00"', "wrong character or escape"),
        ('input "\\ff" %2=bool*1[]', "not UTF-8"),
        ('note "[]"', "note is malformed"),
    ],
)
def test_the_verifier_refuses(lines, message):
    with pytest.raises(LoadError, match=message):
        loaded(from_text(f"{X}{lines}\n"))


def test_a_text_that_follows_the_reference_runs():
    text = f'{X}{PRODUCT} %2=float32*4[2,2]/[1,2]\noutput "y" %2[4]\n'
    product = loaded(from_text(text))(ct.tensor([[1.0, 2], [3, 4]]), ct.tensor(True))
    assert product.tolist() == [7, 15, 10, 22]


def test_each_call_of_version_1_still_loads():
    texts = (FILES / "calls-v1.txt").read_text().strip().split("\n\n")
    assert len([loaded(from_text(f"{text}\n")) for text in texts]) > 90


def test_the_example_of_the_reference_runs():
    page = (FILES.parents[1] / "docs/programs.md").read_text()
    text = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    program = loaded(from_text(text.replace("state", "input")))
    calls = ct.tensor(4)
    assert program(ct.tensor([1.0, 0.5]), calls).tolist() == [8, 4] and calls == 5


def mutated(text, chance):
    """With one word or number changed, or a line moved."""
    lines = text.splitlines(keepends=True)
    if chance.random() < 0.1:
        lines.insert(chance.randrange(len(lines)), lines.pop(chance.randrange(len(lines))))
        return "".join(lines)
    pattern = chance.choice([r"(?<=[%$])\d+", r"(?<=[\[,*+= ])-?\d+\b", r"[a-z]\w+"])
    found = list(re.finditer(pattern, text))
    old = chance.choice(found)
    new = chance.choice(found)[0]
    if old[0].isdigit() and chance.random() < 0.5:
        new = str(chance.choice([int(old[0]) - 1, int(old[0]) + 1, 0, -1, 2**31, 2**63 - 1]))
    return text[: old.start()] + new + text[old.end() :]


def test_a_mutated_text_is_refused_or_runs():
    chance, text, ran = random.Random(0), text_of(STEP), 0
    for _ in range(400):
        try:
            program = loaded(with_text(STEP, mutated(text, chance)))
            program.set_limits(trips=1000, memory=1 << 24)
            program(*batch(0))
        except (LoadError, RuntimeError, TypeError):
            continue
        ran += 1
    assert 20 < ran < 380
