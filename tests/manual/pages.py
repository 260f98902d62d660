"""Reads the project's Markdown pages."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S
)


class Block(NamedTuple):
    language: str
    text: str
    note: str  # an HTML comment on the line before it
    line: int


def written_pages():
    """The manual, without the reference that is generated."""
    pages = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/internals/*.md"))]
    return [ROOT / "README.md", *pages, ROOT / "cookbook/README.md"]


def all_pages():
    folders = ("bench", "cookbook", "docs", "scripts", "tests")
    return [*ROOT.glob("*.md"), *(page for top in folders for page in (ROOT / top).rglob("*.md"))]


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start("text")) + 1
        yield Block(match["language"], match["text"], match["note"] or "", line)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    return re.findall(r"(?<!\\)\[[^][]*\]\((?!https?:)([^)\s]+)\)", text)


def target_of(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page
