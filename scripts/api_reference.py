#!/usr/bin/env python3
"""Writes docs/api from the public headers, or with --check says whether it is current.

A header's opening comment introduces its page, and `/* ---- Title ---- */` starts a section. Any
other comment at the margin is the contract of the declarations that follow it, up to a blank line.
Every function needs one.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Made from the headers by scripts/api_reference.py. -->"

# A comment at the margin, or lines of code up to a blank line outside braces or such a comment.
PIECE = re.compile(
    r"^(?P<comment>/\*(?s:.*?)\*/\n)?(?P<code>(?:.*\{\n(?s:.*?)^\}.*\n|(?!/\*).+\n)*)", re.MULTILINE
)
BOILERPLATE = re.compile(
    r"^#(include .*|(ifndef|define) NETBUILD_\w*H)\n|^#endif\n\Z", re.MULTILINE
)
FUNCTION = r"^(?:NB_API|static inline) [^(;]*?\b(nb_\w+)\("
DECLARED = re.compile(
    rf"{FUNCTION}|^#define (NB_\w+)|^typedef [^(;]*\(\*(nb_\w+)\)|^(?:\}}|typedef).*?(nb_\w+);",
    re.MULTILINE,
)


@dataclass
class Entry:
    comment: str
    code: str

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys("".join(groups) for groups in DECLARED.findall(self.code)))

    @property
    def anchor(self) -> str:
        return "-".join(self.names).lower()


@dataclass
class Page:
    header: Path
    introduction: str
    entries: list[Entry]

    @property
    def name(self) -> str:
        return "-".join(self.header.with_suffix("").parts[2:])


def read_page(root: Path, header: Path) -> Page:
    entries = []
    for piece in PIECE.finditer(BOILERPLATE.sub("", header.read_text(encoding="utf-8"))):
        comment = re.sub(r"^(/\*| \*(?!/)) ?|\s*\*/$", "", piece["comment"] or "", flags=re.M)
        if piece[0] and "#define NB_API" not in piece[0]:
            entries.append(Entry(comment.strip(), piece["code"]))
    introduction = re.sub(r"\s+Include\s+netbuild\.h(,[^.]*)?\.", "", entries[0].comment)
    return Page(header.relative_to(root), introduction, entries[1:])


def read_pages(root: Path, header: Path) -> Iterator[Page]:
    """The pages of what a header includes, in that order."""
    for name in re.findall(r'^#include "(.*)"', header.read_text(encoding="utf-8"), re.MULTILINE):
        if "/" in name and not name.startswith("."):
            yield read_page(root, header.parent / name)
            yield from read_pages(root, header.parent / name)


def markdown(comment: str) -> str:
    """A comment's text, with the API's names as code and nothing else taken for markup."""
    parts = re.split(r"(`[^`]*`|\b(?:nb|NB)_\w+\*?|\bNULL\b)", comment)
    parts[::2] = (re.sub(r"[*<\[|]", r"\\\g<0>", text) for text in parts[::2])
    parts[1::2] = (f"`{code.strip('`')}`" for code in parts[1::2])
    return "".join(parts)


def render_page(page: Page) -> str:
    source = f"`{page.header}`, one page of the [API reference](README.md)."
    parts = [f"# {page.header.name}", NOTICE, source, markdown(page.introduction)]
    for entry in page.entries:
        if title := re.match(r"---- (.*) ----", entry.comment):
            parts.append(markdown(f"## {title[1]}{entry.comment[title.end() :]}"))
            continue
        if entry.names:
            parts.append("### " + ", ".join(f"`{name}`" for name in entry.names))
        if entry.comment:
            parts.append(markdown(entry.comment))
        if entry.code:
            parts.append(f"```c\n{without_export(entry.code)}```")
    return "\n\n".join(parts) + "\n"


def without_export(code: str) -> str:
    """Drops NB_API, and moves the lines that continue such a declaration with it."""

    def shift(declaration: re.Match[str]) -> str:
        return re.sub(r"\n {7}", "\n", declaration[1])

    return re.sub(r"^NB_API ([^;]*;)", shift, code, flags=re.MULTILINE)


def render_index(pages: list[Page]) -> str:
    parts = ["# API reference", NOTICE]
    parts.append("Include `netbuild.h`. [base.h](base.md) has the conventions of the whole API.")
    for page in pages:
        summary = re.split(r"(?<=\.)\s", page.introduction)[0]
        parts += [f"## [{page.header.name}]({page.name}.md)", markdown(summary)]
        links = [
            f"[`{name}`]({page.name}.md#{entry.anchor})"
            for entry in page.entries
            for name in entry.names
        ]
        if links:
            parts.append(",\n".join(links))
    return "\n\n".join(parts) + "\n"


def faults(root: Path, pages: list[Page]) -> Iterator[str]:
    covered = {root / page.header for page in pages}
    for header in sorted(set((root / "include/netbuild").rglob("*.h")) - covered):
        yield f"{header.relative_to(root)}: netbuild.h does not include it"
    for page in pages:
        for entry in page.entries:
            if not entry.comment or entry.comment.startswith("----"):
                for name in re.findall(FUNCTION, entry.code, re.MULTILINE):
                    yield f"{page.header}: {name} has no contract: put a comment above it"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    options = parser.parse_args()

    pages = list(read_pages(ROOT, ROOT / "include/netbuild.h"))
    folder = ROOT / "docs/api"
    texts = {folder / f"{page.name}.md": render_page(page) for page in pages}
    texts[folder / "README.md"] = render_index(pages)
    found = list(faults(ROOT, pages))
    folder.mkdir(exist_ok=True)
    for path in sorted({*texts, *folder.iterdir()}):
        if path.exists() and path.read_text(encoding="utf-8") == texts.get(path):
            continue
        if options.check:
            found.append(f"{path.relative_to(ROOT)} is not current: run scripts/api_reference.py")
        elif path in texts:
            path.write_text(texts[path], encoding="utf-8")
        else:
            path.unlink()
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
