"""tools/setup.sh, on a pretended machine whose PATH holds only stand-ins."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/setup.sh"

# Each package that it installs becomes a program of that name.
APT_GET = f"""
echo "$*" >>"$PATH/apt.log"
case " $* " in *" install "*)
    for word; do {shutil.which("ln")} -sf -- "$PATH/true" "$PATH/$word"; done
esac
"""


class Machine:
    def __init__(self, folder):
        self.folder = folder
        for name in ("env", "true"):
            shutil.copy(shutil.which(name), folder)
        self.add("id", "echo 1000")
        self.add("apt-get", APT_GET)

    def add(self, name, script=""):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def set_up(self, *needs):
        environment = {"PATH": str(self.folder), "DEBIAN_DATA": str(self.folder / "data")}
        return subprocess.run(
            [SCRIPT, *needs], env=environment, capture_output=True, text=True, check=False
        )

    def apt_calls(self):
        log = self.folder / "apt.log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(("name", "script"), [("id", "echo 0"), ("sudo", 'shift; exec "$@"')])
def test_installs_what_is_missing_and_only_once(machine, name, script):
    machine.add(name, script)
    machine.add("git")
    assert machine.set_up("cmake", "git", "pkg-config").returncode == 0
    update, install = machine.apt_calls()
    assert update.endswith(" update")
    assert install.endswith(" cmake pkg-config")

    again = machine.set_up("cmake", "git", "pkg-config")
    assert (again.returncode, again.stdout, again.stderr) == (0, "", "")
    assert len(machine.apt_calls()) == 2


@pytest.mark.parametrize("has_sudo", [False, True])
def test_names_one_command_without_the_right_to_install(machine, has_sudo):
    if has_sudo:
        machine.add("sudo", "echo 'a password is required' >&2; exit 1")
    result = machine.set_up("cc", "cmake", "dataset", "python", "zlib")
    assert result.returncode == 1
    assert (
        "    sudo apt-get update && sudo apt-get install -y "
        "gcc libc6-dev cmake dataset-fashion-mnist python3-venv python3-dev zlib1g-dev"
    ) in result.stderr.splitlines()
    assert machine.apt_calls() == []


def test_a_failed_install_is_an_error(machine):
    machine.add("id", "echo 0")
    machine.add("apt-get", "exit 100")
    result = machine.set_up("cmake")
    assert result.returncode == 1
    assert "apt-get install -y cmake" in result.stderr


def test_another_system_gets_the_list(machine):
    (machine.folder / "apt-get").unlink()
    result = machine.set_up("cmake")
    assert result.returncode == 1
    assert "equivalents of these Debian packages: cmake" in result.stderr


def test_the_data_set_alone_is_left_to_be_fetched(machine):
    assert machine.set_up("dataset").returncode == 0


def test_an_old_python_is_named(machine):
    machine.add("python3", 'case "$2" in *version_info*) exit 1; esac')
    result = machine.set_up("python")
    assert result.returncode == 1
    assert "Python 3.11 or later" in result.stderr
