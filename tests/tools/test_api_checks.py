"""The public API keeps all that tests/api records, and the checks find each kind of break."""

import sys
from pathlib import Path

import pytest

import api_record
import check_c_api
import check_python_api
import cotan as ct
import python_api
import python_reference

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("check", "file"), [(check_c_api, "c"), (check_python_api, "python")])
def test_nothing_that_is_recorded_has_gone_or_changed(check, file):
    stored = api_record.read(ROOT / f"tests/api/{file}.txt")
    assert len(stored) > 1000
    assert list(check.breaks(stored, check.describe(ROOT))) == []


def test_the_python_reference_is_current():
    assert python_reference.PAGE.read_text() == python_reference.generate(), "run: make generate"


def test_each_function_and_class_has_a_docstring():
    ours = [each for each in python_api.names() if python_api.is_ours(each.value)]
    assert [each.full for each in ours if callable(each.value) and not each.value.__doc__] == []


def test_a_record_takes_additions_and_never_loses_an_entry(tmp_path, monkeypatch, capsys):
    def run(present, *options):
        monkeypatch.setattr(sys, "argv", ["check", "--root", str(tmp_path), *options])
        return api_record.main("", "record", lambda _: present, check_c_api.breaks)

    record, first = tmp_path / "record", {"function a": "int()", "header b": ""}
    with pytest.raises(SystemExit):
        run(first, "--update")
    record.touch()
    with pytest.raises(SystemExit):
        run(first)
    assert run(first, "--update") == 0
    more = first | {"macro c": "1"}
    assert (run(more), api_record.read(record)) == (0, first)
    assert (run(more, "--update"), api_record.read(record)) == (0, more)
    assert (run(first), run(first, "--update"), api_record.read(record)) == (1, 1, more)
    assert "macro c is gone" in capsys.readouterr().err


# ---- C: pieces of a header as released, as grown and as broken, and what the check says of that.

C_CASES = [
    ("int ct_a(void);", "int ct_a(void); int ct_new(void);", "", "function ct_a is gone"),
    (
        "int ct_b(int x);",
        "int ct_b(int renamed);",
        "int ct_b(int64_t x);",
        "function ct_b was int(int), and is int(long)",
    ),
    (
        "void ct_alike(void *p); void ct_c(const void *p);",
        None,
        "void ct_alike(void *p); void ct_c(void *p);",
        "function ct_c was void(const_void*), and is void(void*)",
    ),
    (
        "typedef int ct_d(void);",
        None,
        "typedef int ct_d(int);",
        "typedef ct_d was int(), and is int(int)",
    ),
    (
        "typedef enum ct_e { CT_E } ct_e;",
        "typedef enum ct_e { CT_E, CT_NEW } ct_e;",
        "typedef enum ct_e { CT_NEW, CT_E } ct_e;",
        "constant CT_E was 0 in ct_e, and is 1 in ct_e",
    ),
    (
        "enum { CT_F = 16 };",
        None,
        "enum { CT_F = 8 };",
        "constant CT_F was 16 in anonymous, and is 8 in anonymous",
    ),
    ("#define CT_G 1", None, "#define CT_G 2", "macro CT_G was 1, and is 2"),
    (
        "static inline int ct_h(MPI_Comm c) { return 0; }",
        "static inline int ct_h(MPI_Comm c) { return 1; }",
        "static inline int ct_h(void) { return 0; }",
        "function ct_h was int(int), and is int()",
    ),
    (
        "struct ct_i { size_t size; int a; };",
        "struct ct_i { size_t size; int a; double b; };",
        "struct ct_i { size_t size; int a; int b; };",
        "field ct_i.b starts within the 16 bytes that older programs pass",
    ),
    (
        "struct ct_j { size_t size; int a[2]; };",
        None,
        "struct ct_j { size_t size; float a[2]; };",
        "field ct_j.a was int[2] at 8, and is float[2] at 8",
    ),
    (
        "struct ct_k { int a; };",
        None,
        "struct ct_k { int a, b; };",
        "struct ct_k has changed, and only one that starts with its size can grow",
    ),
]


