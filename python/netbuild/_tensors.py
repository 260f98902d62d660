"""Other libraries' tensors and streams, through DLPack and the CUDA Array Interface."""

import ctypes
import operator
from typing import NamedTuple

import numpy as np

from ._errors import InvalidArgumentError
from ._library import Unchecked
from ._values import Shape, type_word

LEGACY_STREAM = 1  # both protocols write CUDA's default stream so, and forbid 0

_HOST, _GPU, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _COPIED = 1, 2
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_OTHER_TYPES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0",
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class View(NamedTuple):
    address: int
    type: str
    shape: Shape
    strides: Shape | None  # in elements; None for row-major
    is_writable: bool
    owner: object  # keeps the memory alive

    def is_dense(self, layout: str) -> bool:
        axes = list(range(len(self.shape)))
        order = [*axes[:1], *axes[2:], *axes[1:2]] if layout == "channels_last" else axes
        strides = self._dense_strides(axes) if self.strides is None else self.strides
        pairs = zip(self.shape, strides, self._dense_strides(order), strict=True)
        return 0 in self.shape or all(extent == 1 or has == needs for extent, has, needs in pairs)

    def _dense_strides(self, order: list[int]) -> Shape:
        strides, step = [0] * len(order), 1
        for axis in reversed(order):
            strides[axis], step = step, step * self.shape[axis]
        return tuple(strides)


def stream_handle(stream: Unchecked) -> int:
    """The cudaStream_t of an object of torch, CuPy or cuda.core, or of an integer."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    try:
        handle: Unchecked = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        return operator.index(handle)
    except TypeError:
        raise InvalidArgumentError(
            f"the engine runs on a GPU, and {stream!r} is no stream; give one such as "
            "torch.cuda.current_stream(), or 0 for CUDA's default stream"
        ) from None


def view_of(tensor: Unchecked, gpu: int | None, stream: int, what: str) -> View:
    """Of a tensor on this GPU, then ready for work on `stream`; or with None, on the host."""
    if hasattr(tensor, "__dlpack__"):
        return _from_dlpack(tensor, gpu, stream or LEGACY_STREAM, what)
    if gpu is not None and hasattr(tensor, "__cuda_array_interface__"):
        return _from_interface(tensor, stream or LEGACY_STREAM, what)
    wanted = "DLPack" if gpu is None else "DLPack or __cuda_array_interface__"
    raise InvalidArgumentError(f"{what} is a {type(tensor).__name__}, which has no {wanted}")


def _export(tensor: Unchecked, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # as the protocol has it for producers from before version 1
        return tensor.__dlpack__(stream=stream)


def _from_dlpack(tensor: Unchecked, gpu: int | None, stream: int, what: str) -> View:
    kind, number = tensor.__dlpack_device__()
    if gpu is None and kind not in (_HOST, _PINNED):
        raise InvalidArgumentError(f"{what} is not in host memory, but the engine runs on the CPU")
    if gpu is not None and kind != _MANAGED and (kind, number) != (_GPU, gpu):
        place = f"on GPU {number}" if kind == _GPU else "not on a GPU"
        raise InvalidArgumentError(
            f"{what} is {place}, but the engine runs on GPU {gpu}; move it there, or call run"
        )
    try:
        capsule = _export(tensor, None if gpu is None else stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidArgumentError(f"{what} cannot be shared: {error}") from error

    # A capsule that keeps its name releases the tensor when it is dropped.
    name = _capsule_name(capsule)
    address, flags = _capsule_pointer(capsule, name), 0
    if name == b"dltensor_versioned":
        managed = _DLManagedTensorVersioned.from_address(address)
        if managed.major != 1:
            raise InvalidArgumentError(f"{what} has DLPack {managed.major}, and netbuild reads 1")
        found, flags = managed.tensor, managed.flags
    else:
        found = _DLTensor.from_address(address)
    word = _OTHER_TYPES.get(found.code) or f"{_SIZED_TYPES.get(found.code, 'bits')}{found.bits}"
    return View(
        address=(found.data or 0) + found.byte_offset,
        type=word if found.lanes == 1 else f"{word}x{found.lanes}",
        shape=tuple(found.shape[: found.ndim]),
        strides=tuple(found.strides[: found.ndim]) if found.strides else None,
        is_writable=not flags & (_READ_ONLY | _COPIED),
        owner=capsule,
    )


def _from_interface(tensor: Unchecked, stream: int, what: str) -> View:
    interface = tensor.__cuda_array_interface__
    dtype, strides = np.dtype(interface["typestr"]), interface.get("strides")
    if interface.get("mask") is not None:
        raise InvalidArgumentError(f"{what} has a mask")
    if interface.get("stream") not in (None, stream):
        raise InvalidArgumentError(
            f"{what} may have work pending on stream {interface['stream']:#x}; run on that stream"
        )
    address, is_read_only = interface["data"]
    return View(
        address=address,
        type=type_word(dtype) if dtype.isnative else dtype.str,
        shape=tuple(interface["shape"]),
        strides=strides and tuple(stride / dtype.itemsize for stride in strides),
        is_writable=not is_read_only,
        owner=tensor,
    )
