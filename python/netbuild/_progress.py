"""Showing a build's progress, and stopping it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._library import CData, callback, has_raised, text

Progress = Callable[[str, int, int], object]

_WIDTH = 24


class _Bar:
    """One line on the standard error, rewritten in place."""

    def __init__(self) -> None:
        self._line = ""

    def __call__(self, phase: str, done: int, total: int) -> None:
        filled = _WIDTH * done // max(total, 1)
        self.show(f"netbuild: [{'#' * filled:<{_WIDTH}}] {done}/{total} {phase}")

    def show(self, line: str) -> None:
        if line != self._line:
            print(f"{line:<{len(self._line)}}", end="\r", file=sys.stderr, flush=True)
            self._line = line


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextlib.contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Any]:
    """Gives an nb_progress_callback. A build always needs one, since that is where Python gets to
    handle a signal: what the handler raises cancels the build, as any exception does."""
    bar = _Bar()
    if progress is True or (progress is None and _is_watched()):
        progress = bar

    def report(user: object, phase: CData, done: int, total: int) -> bool:
        if callable(progress):
            progress(text(phase), done, total)
        return not has_raised()

    try:
        yield callback("nb_progress_callback", report, on_error=False)
    finally:
        bar.show("")
