"""Builds neural networks into engines for a GPU or the CPU, and runs them.

    engine = netbuild.build("model.onnx", shapes={"image": (1, 3, 224, 224)}, precision="fp16")
    outputs = engine.run({"image": image})

The library's messages go to the logger "netbuild".
"""

from ._builder import build
from ._context import CacheCounts, Context
from ._engine import Engine, WeightsInfo, load
from ._errors import (
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    InvalidFileError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
    WrongResultError,
)
from ._library import version as _version
from ._machine import Device, devices, load_plugins
from ._network import Layer, LoopOutput, Network, Tensor
from ._ports import StateInfo, TensorInfo
from ._torch import CompiledModule, compile

__version__ = _version()

__all__ = [
    "CacheCounts",
    "CancelledError",
    "CompiledModule",
    "Context",
    "Device",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "InvalidFileError",
    "Layer",
    "LoopOutput",
    "Network",
    "OutOfMemoryError",
    "StateInfo",
    "Tensor",
    "TensorInfo",
    "UnavailableError",
    "UnsupportedError",
    "WeightsInfo",
    "WrongResultError",
    "build",
    "compile",
    "devices",
    "load",
    "load_plugins",
]
