"""As much of torch as the recipes and the package use on a GPU, over the emulator.

As a program, it runs a script that imports this in place of torch.
"""

import contextlib
import ctypes
import runpy
import sys
from types import SimpleNamespace

import emulator
from emulator import DLPackArray, create


class Stream:
    def __init__(self, handle=None):
        self.cuda_stream = emulator.new_stream() if handle is None else handle

    def wait_event(self, event):
        emulator.cuda("StreamWaitEvent", ctypes.c_void_p(self.cuda_stream), event.handle, 0)


class Event:
    def __init__(self, enable_timing):
        self.handle = create("EventCreate")

    def record(self, stream):
        emulator.cuda("EventRecord", self.handle, ctypes.c_void_p(stream.cuda_stream))

    def synchronize(self):
        emulator.cuda("EventSynchronize", self.handle)

    def elapsed_time(self, end):
        time = ctypes.c_float()
        emulator.cuda("EventElapsedTime", ctypes.byref(time), self.handle, end.handle)
        return time.value


streams = [Stream(0)]


@contextlib.contextmanager
def on_stream(stream):
    streams.append(stream)
    yield
    streams.pop()


class Tensor(DLPackArray):
    device = SimpleNamespace(type="cuda", index=0)
    numpy = DLPackArray.now

    @property
    def stream(self):
        return streams[-1].cuda_stream or 1

    def copy_(self, source, non_blocking):
        emulator.copy(self.address, source.address, self.size, self.stream)

    def data_ptr(self):
        return self.address

    def detach(self):
        return self

    contiguous = pin_memory = detach


def empty(shape, dtype="float32", device=None, pin_memory=False):
    return Tensor(shape, dtype, "Malloc" if device else "MallocHost")


def zeros(shape, device):
    tensor = empty(shape, device=device)
    tensor.numpy()[...] = 0
    return tensor


def from_numpy(array):
    tensor = empty(array.shape, array.dtype)
    tensor.numpy()[...] = array
    return tensor


float32 = "float32"
cuda = SimpleNamespace(
    Stream=Stream,
    Event=Event,
    stream=on_stream,
    device=contextlib.nullcontext,
    current_stream=lambda: streams[-1],
    is_available=lambda: True,
)
sys.modules["torch"] = SimpleNamespace(**globals())
sys.modules["torch.utils"] = SimpleNamespace(
    _pytree=SimpleNamespace(tree_unflatten=lambda leaves, structure: structure(leaves))
)

if __name__ == "__main__":
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
