"""Writes a method for each layer, with its annotations, and the header's comments as its docstring.

An options struct becomes keyword arguments, and out parameters become results. The method only
hands its arguments on, by their names in C; `Network._add` converts them.
"""

import itertools
import re
import textwrap
from dataclasses import dataclass, field

from .headers import Api, Function, Variable

PREFACE = '''"""A method for each layer. Generated from the headers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _enums

if TYPE_CHECKING:
    from ._arrays import TypeLike
    from ._network import GateActivation, Operand, Tensor


class Layers:
    def _add(self, function: str, /, **arguments: Any) -> Any:
        raise NotImplementedError
'''

ANNOTATIONS = {
    "nb_tensor *": "Operand",
    "nb_tensor *const *": "Sequence[Operand]",
    "nb_dims": "Sequence[int]",
    "nb_type": "TypeLike",
    "const nb_gate_activation *": "Sequence[GateActivation]",
    "const char *": "str",
    "bool": "bool",
    "double[]": "Sequence[float]",
    **dict.fromkeys(["float", "double"], "float"),
    **dict.fromkeys(["int32_t", "int64_t", "uint64_t", "size_t"], "int"),
}
RESULT = "nb_tensor **"

# What the headers say only in words: the operands that may be NULL, and other defaults.
OPTIONAL = {
    "add_batch_normalization": "scale bias",
    "add_convolution_nd": "bias",
    "add_deconvolution_nd": "bias",
    "add_dequantize": "zero_point",
    "add_dft": "length",
    "add_group_normalization": "scale bias",
    "add_instance_normalization": "scale bias",
    "add_kv_cache_update": "starts",
    "add_layer_normalization": "scale bias",
    "add_quantize": "zero_point",
    "add_resize": "shape",
    "add_rms_normalization": "scale",
    "add_scale": "scale shift power",
    "add_slice": "step",
    "add_top_k": "k",
}
DEFAULTS = {("add_grid_sample", "interpolation"): '"linear"', ("add_slice", "axes"): "()"}


@dataclass
class Method:
    name: str
    parameters: list[str] = field(default_factory=lambda: ["self"])
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)  # beside the first
    further: list[str] = field(default_factory=list)  # results that are made only on request
    notes: list[str] = field(default_factory=list)  # lines of the docstring


def in_python_terms(api: Api, text: str) -> str:
    words = {m.name: f'"{m.word}"' for enum in api.enums.values() for m in enum.members}
    text = re.sub(r"\bNB_\w+", lambda name: words.get(name[0], name[0]), text)
    return re.sub(r"\bnb_(network|context)_", "", text).replace("NULL", "None")


def wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text, 92, initial_indent=margin, subsequent_indent=" " * (indent and indent + 2)
    )


def declare(api: Api, method: Method, variable: Variable, default: str | None) -> None:
    default = DEFAULTS.get((method.name, variable.name), default)
    enum = None if variable.type == "nb_type" else api.enums.get(variable.type)
    if not enum and variable.type not in ANNOTATIONS:
        raise SystemExit(
            f"{method.name}: {variable.name} is a `{variable.type}`, which has no Python type in "
            f"{__file__}"
        )
    annotation = f"_enums.{enum.alias}" if enum else ANNOTATIONS[variable.type]
    if default == "None":
        annotation += " | None"
    if not default and "*" not in method.parameters and "=" in method.parameters[-1]:
        method.parameters.append("*")
    method.parameters.append(f"{variable.name}: {annotation}" + (f" = {default}" * bool(default)))

    comment = f"{variable.comment} {enum.comment if enum else ''}".strip()
    if comment or enum:
        method.notes += wrapped(f"{variable.name}: {comment}", 2)
    for is_bare, members in itertools.groupby(
        enum.members if enum else [], lambda m: not m.comment
    ):
        lines = [f'"{member.word}" {member.comment}'.strip() for member in members]
        for line in [", ".join(lines)] if is_bare else lines:
            method.notes += wrapped(line, 4)


def declare_options(api: Api, method: Method, parameter: Variable) -> None:
    struct = api.structs[parameter.type.split()[1]]
    if "*" not in method.parameters:
        method.parameters.append("*")
    method.notes += wrapped(struct.comment, 0)
    given = []
    for option in struct.fields:
        if option.type == RESULT:
            method.further.append(option.name)
            method.notes += wrapped(f'"{option.name}", in further_outputs: {option.comment}', 2)
        elif not option.name.startswith("has_"):  # that follows from the field that it is about
            declare(api, method, option, "False" if option.type == "bool" else "None")
            given.append(f"        {option.name}={option.name},\n")
        else:
            method.notes += wrapped(option.comment, 2)
    method.arguments.append(f"{parameter.name}=dict(\n{''.join(given)}    )")


def translate(api: Api, function: Function) -> Method:
    method = Method(function.name.removeprefix("nb_network_"))
    optional = OPTIONAL.get(method.name, "").split()
    for before, parameter in zip(function.parameters, function.parameters[1:], strict=False):
        if parameter.type == RESULT:
            method.results.append(parameter.name)
            method.arguments.append(f"{parameter.name}=None")
        elif parameter.name == "options":
            declare_options(api, method, parameter)
        elif before.type == "nb_tensor *const *":
            method.arguments.append(f"{parameter.name}=len({before.name})")
        else:
            usual = "False" if parameter.type == "bool" else None
            declare(api, method, parameter, "None" if parameter.name in optional else usual)
            method.arguments.append(f"{parameter.name}={parameter.name}")
    if method.results:
        method.notes.append(f"Returns a tuple: the result, {', '.join(method.results)}.")
    if method.further:
        method.notes.append("With further_outputs it returns a tuple: the result, then those.")
        method.arguments.append("further_outputs=further_outputs")
    return method


def signature(method: Method, result: str, *further: str) -> str:
    parameters = "".join(f"    {parameter},\n" for parameter in [*method.parameters, *further])
    return f"def {method.name}(\n{parameters}) -> {result}:"


def render_method(api: Api, function: Function) -> str:
    method = translate(api, function)
    result = f"tuple[Tensor{', Tensor' * len(method.results)}]" if method.results else "Tensor"
    head = signature(method, result)
    if method.further:
        further = f"further_outputs: Sequence[Literal{method.further}]"
        head = (
            f"@overload\n{head} ...\n\n"
            f"@overload\n{signature(method, 'tuple[Tensor, ...]', further)} ...\n\n"
            + signature(method, "Any", further + " | None = None")
        )
    paragraphs = [textwrap.fill(p, 89) for p in in_python_terms(api, function.comment).split("\n")]
    text = in_python_terms(api, "\n\n".join([*paragraphs, "\n".join(method.notes)]).strip())
    arguments = "".join(f"    {argument},\n" for argument in method.arguments)
    body = f'r"""{text}\n"""\nreturn self._add(\n    "{function.name}",\n{arguments})'
    return textwrap.indent(f"{head}\n{textwrap.indent(body, '    ')}\n", "    ")


def render_layers(api: Api) -> str:
    for before, function in itertools.pairwise(api.layers):
        if function.comment.startswith(("Likewise", "The same with")):
            function.comment += f" See {before.name}."
    return "\n".join([PREFACE, *(render_method(api, function) for function in api.layers)])
