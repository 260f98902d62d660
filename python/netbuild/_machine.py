"""What the process can use: devices and plugins."""

from dataclasses import dataclass

from . import _enums
from ._library import check, ffi, lib, text
from ._values import FilePath, encode, enum_number


@dataclass(frozen=True)
class Device:
    name: str
    libraries: str  # the vendors' that were found, with their versions
    memory: int  # in bytes
    processors: int  # a GPU's multiprocessors, or the CPU's threads
    compute_capability: int  # 90 for 9.0; 0 for the CPU


def devices(target: _enums.Target = "cuda") -> list[Device]:
    """The target's devices, by number. If there is none, UnavailableError says why."""
    number = enum_number("nb_target", target)
    count, info = ffi.new("int32_t *"), ffi.new("nb_device_info *")
    check(lib.nb_target_get_device_count(number, count))
    found = []
    for device in range(count[0]):
        check(lib.nb_target_get_device_info(number, device, info))
        sizes = info.memory, info.processors, info.compute_capability
        found.append(Device(text(info.name), text(info.libraries), *sizes))
    return found


def load_plugins(path: FilePath) -> None:
    """Loads a shared library for good, which runs its code, and registers its plugins."""
    check(lib.nb_load_plugins(encode(path)))
