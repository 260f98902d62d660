"""The exceptions: one for each status of the C API."""

import re


class Error(Exception):
    """Any failure of netbuild. Its objects stay usable afterwards.

    `detail` tells apart failures of one class. It is a word from `nb_detail`, such as
    "missing_operator" or "out_of_range", or else "none".
    """

    detail = "none"


class InvalidArgumentError(Error, ValueError):
    """A wrong value, shape, type, name or order of calls."""


class UnsupportedError(Error):
    """It is valid, but netbuild does not do it."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class InvalidFileError(Error):
    """It is damaged, or not the kind of file that was expected."""


class UnavailableError(Error):
    """A GPU, a driver or a library is missing."""


class DeviceError(Error):
    """CUDA or a vendor library reported a failure."""


class CancelledError(Error):
    """A loop has met the context's limit on iterations."""


class InternalError(Error):
    """A fault in netbuild."""


class WrongResultError(Error):
    """A run ended, but its values failed a check."""


BY_STATUS: dict[str, type[Error]] = {
    "error_invalid_argument": InvalidArgumentError,
    "error_unsupported": UnsupportedError,
    "error_out_of_memory": OutOfMemoryError,
    "error_io": FileError,
    "error_invalid_file": InvalidFileError,
    "error_unavailable": UnavailableError,
    "error_device": DeviceError,
    "error_cancelled": CancelledError,
    "error_internal": InternalError,
    "error_wrong_result": WrongResultError,
}

# The advice of the library's messages, as Python's users can follow it.
_ADVICE = {
    "nb_builder_set_self_test_input": "build's self_test",
    "nb_profile_set_shape": "build's shapes, which has a shape or (min, opt, max) for each input",
    "nb_profile_set_values": "build's values",
    "nb_profile_set_data_bound": "build's data_bound",
    "nb_register_plugin or nb_load_plugins": "load_plugins",
    "no address; call nb_context_set_tensor_address": "not been given",
    r"\bnb_context_(?=\w)": "Context.",
    r"\bnb_network_(?=\w)": "Network.",
}


def in_python_terms(message: str) -> str:
    for pattern, replacement in _ADVICE.items():
        message = re.sub(pattern, replacement, message)
    return message
