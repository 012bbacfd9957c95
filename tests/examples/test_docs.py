"""Checks README.md and docs/: the samples, the commands, the names and the links.

A page's samples run in order, in one empty folder. What happens to a block depends on its language:

    python    It runs, and must print what its `# prints` comments say. One without `import cotan`
              goes on from the block before it.
    c         It is compiled and run, and must print what its `/* prints */` comments say.
    pycon     All of a page's make one doctest.
    console   Each command after a `$` runs, and must print the lines below it. `...` is any text.
    sh        These install, download or take long, so only the names in them are checked.
    text      It is no code.

A block whose first line is a comment with a file's name is written to that file, for a `console`
block to use. Any other block that is no whole program must be quoted from a file in the repository.
"""

import doctest
import functools
import os
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import mpich

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("COTAN_BUILD", "build/release")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WRITTEN = [page for page in PAGES if not page.name.startswith("reference-")]
FOLDERS = ("bench", "cmake", "docs", "examples", "include", "python", "src", "tests", "tools")

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PRINTS = re.compile(r"(?:#|/\*) prints (.*?)(?: \*/)?$", re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|/\*) (\w+\.(?:py|c))\b")
IMPORTS_COTAN = re.compile(r"^import cotan", re.MULTILINE)

each_page = pytest.mark.parametrize("page", WRITTEN, ids=lambda page: page.name)


def blocks(page, *languages):
    return [text for language, text in BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


@functools.cache
def sources(*folders):
    """The text of the code in these folders, by default all but the docs."""
    kinds = (".c", ".h", ".cl", ".py", ".rs", ".sh", ".txt", ".cmake")
    folders = folders or [folder for folder in FOLDERS if folder != "docs"]
    paths = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in kinds]
    return "\n".join(path.read_text(errors="replace") for path in paths if path != Path(__file__))


@functools.cache
def words(*folders):
    return set(re.findall(r"\w+", sources(*folders)))


# ---- Samples ----