def test_the_c_check_passes_growth_and_names_each_break(tmp_path):
    folder = tmp_path / "include/cotan"
    folder.mkdir(parents=True)
    (folder / "cotan.h").write_text("#include <stddef.h>\n#include <stdint.h>\n")
    (folder / "topic.h").touch()

    def describe(pieces):
        (folder / "mpi.h").write_text("\n".join(pieces) + "\n")
        return check_c_api.describe(tmp_path)

    released, grown, broken, faults = zip(*C_CASES)
    stored = describe(released)
    present = describe(new or old for old, new in zip(released, grown))
    assert present.keys() - stored == {"function ct_new", "constant CT_NEW", "field ct_i.b"}
    assert list(check_c_api.breaks(stored, present)) == []
    (folder / "topic.h").unlink()
    found = check_c_api.breaks(stored, describe(broken))
    assert sorted(found) == sorted([*faults, "header cotan/topic.h is gone"])


# ---- Python ----


@pytest.mark.parametrize(
    ("old", "new", "faults"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *args, d=3, **kwargs)", []),
        ("(a, /, *, b)", "(renamed, b=1)", []),
        ("(*, a=1, b=2)", "(*, b=2, a=1)", []),
        ("(a)", "class(a)", []),
        ("", "(a)", []),
        ("(a, b=1)", "(a)", ["b is gone"]),
        ("(a)", "(b)", ["a is gone", "b is new and required"]),
        ("(a)", "(a, /)", ["a is gone", "#1 is new and required"]),
        ("(a, b)", "(b, a)", ["a has moved", "b has moved"]),
        ("(a=1)", "(*, a=1)", ["a has moved"]),
        ("(a=1)", "(a=2)", ["the default of a is no longer 1"]),
        ("(*, a=None)", "(*, a)", ["the default of a is no longer None"]),
        ("(*rest)", "(a=1, *rest)", ["*args has moved"]),
        ("(**more)", "()", ["**kwargs is gone"]),
        ("class < ValueError", "class < TypeError", ["it is no longer a ValueError"]),
        ("class(a)", "(a)", ["it was class(a), and is (a)"]),
        ("settable", "", ["it was settable, and is a plain value"]),
    ],
)
def test_changes_of_a_signature(old, new, faults):
    assert check_python_api.breaks({"f": old}, {"f": new}) == [f"f: {each}" for each in faults]


def test_a_method_may_move_to_a_base_and_an_override_must_fit():
    classes = {"m.A": "class", "m.B": "class < m.A", "n.B": "= m.B"}
    in_base, in_subclass = classes | {"m.A.f": "(x)"}, classes | {"m.B.f": "(x)"}
    assert check_python_api.breaks(in_subclass, in_base) == []
    assert check_python_api.breaks(in_base, in_subclass) == ["m.A.f: it is gone"]
    assert "n.B.f: x is gone" in check_python_api.breaks(in_base, in_base | {"m.B.f": "()"})


def test_changes_to_the_package_itself_are_found(tmp_path, monkeypatch):
    for name in ("pyproject.toml", "python/cotan/__main__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = (ROOT / name).read_text()
        (tmp_path / name).write_text(text.replace('"-V" | ', "").replace("\nplot = ", "\nplots = "))
    listed = [name for name in ct.special.__all__ if name != "psi"]
    monkeypatch.setattr(ct.special, "__all__", listed)
    monkeypatch.setattr(ct, "cumsum", ct.cumsum_)  # both are made in C
    monkeypatch.setattr(ct.nn.Module.train, "__defaults__", (False,))
    monkeypatch.setattr(ct, "norm", ct.norm.__wrapped__)
    monkeypatch.delattr(ct.optim.Optimizer, "add_param_group")
    stored = api_record.read(ROOT / "tests/api/python.txt")
    assert set(check_python_api.breaks(stored, check_python_api.describe(tmp_path))) >= {
        "command cotan -V: it is gone",
        "cotan.cumsum: out is gone",
        "cotan.nn.Module.train: the default of mode is no longer True",
        "cotan.norm: axis is gone",
        "cotan.optim.Optimizer.add_param_group: it is gone",
        "cotan.special.psi: it is gone",
        "extra plot: it is gone",
        "variable COTAN_ISA: it is gone",
    }
