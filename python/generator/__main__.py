"""python -m generator FOLDER

Writes _ffi.py, _enums.py and _layers.py into the package's folder.
"""

import sys
from pathlib import Path

import cffi

from .headers import Api, read_api
from .layers import render_layers

HEADER = Path(__file__).resolve().parents[2] / "include/netbuild.h"


def render_enums(api: Api) -> str:
    lines = ['"""The words for the enums of the C API. Generated from the headers."""', ""]
    lines += ["from typing import Literal", ""]
    for enum in api.enums.values():
        words = ", ".join(f'"{member.word}"' for member in enum.members)
        lines.append(f"{enum.alias} = Literal[{words}]")
    lines += ["", "NUMBERS: dict[str, dict[str, int]] = {"]
    for name, enum in api.enums.items():
        lines.append(f'    "{name}": { {member.word: member.number for member in enum.members} },')
    lines += ["}", "", "USUAL_ALPHA_AND_BETA: dict[str, tuple[float, ...]] = {"]
    for member in api.enums["nb_activation"].members:
        if member.comment.endswith("]"):
            lines.append(f'    "{member.word}": ({member.comment.rpartition("[")[2][:-1]},),')
    return "\n".join([*lines, "}", ""])


def main(folder: Path) -> None:
    api = read_api(HEADER)
    folder.mkdir(parents=True, exist_ok=True)
    ffi = cffi.FFI()
    ffi.cdef(api.declarations)
    ffi.set_source("_ffi", None)
    ffi.compile(tmpdir=str(folder))
    (folder / "_enums.py").write_text(render_enums(api), encoding="utf-8")
    (folder / "_layers.py").write_text(render_layers(api), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