class Reader:
    """Someone who has installed Cotan, and types a page's samples in an empty folder."""

    def __init__(self, folder):
        self.folder, self.script = folder, ""
        installed = folder / ".installed"
        installed.mkdir()
        (installed / "cotan.pc").write_text(
            f"Name: cotan\nDescription:\nVersion:\nCflags: -I{ROOT}/include -std=c11 -Wall -Wextra"
            f" -Werror\nLibs: -L{BUILD} -Wl,-rpath,{BUILD} -lcotan\n"
        )
        programs = {
            "python": [sys.executable, "-W", "error"],
            "mpicc": ["mpicc.mpich"],
            "mpiexec": [str(mpich.MPIEXEC), *mpich.LOCALLY],
        }
        for name, command in programs.items():
            (installed / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (installed / name).chmod(0o755)
        for name in ("examples", "include"):
            (folder / name).symlink_to(ROOT / name)
        self.environment = {
            **os.environ,
            **mpich.SHARED_MEMORY,
            **mpich.library_settings(installed),
            "PATH": f"{installed}{os.pathsep}{os.environ['PATH']}",
            "PKG_CONFIG_PATH": str(installed),
            "PYTHONPATH": str(ROOT / "python"),
        }

    def run(self, command):
        options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(command, shell=True, text=True, timeout=120, **options)

    def run_script(self):
        if self.script:
            (self.folder / "sample.py").write_text(self.script)
            assert self.run("python sample.py").splitlines() == PRINTS.findall(self.script)
        self.script = ""

    def run_c(self, source):
        (self.folder / "sample.c").write_text(source)
        printed = self.run("cc sample.c $(pkg-config --cflags --libs cotan) && ./a.out")
        assert printed.splitlines() == PRINTS.findall(source)

    def run_console(self, text):
        assert text.startswith("$ ")
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            if command.startswith("mpi") and not mpich.MPIEXEC:
                pytest.skip("needs MPICH")
            printed = self.run(command)
            matches = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
            assert matches, f"{command} printed:\n{printed}"


@each_page
def test_the_samples_run(page, tmp_path):
    reader = Reader(tmp_path)
    for language, text in BLOCK.findall(page.read_text()):
        if language in ("pycon", "sh", "text"):
            continue
        name = FILE_NAME.match(text)
        is_script = language == "python" and not name
        if not is_script or IMPORTS_COTAN.search(text):
            reader.run_script()
        if name:
            assert any(name[1] in commands for commands in blocks(page, "console")), (
                "nobody runs it"
            )
            (tmp_path / name[1]).write_text(text)
        elif is_script and (reader.script or IMPORTS_COTAN.search(text)):
            reader.script += text
        elif language == "c" and "int main(" in text:
            reader.run_c(text)
        elif language == "console":
            reader.run_console(text)
        else:
            assert text in sources(), f"neither a whole program nor a quotation:\n{text}"
    reader.run_script()


@pytest.mark.parametrize(
    "page", [page for page in WRITTEN if blocks(page, "pycon")], ids=lambda page: page.name
)
def test_the_sessions_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(blocks(page, "pycon"))
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(session).failed == 0


def test_the_readme_has_a_sample_in_each_language():
    for language in ("c", "python"):
        assert any(PRINTS.search(text) for text in blocks(ROOT / "README.md", language))


# ---- Commands and names ----


def unknown_to_make(arguments):
    """The goals and variables that the Makefile lacks, and the flags in ARGS= that nothing has."""
    makefile = (ROOT / "Makefile").read_text()
    goals = re.findall(r"^([\w-]+):", makefile, re.MULTILINE)
    for argument in arguments:
        variable, is_setting, value = argument.partition("=")
        if not (re.search(rf"\$[$(]{variable}\b", makefile) if is_setting else argument in goals):
            yield argument
        if variable == "ARGS":
            flags = re.findall(r"(?<!\S)--(?!help)[\w-]+", value)
            yield from (flag for flag in flags if f'"{flag}"' not in sources())


def unknown_in(line):
    """What a shell command names that does not exist."""
    parts = shlex.split(line, comments=True)
    paths = [part for part in parts if part.partition("/")[0] in (*FOLDERS, ".ci") and "/" in part]
    yield from (path for path in paths if not any(ROOT.glob(path.partition("::")[0])))
    if "make" in parts:
        yield from unknown_to_make(parts[parts.index("make") + 1 :])
    elif "pip" in parts:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        extras = re.findall(r"(?:cotan|\.)\[(\w+)\]", line)
        yield from (extra for extra in extras if extra not in project["optional-dependencies"])
    elif paths:
        text = sources("tests") if "pytest" in line else sources(paths[0].partition("/")[0])
        flags = [part.partition("=")[0] for part in parts if part.startswith("--")]
        yield from (flag for flag in flags if f'"{flag}"' not in text)


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ('make bench DEVICE=cpu ARGS="--rows mlp"', []),
        ("make bnch DEVISE=cpu ARGS=--rws  # a comment", ["bnch", "DEVISE=cpu", "--rws"]),
        ("python examples/absent.py --x", ["examples/absent.py", "--x"]),
        ("pip install '.[absent]'", ["absent"]),
    ],
)
def test_a_wrong_command_is_noticed(line, unknown):
    assert list(unknown_in(line)) == unknown


@each_page
def test_commands_name_what_exists(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    lines += [span for span in code_spans(page) if re.match(r"(make|pip|python|pytest) ", span)]
    commands = [command for line in lines for command in line.split("&&")]
    assert [name for command in commands for name in unknown_in(command)] == []


def is_in_python(name):
    """Attributes that load on first use count, and so do modules that are not yet imported."""
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


@each_page
def test_names_exist(page):
    text = "\n".join(code_spans(page))
    dotted = re.findall(r"(?<![\w./])(?:(?:ct|cotan)\.|(?=nn\.))([\w.]*\w)", text)
    # Headers, the keys in a file's metadata and patterns look like Python's names.
    keys = re.findall(r'"cotan\.([\w.]+)"', sources("src", "python"))
    names = [n for n in dotted if n not in keys and not n.endswith(("NAME", "NAME_"))]
    missing = [n for n in names if n.split(".")[-1] != "h" and not is_in_python(f"cotan.{n}")]
    in_c = re.findall(r"\b(?:cti?_|CTI?_|COTAN_)\w*[^\W_]_?(?![\w*])", text)
    known = words() | set(re.findall(r"\w+", (ROOT / "CMakeLists.txt").read_text()))
    missing += [name for name in in_c if name not in known and "NAME" not in name]
    assert missing == []


# ---- Links ----


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    named = re.findall(rf"`((?:{'|'.join(FOLDERS)})/[\w./-]*)`", prose(page))
    assert broken + [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_c_reference_is_current():
    tool = runpy.run_path(str(ROOT / "tools/c_reference.py"))
    assert tool["PAGE"].read_text() == tool["generate"](), "run: make generate"
