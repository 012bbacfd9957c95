"""tools/check_layers.py finds each kind of fault, planted in a small library."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/check_layers.py"
EXPORT = '__attribute__((visibility("default")))'
SOUND = {
    "include/api.h": "/* Not ct_other(). */\ntypedef int ct_callback(void);\nint ct_add(void);",
    "src/base/one.c": "int cti_one(void) { return 1; }",
    "src/ops/add.c": f"int cti_one(void); {EXPORT} int ct_add(void) {{ return cti_one(); }}",
}


def check(root, files):
    entries = []
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
        if path.suffix == ".c":
            command = f"cc -fPIC -fvisibility=hidden -o {name}.o -c {name}"
            subprocess.run(command.split(), cwd=root, check=True)
            entries.append({"directory": str(root), "command": command, "file": str(path)})
    (root / "compile_commands.json").write_text(json.dumps(entries))
    subprocess.run(["cc", "-shared", *root.rglob("*.o"), "-o", root / "libcotan.so"], check=True)
    command = [sys.executable, SCRIPT, root, "--root", root]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout.strip()


def test_a_sound_library_passes(tmp_path):
    assert check(tmp_path, SOUND) == (0, "layers and exports: 2 objects are in order")


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        (
            "src/tensor/up.c",
            "int ct_add(void); int cti_up(void) { return ct_add(); }",
            "src/tensor/up.c uses ct_add of src/ops/add.c, a later layer",
        ),
        ("src/misc/x.c", "int cti_x;", "src/misc/x.c is in no known layer"),
        ("src/ir/x.c", "int x;", "src/ir/x.c defines x, which could clash in a static link"),
        (
            "src/ir/x.c",
            f"{EXPORT} int cti_x;",
            "libcotan.so exports cti_x, which is in no public header",
        ),
        (
            "include/more.h",
            "int *ct_sub(int a,\n int b);",
            "ct_sub is in a public header, but libcotan.so does not export it",
        ),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, fault):
    assert check(tmp_path, SOUND | {name: text}) == (1, fault)
