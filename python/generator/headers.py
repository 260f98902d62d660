"""Reads the public headers, with their comments. It relies on the way that they are formatted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

COMMENT = r"/\*(?:[^*]|\*(?!/))*\*/"
# A comment on the lines before, a declaration, and a comment after it on its line.
MEMBER = r"(?P<before>{comment})?\s*(?P<code>[^/{end}]*[^/{end}\s]){end}? *(?P<after>{comment})?"
# A comment is the contract of the functions that follow it with no blank line.
FUNCTIONS = re.compile(rf"^(?P<comment>{COMMENT})\n(?P<code>(?:NB_API [^;]*;\n)+)", re.M)
FUNCTION = re.compile(r"NB_API ([^(]*?) ?(nb_\w+)\(([^;]*)\);")
DEFINITION = re.compile(
    rf"^(?:(?P<comment>{COMMENT})\n)?"
    r"typedef (?P<kind>enum|struct) (?P<name>\w+) \{(?P<body>.*?)\} (?P=name);",
    re.M | re.S,
)
NOT_FOR_CFFI = re.compile(
    rf"{COMMENT}|^#ifdef __cplusplus.*?^#endif|^static inline .*?^\}}|\bNB_API\b", re.M | re.S
)
DIRECTIVE = re.compile(r"^#(?!define NB_\w+ +\d+ *$)(?:.*\\\n)*.*", re.M)


@dataclass
class Variable:
    """A parameter or a field. The type of an array ends with []."""

    type: str
    name: str
    comment: str = ""


@dataclass
class Function:
    name: str
    parameters: list[Variable]
    comment: str


@dataclass
class Struct:
    comment: str
    fields: list[Variable]


@dataclass
class Enumerator:
    name: str
    word: str
    number: int
    comment: str


@dataclass
class Enum:
    alias: str  # of its words, in Python
    comment: str
    members: list[Enumerator]


@dataclass
class Api:
    declarations: str  # as cffi takes them
    enums: dict[str, Enum]
    structs: dict[str, Struct]
    layers: list[Function]


def in_order(header: Path, seen: set[Path]) -> Iterator[Path]:
    """Each header once, after those that it includes."""
    if header not in seen:
        seen.add(header)
        for name in re.findall(r'^#include "(.*)"', header.read_text(encoding="utf-8"), re.M):
            yield from in_order((header.parent / name).resolve(), seen)
        yield header


def prose(comment: str | None) -> str:
    """Its text, with a line for each paragraph."""
    text = re.sub(r"^\s*(/\*|\*(?!/)) ?|\s*\*/$", "", comment or "", flags=re.M)
    return "\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def members(body: str, end: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(r"\s*" + MEMBER.format(comment=COMMENT, end=end), body):
        yield match["code"], prose(match["before"] or match["after"])


def variables(code: str, comment: str = "") -> list[Variable]:
    """Of a declaration such as `nb_tensor *a, *b`."""
    base, declarators = re.findall(r"((?:const )?\w+) (.*)", " ".join(code.split()))[0]
    return [
        Variable(f"{base} {stars}".strip() + ("[]" if extent else ""), name, comment)
        for stars, name, extent in re.findall(r"((?:\*(?:const )?)*)(\w+)(\[\w+\])?", declarators)
    ]


def read_enum(name: str, comment: str, body: str) -> Enum:
    items = [(*code.split(" = "), text) for code, text in members(body, ",")]
    prefix = items[0][0].rpartition("_")[0] + "_"
    while not all(item[0].startswith(prefix) for item in items):
        prefix = prefix[:-1].rpartition("_")[0] + "_"
    return Enum(
        name.removeprefix("nb_").title().replace("_", ""),
        comment,
        [
            Enumerator(constant, constant.removeprefix(prefix).lower(), int(number), text)
            for constant, number, text in items
            if constant != "NB_TYPE_NONE"  # None stands for it
        ],
    )


def read_layers(text: str) -> Iterator[Function]:
    for group in FUNCTIONS.finditer(text):
        for result, name, listed in FUNCTION.findall(group["code"]):
            if result == "nb_tensor *":
                parameters = [variables(code)[0] for code in listed.split(",")]
                yield Function(name, parameters, prose(group["comment"]))


def read_api(root: Path) -> Api:
    api = Api("", {}, {}, [])
    for header in in_order(root, set()):
        text = header.read_text(encoding="utf-8")
        api.declarations += DIRECTIVE.sub("", NOT_FOR_CFFI.sub("", text))
        has_layers = header.parent.name == "layers"
        for match in DEFINITION.finditer(text):
            name, comment, body = match["name"], prose(match["comment"]), match["body"]
            if match["kind"] == "enum":
                api.enums[name] = read_enum(name, comment, body)
            elif has_layers:
                fields = [field for member in members(body, ";") for field in variables(*member)]
                api.structs[name] = Struct(comment, [f for f in fields if f.name != "reserved"])
        if has_layers:
            api.layers += read_layers(text)
    return api
