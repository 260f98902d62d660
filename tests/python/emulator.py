"""The emulated CUDA runtime inside the package's library, and arrays in its memory."""

import ctypes
import importlib.util
import math
import weakref
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

import numpy as np

# Compiled kernels find the emulator's functions only among the global symbols.
folder = Path(importlib.util.find_spec("netbuild").origin).parent
library = ctypes.CDLL(str(folder / "libnetbuild.so.0"), ctypes.RTLD_GLOBAL)


def cuda(name, *arguments):
    status = getattr(library, f"cuda{name}")(*arguments)
    assert status == 0, f"cuda{name} gave {status}"


def create(name, *arguments):
    made = c_void_p()
    cuda(name, byref(made), *arguments)
    return made


def copy(to, source, size, stream):
    cuda("MemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), 4, c_void_p(stream))


class Counts(ctypes.Structure):
    NAMES = ("compilations", "launches", "allocations", "waits")
    _fields_ = (*((name, c_int64) for name in NAMES), ("rest", c_int64 * 64))


library.emulator_get_counts.restype = Counts
counts = library.emulator_get_counts


def new_stream():
    return create("StreamCreateWithFlags", 1).value


live = weakref.WeakSet()


class Memory:
    """Once it is dropped it holds NaNs, as if an allocator had handed it out again."""

    def __init__(self, shape, dtype="float32", function="Malloc"):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.size = math.prod(self.shape) * self.dtype.itemsize
        self.address = create(function, c_size_t(self.size)).value or 0
        self.strides = None
        live.add(self)

    @classmethod
    def of(cls, values):
        made = cls(values.shape, values.dtype)
        made.now()[...] = values
        return made

    def __del__(self, fill=ctypes.memset):
        fill(self.address, 0xFF, self.size)

    def now(self):
        """What it holds, with no waiting."""
        memory = (ctypes.c_char * self.size).from_address(self.address)
        return np.frombuffer(memory, self.dtype).reshape(self.shape)

    def reshape(self, shape):
        assert math.prod(shape) == math.prod(self.shape)
        self.shape = tuple(shape)
        return self


class InterfaceArray(Memory):
    stream = None

    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "strides": self.strides,
            "stream": self.stream,
        }


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
        *(("manager_ctx", c_void_p), ("deleter", c_void_p)),
    )


Destructor = ctypes.PYFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, Destructor)(
    ("PyCapsule_New", ctypes.pythonapi)
)
NAME, exported = b"dltensor", {}
forget_export = Destructor(lambda capsule, exported=exported: exported.pop(capsule))


class DLPackArray(Memory):
    """A producer from before DLPack 1, whose own work is on `stream`."""

    gpu, stream = 0, None

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream):
        assert stream not in (0, None)
        if self.stream not in (None, stream):
            event = create("EventCreate")
            cuda("EventRecord", event, c_void_p(self.stream))
            cuda("StreamWaitEvent", c_void_p(stream), event, 0)
        offset, rank = 64 * bool(self.size), len(self.shape)
        code = {"i": 0, "u": 1, "f": 2, "b": 6}[self.dtype.kind]
        managed = ManagedTensor(
            self.address - offset, (2, self.gpu), rank, code, byte_offset=offset
        )
        managed.bits, managed.lanes = 8 * self.dtype.itemsize, 1
        managed.shape = (c_int64 * rank)(*self.shape)
        if self.strides:
            managed.strides = (c_int64 * rank)(*(s // self.dtype.itemsize for s in self.strides))
        capsule = new_capsule(ctypes.addressof(managed), NAME, forget_export)
        exported[id(capsule)] = self, managed
        return capsule
