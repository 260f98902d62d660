#!/usr/bin/env python3
"""Compares the public headers' ABI with the baseline, or with --write records it there.

The ABI is a list of facts: the type of each function, typedef and member, the value of each
enumerator and integer macro, and the layout of each struct. Every fact of the baseline has to hold
still. New ones are welcome, but a new member of an old struct has to lie in its reserved space:
programs that are compiled already leave anything in the padding.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
HEADING = "# The ABI on x86-64 Linux, written by scripts/abi.py --write.\n"
SKIPPED = 77

Node = dict[str, Any]  # of clang's syntax tree
Facts = dict[str, str]  # "member nb_dims.rank" -> "offset 0, size 4, int32_t"


class Question(NamedTuple):
    """A fact whose numbers the compiler has to work out: one expression for each {} of `text`."""

    key: str
    text: str
    expressions: tuple[str, ...] = ()


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def members(struct: str, node: Node) -> Iterator[Question]:
    for field in node.get("inner", []):
        if field["kind"] == "RecordDecl" and "name" not in field:
            yield from members(struct, field)
        elif field["kind"] == "FieldDecl" and (name := field.get("name")):
            place = (f"offsetof(struct {struct}, {name})", f"sizeof((struct {struct} *)0)->{name}")
            text = "offset {}, size {}"
            if name == "reserved":
                yield Question(f"reserved {struct}", text, place)
            else:
                type_ = field["type"]["qualType"]
                yield Question(f"member {struct}.{name}", f"{text}, {type_}", place)


def declared(node: Node) -> Iterator[Question]:
    kind, name = node["kind"], node.get("name", "")
    if kind == "EnumDecl":
        for constant in node.get("inner", []):
            if (label := constant.get("name", "")).startswith("NB_"):
                yield Question(f"enumerator {label}", f"{{}} in enum {name}".strip(), (label,))
    if not name.startswith("nb_"):
        return
    if kind == "FunctionDecl":
        linkage = "static " if node.get("storageClass") == "static" else ""
        yield Question(f"function {name}", linkage + node["type"]["qualType"])
    elif kind == "VarDecl":
        yield Question(f"variable {name}", node["type"]["qualType"])
    elif kind == "TypedefDecl":
        yield Question(f"typedef {name}", node["type"]["qualType"])
    elif kind == "EnumDecl":
        yield Question(f"enum {name}", "size {}", (f"sizeof(enum {name})",))
    elif kind == "RecordDecl" and node.get("completeDefinition"):
        layout = (f"sizeof(struct {name})", f"_Alignof(struct {name})")
        yield Question(f"struct {name}", "size {}, alignment {}", layout)
        yield from members(name, node)


def macros(definitions: str) -> Iterator[Question]:
    for name, body in re.findall(r"^#define (NB_\w+)(.*)$", definitions, re.MULTILINE):
        if re.fullmatch(r" [-+*<>|~() ]*(\d|NB_)[-+*<>|~() \w]*", body) and "VERSION" not in name:
            yield Question(f"macro {name}", "{}", (name,))
        else:
            yield Question(f"macro {name}", "defined")


def read_headers(clang: str, include: Path) -> Facts:
    header = include / "netbuild.h"
    tree = json.loads(run(clang, "-fsyntax-only", "-Xclang", "-ast-dump=json", header))
    questions = [question for node in tree["inner"] for question in declared(node)]
    questions += macros(run(clang, "-E", "-dM", header))

    expressions = [expression for question in questions for expression in question.expressions]
    prints = "".join(f'printf("%lld\\n", (long long)({value}));\n' for value in expressions)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "probe.c"), Path(folder, "probe")
        source.write_text(f"#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
        run(clang, "-include", header, source, "-o", program)
        numbers = iter(run(program).split())
    facts = {key: text.format(*(next(numbers) for _ in asked)) for key, text, asked in questions}
    # Releases of clang differ in how they spell this type.
    return {key: fact.replace("_Bool", "bool") for key, fact in facts.items()}


def read_baseline(path: Path) -> Facts:
    lines = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    return dict(line.split(": ", 1) for line in lines)


def bytes_of(fact: str) -> set[int]:
    offset, size = map(int, re.findall(r"\d+", fact)[:2])
    return set(range(offset, offset + size))


def breaks(old: Facts, new: Facts) -> Iterator[str]:
    for key, fact in old.items():
        if new.get(key) != fact and not key.startswith("reserved "):
            yield f"{key}: was {fact}; is {new.get(key, 'gone')}"
    for key, fact in new.items():
        kind, name = key.split()
        struct = name.split(".")[0]
        is_new_use = kind == "reserved" or (kind == "member" and key not in old)
        if is_new_use and f"struct {struct}" in old:
            reserved = old.get(f"reserved {struct}", "offset 0, size 0")
            if not bytes_of(fact) <= bytes_of(reserved):
                yield f"{key}: lies outside the space that was reserved, at {fact}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="record a compatible ABI")
    parser.add_argument(
        "--force", action="store_true", help="with --write, an incompatible one too"
    )
    parser.add_argument("--include", type=Path, default=ROOT / "include")
    parser.add_argument("--baseline", type=Path, default=ROOT / "tests/abi/baseline.txt")
    options = parser.parse_args()
    clang = shutil.which("clang") or shutil.which("clang-14")
    if not clang:
        print("skipped: reading the headers needs clang; see scripts/setup --ci")
        return SKIPPED

    new = read_headers(clang, options.include)
    old = {} if options.write and options.force else read_baseline(options.baseline)
    if found := list(breaks(old, new)):
        print("The ABI has changed incompatibly:", *found, sep="\n  ")
        return 1
    if options.write:
        lines = sorted(f"{key}: {fact}\n" for key, fact in new.items())
        options.baseline.write_text(HEADING + "".join(lines))
        print(f"Wrote {len(new)} facts to {options.baseline}.")
    else:
        print(f"The baseline's {len(old)} facts hold.")
        if added := len(new.keys() - old.keys()):
            print(f"{added} more are not protected until scripts/abi.py --write records them.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
