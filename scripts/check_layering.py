"""Checks that each folder includes only the folders below it, and programs only the public API."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. The targets share a rank, so neither may include the other.
LIBRARY = [
    ["onnx_import"],
    ["builder"],
    ["context"],
    ["engine"],
    ["tuning"],
    ["layers"],
    ["compiler"],
    ["targets/cpu", "targets/cuda"],
    ["targets"],
    ["ir"],
    ["arrays"],
    ["base"],
]
RANKS = {folder: rank for rank, folders in enumerate(LIBRARY) for folder in folders}
PROGRAMS = ["src/cli", "src/triton", "cookbook", "bench"]

# Folders that may include less than all that is below them.
ONLY = {"onnx_import": {"arrays", "base"}, "arrays": {"base"}}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SUFFIXES = {".c", ".h", ".cu", ".cuh"}


def folder_of(path: Path, source: Path) -> str | None:
    """The most specific folder of the library that holds `path`."""
    holders = [folder for folder in RANKS if path.is_relative_to(source / folder)]
    return max(holders, key=len, default=None)


def includes(path: Path, source: Path) -> Iterator[tuple[int, Path]]:
    """The line and file of each include that names a file beside `path` or under `source`."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            candidates = (base / match[1] for base in (path.parent, source))
            if found := next((file for file in candidates if file.is_file()), None):
                yield number, found.resolve()


def may_include(user: str | None, used: str | None) -> bool:
    if used is None or user is None:
        return used == user
    if user in ONLY:
        return used == user or used in ONLY[user]
    return used == user or RANKS[used] > RANKS[user]


def faults(root: Path) -> Iterator[str]:
    source = root / "src"
    paths = {path for top in ["src", *PROGRAMS] for path in (root / top).rglob("*")}
    for path in sorted(path for path in paths if path.suffix in SUFFIXES):
        user, name = folder_of(path, source), path.relative_to(root)
        if user is None and not any(name.is_relative_to(program) for program in PROGRAMS):
            yield f"{name}: its folder has no place in scripts/check_layering.py"
            continue
        for number, included in includes(path, source):
            used = folder_of(included, source)
            if not may_include(user, used):
                yield f"{name}:{number}: {user or 'a program'} may not include {used or included}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    found = list(faults(root.resolve()))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
