"""NumPy's arrays as the library's memory, and back."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _enums
from ._errors import InvalidArgumentError
from ._library import Unchecked, check, ffi, lib
from ._values import NUMPY_NAMES, Shape, dims, type_word

Array = NDArray[Any]
TypeLike = _enums.Type | DTypeLike

TYPES = _enums.NUMBERS["nb_type"]


@functools.cache
def numpy_type(word: str) -> np.dtype[Any]:
    if word == "bool" or hasattr(np, word):  # NumPy 1.24 to 1.26 have no np.bool
        return np.dtype(word)
    import ml_dtypes  # only for bfloat16 and the compact types

    return np.dtype(getattr(ml_dtypes, NUMPY_NAMES.get(word, word)))


@functools.cache
def bits_of(word: str) -> int:
    return lib.nb_type_bits(TYPES[word])


def size_of(word: str, shape: Shape) -> int:
    return (math.prod(shape) * bits_of(word) + 7) // 8


def as_array(value: Unchecked, what: str) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{what} is no array in host memory: {error}") from error
    if type_word(array.dtype) not in TYPES:
        found = f"an array of {array.dtype}" if array is value else f"a {type(value).__name__}"
        raise InvalidArgumentError(f"{what} is {found}, which netbuild has no type for")
    return array


def to_memory(array: Array) -> Array:
    """Row-major, aligned, in the machine's byte order, and packed if its type is."""
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    bits = bits_of(type_word(array.dtype))
    if bits >= 8:
        return array
    codes = array.reshape(-1, 1).view(np.uint8)
    return np.packbits(np.unpackbits(codes, 1, bits, "little"), bitorder="little")


def allocate(word: str, shape: Shape) -> Array:
    return np.empty(size_of(word, shape), np.uint8)


def from_memory(memory: Array, word: str, shape: Shape) -> Array:
    """The array that these bytes hold."""
    count, bits = math.prod(shape), bits_of(word)
    if bits < 8:
        codes = np.unpackbits(memory, count=count * bits, bitorder="little").reshape(count, bits)
        memory = np.packbits(codes, 1, "little")
    return memory.view(numpy_type(word)).reshape(shape)


class Lent:
    """An array as the library reads it: `struct` points to an nb_array while this object lives."""

    def __init__(self, array: Array) -> None:
        self.type, self.shape = type_word(array.dtype), array.shape
        self.data = ffi.from_buffer(to_memory(array))
        fields = {"type": TYPES[self.type], "shape": dims(self.shape), "data": self.data}
        self.struct = ffi.new("nb_array *", fields)

    def fields(self) -> dict[str, Any]:
        """As the calls and structs that take weights have them."""
        return {"type": self.type, "shape": self.shape, "values": self.data}


def with_type(value: Unchecked, word: str, what: str) -> Array:
    """Converts as nb_array_convert does, which refuses a value that the type cannot hold."""
    array = as_array(value, what)
    if type_word(array.dtype) == word:
        return array
    given, result = Lent(array), ffi.gc(ffi.new("nb_array *"), lib.nb_array_release)
    try:
        check(lib.nb_array_convert(given.struct, TYPES[word], lib.NB_LAYOUT_LINEAR, result))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{what}: {error}") from None
    memory = allocate(word, array.shape)
    ffi.memmove(memory, result.data, memory.size)
    return from_memory(memory, word, array.shape)
