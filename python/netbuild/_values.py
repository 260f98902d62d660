"""Python's values as C's, by the types that the headers declare, and back."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ._enums import NUMBERS
from ._errors import Error, InvalidArgumentError
from ._library import CData, Unchecked, check, ffi, lib

Shape = tuple[int, ...]
FilePath = str | os.PathLike[str]

# A field, and the one beside it that says whether it was given.
_FLAGS = {
    "background_class": "has_background",
    "device": "use_device",
    "key": "has_key",
    "tolerance": "use_tolerance",
}
# ml_dtypes' names, where they differ.
_TYPE_ALIASES = {
    "float4_e2m1fn": "float4_e2m1",
    "float6_e2m3fn": "float6_e2m3",
    "float6_e3m2fn": "float6_e3m2",
    "float8_e8m0fnu": "float8_e8m0",
}
NUMPY_NAMES = {word: name for name, word in _TYPE_ALIASES.items()}


def listed(words: Iterable[object]) -> str:
    return ", ".join(f'"{word}"' for word in words) or "none"


def type_word(dtype: Unchecked) -> str:
    """netbuild's word for a name, or for a type of NumPy or torch."""
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
    name = name.removeprefix("torch.")
    return _TYPE_ALIASES.get(name, name)


def enum_number(enum: str, word: Unchecked) -> int:
    word = type_word(word) if enum == "nb_type" else word
    if word not in NUMBERS[enum]:
        raise InvalidArgumentError(f'"{word}" is not one of {listed(NUMBERS[enum])}')
    return NUMBERS[enum][word]


def encode(name: FilePath) -> bytes:
    data = name.encode(errors="surrogateescape") if isinstance(name, str) else os.fsencode(name)
    if b"\0" in data:
        raise InvalidArgumentError(f"{name!r} holds a NUL character")
    return data


def dims(extents: Sequence[int]) -> tuple[int, list[int]]:
    if not isinstance(extents, Iterable):
        raise InvalidArgumentError(f"{extents!r} is not a sequence of integers")
    numbers = [operator.index(extent) for extent in extents]
    if len(numbers) > lib.NB_MAX_RANK:
        raise InvalidArgumentError(f"{numbers} has more than {lib.NB_MAX_RANK} entries")
    return len(numbers), numbers


def shape_of(c_dims: CData) -> Shape:
    return tuple(c_dims.d[0 : c_dims.rank])


class Converter:
    """Converts arguments, and keeps what they point to alive for as long as it lives itself."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def new(self, ctype: CData, contents: Unchecked = None) -> CData:
        self._kept.append(ffi.new(ctype, contents))
        return self._kept[-1]

    def named(self, name: str, ctype: CData, value: Unchecked) -> CData:
        try:
            return self.convert(ctype, value, name)
        except (Error, TypeError, ValueError, OverflowError, IndexError) as error:
            prefix = "" if name == "options" else f"{name}: "  # its fields are keywords
            raise InvalidArgumentError(f"{prefix}{error}") from None

    def convert(self, ctype: CData, value: Unchecked, name: str) -> CData:
        """A struct is a mapping, and a pointer is that, a sequence of items, or None."""
        if isinstance(value, ffi.CData):
            return value
        if ctype.kind == "enum":
            return enum_number(ctype.cname.removeprefix("enum "), value)
        if ctype is ffi.typeof("nb_dims"):
            return self.new("nb_dims *", dims(value))[0]
        if ctype.kind == "struct":
            return self.new(ffi.getctype(ctype, "*"), self._fields(ctype, value))[0]
        if ctype.kind == "primitive":
            return self.new(ffi.getctype(ctype, "*"), value)[0]
        if value is None:
            return ffi.NULL
        if ctype.item.cname == "char":
            return self.new("char[]", encode(value))
        if isinstance(value, Mapping):
            fields = self._fields(ctype.item, value)
            return self.new(ctype, fields) if fields else ffi.NULL
        items = [self.convert(ctype.item, item, name) for item in value]
        if ctype.kind == "array":
            return self.new(ctype, items)
        return self.new(ffi.getctype(ctype.item, "[]"), items)

    def _fields(self, struct: CData, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are None stay zero."""
        declared = dict(struct.fields)
        fields = {
            name: self.named(name, declared[name].type, value)
            for name, value in values.items()
            if value is not None
        }
        return fields | {_FLAGS[name]: True for name in fields if _FLAGS.get(name) in declared}

    def arguments(self, function: CData, values: Mapping[str, Any]) -> list[Any]:
        """For the parameters after the first, in their order. The names are for messages."""
        ctypes = ffi.typeof(function).args[1:]
        return [
            self.named(name, ctype, value)
            for ctype, (name, value) in zip(ctypes, values.items(), strict=True)
        ]


def call(function: CData, handle: CData, /, **values: Unchecked) -> None:
    """Calls a function that gives a status, and raises its failure."""
    converter = Converter()
    check(function(handle, *converter.arguments(function, values)))
