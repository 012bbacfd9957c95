"""Writes docs/reference-c.md from the public headers: their comments become the text."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/reference-c.md"
FIRST = ("cotan.h", "base.h", "tensor.h", "module.h")

COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.MULTILINE | re.DOTALL)
BOILERPLATE = re.compile(r"^#if.*__(?:cplusplus|GNUC__).*\n(?:.*\n)*?#endif\n|^#.*\n", re.MULTILINE)
INLINE_PRIVATE = re.compile(
    r"^(?:static inline|typedef struct) [\w ]*?cti_(?s:.*?)^}.*\n", re.MULTILINE
)
INLINE_BODY = re.compile(r"(?<=\)) \{\n(?s:.*?)^}", re.MULTILINE)


def prose(comment: str) -> str:
    """Indented paragraphs are code or tables, and stay as they are. In others, names are marked."""
    paragraphs = re.sub(r"^ \* ?", "", comment.strip(), flags=re.MULTILINE).split("\n\n")
    names = re.compile(r"(`[^`]*`)|\b((?:ct|CT|COTAN)_\w+(?:\(\))?)|([*<])")

    def mark(match: re.Match[str]) -> str:
        return match[1] or (f"`{match[2]}`" if match[2] else "\\" + match[3])

    return "\n\n".join(
        f"```text\n{text}\n```" if text.startswith("  ") else names.sub(mark, text)
        for text in paragraphs
    )


def sections(header: Path) -> Iterator[str]:
    yield f"## {header.name}"
    text = INLINE_BODY.sub(";", INLINE_PRIVATE.sub("", header.read_text()))
    for place, piece in enumerate(COMMENT.split(BOILERPLATE.sub("", text))):
        if place % 2 == 0:
            if code := piece.replace("CT_API ", "").strip():
                aligned = re.sub(r"^ {7}(?= {6})", "", code, flags=re.MULTILINE)
                yield f"```c\n{aligned}\n```"
        elif heading := re.fullmatch(r"\s*---- (.*?)\s*(?:\* )?----\s*", piece, re.DOTALL):
            yield f"**{' '.join(prose(heading[1]).split())}**"
        else:
            yield prose(piece)


def generate() -> str:
    folder = ROOT / "include/cotan"
    rest = sorted(path.name for path in folder.glob("*.h") if path.name not in FIRST)
    names = [*FIRST, *rest]
    parts = [
        "# C reference",
        "Generated from `include/cotan/` by `make generate`. A text describes what follows it.",
        " · ".join(f"[{name}](#{name.replace('.', '')})" for name in names),
        *(part for name in names for part in sections(folder / name)),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate())
