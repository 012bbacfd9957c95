"""Installs the working tree with pip, as on a machine with only git, a C compiler and Python."""

import os
import shutil
import sys
import tempfile
import zipfile

import pytest
from packaging_support import ROOT, VERSION, run

# No CMake, Ninja, make, pkg-config or C++ compiler.
PROGRAMS = ("ar", "as", "cc", "git", "ld", "ranlib", "sh", "strip", "uname")

TRAINING = """
import importlib.metadata, sys
import cotan as ct

assert ct.__file__.startswith(sys.prefix), ct.__file__
ct.manual_seed(0)
x = ct.randn(32, 3)
y = x @ ct.tensor([[1.0], [-2.0], [3.0]])
model = ct.nn.Linear(3, 1)
optimizer = ct.optim.SGD(model.parameters(), lr=0.1)
for _ in range(200):
    optimizer.zero_grad()
    ct.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
print(ct.__version__, importlib.metadata.version("cotan"), model.weight.numpy().round(3).tolist())
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository whose one commit is the working tree, with its uncommitted changes."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "The working tree")
    return folder


def reuse_of_objects():
    """Lets ccache answer from build/release, by building at the same depth below the sources."""
    return {
        "CMAKE_C_COMPILER_LAUNCHER": shutil.which("ccache") or "",
        "CCACHE_BASEDIR": tempfile.gettempdir(),
        "SKBUILD_BUILD_DIR": "build/wheel",
    }


def environment_with(programs, folder):
    for name in programs:
        (folder / name).symlink_to(shutil.which(name))
    unset = ("CC", "CXX", "CMAKE_GENERATOR", "MAKEFLAGS", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    return kept | reuse_of_objects() | {"PATH": str(folder)}


def install_and_train(requirement, folder, environment):
    run(sys.executable, "-m", "venv", folder / "venv")
    python = folder / "venv/bin/python"
    run(python, "-m", "pip", "install", requirement, cwd=folder, env=environment)
    output = run(python, "-W", "error", "-c", TRAINING, cwd=folder, env=environment)
    assert output == f"{VERSION} {VERSION} [[1.0, -2.0, 3.0]]\n"


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which shows that nothing is missing from that."""
    folder = tmp_path_factory.mktemp("dist")
    environment = environment_with(PROGRAMS, tmp_path_factory.mktemp("bin"))
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder, env=environment)
    (built,) = folder.glob("*.whl")
    return built


def test_wheel_holds_the_package_and_nothing_else(wheel):
    assert wheel.name.startswith(f"cotan-{VERSION}-cp311-abi3-")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {file.filename: file.file_size for file in archive.infolist()}
    assert {name.split("/")[0] for name in sizes} == {"cotan", f"cotan-{VERSION}.dist-info"}
    assert [name for name in sizes if name.endswith((".so", ".a"))] == ["cotan/_C.abi3.so"]
    assert {"cotan/py.typed", f"cotan-{VERSION}.dist-info/licenses/LICENSE"} <= sizes.keys()
    assert sizes["cotan/_C.abi3.so"] < 5e6


def test_auditwheel_makes_it_a_manylinux_wheel_and_adds_no_library(wheel, tmp_path):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # for patchelf
    repair = (sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path, wheel)
    run(*repair, env=os.environ | {"PATH": path})
    (repaired,) = tmp_path.glob("*.whl")
    assert repaired.name.startswith(f"cotan-{VERSION}-cp311-abi3-manylinux")
    with zipfile.ZipFile(repaired) as archive:
        assert [name for name in archive.namelist() if ".so" in name] == ["cotan/_C.abi3.so"]


def test_install_from_a_wheel_needs_no_other_program(wheel, tmp_path):
    install_and_train(wheel, tmp_path, environment_with([], tmp_path))


def test_install_from_a_git_url(repository, tmp_path):
    install_and_train(f"git+{repository.as_uri()}", tmp_path, environment_with(PROGRAMS, tmp_path))
