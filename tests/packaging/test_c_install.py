"""Builds a C program against an installed copy of build/release, outside the checkout."""

import json
import math
import os
import shlex
import shutil
from pathlib import Path

import pytest
from packaging_support import ROOT, VERSION, run

HEADERS = sorted(header.name for header in (ROOT / "include/cotan").glob("*.h"))
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


@pytest.fixture(scope="module", params=["as installed", "moved"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    if request.param == "moved":
        return (folder / "first").rename(folder / "second place")
    return folder / "first"


@pytest.fixture
def consumer(tmp_path):
    return shutil.copytree(ROOT / "tests/packaging/consumer", tmp_path / "consumer")


def library_folder(prefix):
    return next(prefix.rglob("libcotan.a")).parent


def pkg_config(prefix, *options):
    environment = os.environ | {"PKG_CONFIG_PATH": str(library_folder(prefix) / "pkgconfig")}
    return shlex.split(run("pkg-config", *options, "cotan", env=environment))


def check_training(program, shared, **variables):
    assert ("libcotan.so" in run("readelf", "--dynamic", program)) == shared
    *losses, version = run(program, env=variables).splitlines()
    assert len(losses) == 20
    assert float(losses[0]) == pytest.approx(math.log(10), abs=0.1)
    assert float(losses[-1]) < 0.2
    assert version == f"Cotan {VERSION}"


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "static"])
def test_pkg_config(prefix, consumer, shared):
    flags = [*pkg_config(prefix, "--cflags", "--libs"), *([] if shared else ["-static"])]
    run("cc", "-std=c11", *STRICT, "train.c", *flags, "-o", "train", cwd=consumer)
    check_training(consumer / "train", shared, LD_LIBRARY_PATH=str(library_folder(prefix)))


def test_pkg_config_gives_the_version(prefix):
    assert pkg_config(prefix, "--modversion") == [VERSION]


def test_find_package(prefix, consumer):
    build = consumer / "build"
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DWANTED_VERSION=0.0.1"]  # any earlier one
    run("cmake", "-S", consumer, "-B", build, *options)
    run("cmake", "--build", build)
    check_training(build / "train_shared", shared=True)
    check_training(build / "train_static", shared=False)


def test_fetch_content(consumer, tmp_path):
    build = ROOT / "build/fetched"  # as deep as build/release, so that ccache answers from that
    shutil.rmtree(build, ignore_errors=True)
    options = [
        f"-DCOTAN_CHECKOUT={ROOT}",
        f"-DCMAKE_C_COMPILER_LAUNCHER={shutil.which('ccache') or ''}",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
    ]
    run("cmake", "-S", consumer, "-B", build, *options)
    commands = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).name: entry["command"].split() for entry in commands}
    assert "-O3" in flags["gemm_real.c"]
    assert not [flag for flag in flags["train.c"] if flag.startswith(("-O", "-W", "-std"))]

    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    check_training(build / "train_shared", shared=True)
    check_training(build / "train_static", shared=False)
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_the_soname_has_the_major_version(prefix):
    dynamic = run("readelf", "--dynamic", library_folder(prefix) / "libcotan.so")
    assert f"soname: [libcotan.so.{VERSION.split('.')[0]}]" in dynamic


def test_only_the_library_is_installed(prefix):
    for path in prefix.rglob("*"):
        if path.is_file():
            assert path.name in HEADERS or path.name.startswith(("libcotan.", "cotan"))
            if path.suffix in (".pc", ".cmake"):
                assert str(ROOT) not in path.read_text()


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++17"])
@pytest.mark.parametrize("header", HEADERS)
def test_header_compiles_alone(header, compiler):
    command = [*compiler.split(), *STRICT, "-fsyntax-only", f"-I{ROOT}/include", "-"]
    run(*command, input=f"#include <cotan/{header}>\n" * 2)


def test_cxx_links_to_the_c_names(prefix, tmp_path):
    symbols = run("nm", "--dynamic", "--defined-only", "-P", library_folder(prefix) / "libcotan.so")
    names = [line.split()[0] for line in symbols.splitlines()]
    addresses = ", ".join(f"(void (*)()){name}" for name in names)
    source = f"#include <cotan/cotan.h>\nvoid (*all[])() = {{{addresses}}};\nint main() {{}}\n"
    flags = pkg_config(prefix, "--cflags", "--libs")
    run("c++", "-x", "c++", "-", *flags, "-o", tmp_path / "program", input=source)
