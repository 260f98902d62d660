"""The exceptions: one for each status of the C API."""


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
    "error_internal": InternalError,
    "error_wrong_result": WrongResultError,
}
