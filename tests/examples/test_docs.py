"""Runs the examples in README.md and docs/.

A page's `pycon` blocks are one doctest. A `python` or `c` block is run if comments in it say what
it prints.
"""

import doctest
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("COTAN_BUILD", "build/release")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRINTS = re.compile(r"(?:#|/\*) prints (.*?)(?: \*/)?$", re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def programs(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in blocks(page, language)
        if PRINTS.search(block)
    ]


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=120, **options).splitlines()


def test_the_readme_has_an_example_in_each_language():
    for language in ("c", "python"):
        assert "README.md" in [program.id for program in programs(language)]


@pytest.mark.parametrize("source", programs("python"))
def test_python_program(source, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(source)
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    printed = output(sys.executable, "-W", "error", script, env=environment, cwd=tmp_path)
    assert printed == PRINTS.findall(source)


@pytest.mark.parametrize("source", programs("c"))
def test_c_program(source, tmp_path):
    program = tmp_path / "program"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "-o", program]
    output("cc", *flags, "-x", "c", "-", f"-L{BUILD}", "-lcotan", input=source)
    printed = output(program, env={"LD_LIBRARY_PATH": str(BUILD)}, cwd=tmp_path)
    assert printed == PRINTS.findall(source)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name
)
def test_python_session(page):
    text = "\n".join(blocks(page, "pycon"))
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(session).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    linked = [page.parent / link for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", text)]
    named = re.findall(r"`((?:bench|examples|include|python|src|tests|tools)/[\w./]*)`", text)
    assert [path for path in (*linked, *map(ROOT.joinpath, named)) if not path.exists()] == []


def test_the_c_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools/c_reference.py"))
    assert tool["PAGE"].read_text() == tool["generate"](), "run: make generate"
