"""The C library: loading it, its failures, its callbacks and its log.

cffi frees the interpreter's lock during every call.
"""

import atexit
import json
import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType
from typing import Any

from . import _errors, _ffi
from ._enums import NUMBERS

CData = Any  # a pointer, a function or a type of cffi
Unchecked = Any  # what a caller has given

ffi: CData = _ffi.ffi
# It is never unloaded, since its worker threads outlive the interpreter.
lib: CData = ffi.dlopen(
    str(Path(__file__).parent / "libnetbuild.so.0"), os.RTLD_NOW | os.RTLD_NODELETE
)

WORDS = {enum: {number: word for word, number in NUMBERS[enum].items()} for enum in NUMBERS}

# By thread: what a callback has raised, until the call that led to it returns.
_raised: dict[int, BaseException] = {}


def text(pointer: CData) -> str:
    return ffi.string(pointer).decode(errors="surrogateescape")


def optional_text(pointer: CData) -> str | None:
    return text(pointer) if pointer else None


def version() -> str:
    return text(lib.nb_version())


def check(status: int) -> None:
    """Raises what a callback has raised on this thread, or else the failure of the call."""
    if _raised and has_raised():
        raise _raised.pop(threading.get_ident())
    if status:
        raise failure(status)


def failure(status: int) -> _errors.Error:
    detail, message = lib.nb_last_detail(), _errors.in_python_terms(text(lib.nb_last_error()))
    error = _errors.BY_STATUS.get(WORDS["nb_status"][status], _errors.Error)(message)
    error.detail = WORDS["nb_detail"][detail]
    return error


def has_raised() -> bool:
    return threading.get_ident() in _raised


def callback(ctype: str, function: Callable[..., Any], on_error: object = None) -> CData:
    """A C function that gives `on_error` if `function` raises. `check` then raises that again."""

    def keep(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        _raised.setdefault(threading.get_ident(), error.with_traceback(traceback))

    return ffi.callback(ctype, function, error=on_error, onerror=keep)


def create(ctype: str, destroy: Callable[[Any], None], function: CData, *arguments: CData) -> CData:
    """Calls a function whose last parameter gets a new object, which ends with the pointer."""
    made = ffi.new(f"{ctype} **")
    status = function(*arguments, made)
    pointer = ffi.gc(made[0], destroy)
    check(status)
    return pointer


def read_json(function: CData, handle: CData) -> dict[str, Any]:
    return json.loads(text(create("char", lib.nb_free, function, handle)))


class Exclusive:
    """Keeps an object of the library to one thread at a time: `with claim():`."""

    def __init__(self, kind: str) -> None:
        self._kind, self._lock = kind, threading.Lock()

    def __call__(self) -> AbstractContextManager[bool]:
        """Gives the lock itself, which no KeyboardInterrupt can leave taken."""
        if self._lock.locked():
            raise _errors.InvalidArgumentError(
                f"the {self._kind} is in use, by another thread or by the call that led to this "
                f"one; give each thread a {self._kind} of its own"
            )
        return self._lock


_logger = logging.getLogger("netbuild")
_LEVELS = {
    lib.NB_LOG_WARNING: logging.WARNING,
    lib.NB_LOG_INFO: logging.INFO,
    lib.NB_LOG_VERBOSE: logging.DEBUG,
}
_log = callback("nb_logger", lambda _, level, line: _logger.log(_LEVELS[level], text(line)))
lib.nb_set_logger(_log, ffi.NULL, lib.NB_LOG_VERBOSE)
atexit.register(lib.nb_set_logger, ffi.NULL, ffi.NULL, lib.NB_LOG_WARNING)
