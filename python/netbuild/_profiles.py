"""Optimization profiles, as callers write them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError
from ._library import Unchecked

# One list of integers, or three: min, opt and max.
Range = Sequence[int] | Sequence[Sequence[int]]
# The ranges of one profile by the inputs' names, or of several.
Profiles = Mapping[str, Range] | Sequence[Mapping[str, Range]]


def _read_range(name: str, given: Unchecked) -> dict[str, Any]:
    problem = InvalidArgumentError(
        f'input "{name}": {given!r} is neither a sequence of integers nor three of one length, '
        "for min, opt and max"
    )
    try:
        array = np.asarray(given)
    except ValueError:
        raise problem from None
    is_three = array.ndim == 2 and len(array) == 3
    if (array.size and array.dtype.kind not in "biu") or not (is_three or array.ndim == 1):
        raise problem
    least, usual, most = array.tolist() if is_three else [array.tolist()] * 3
    return {"name": name, "min": least, "opt": usual, "max": most}


def read_profiles(profiles: Profiles | None) -> list[list[dict[str, Any]]]:
    """For each profile, the fields of an nb_shape_range for each input."""
    each = [profiles] if isinstance(profiles, Mapping) else list(profiles or [])
    if not all(isinstance(profile, Mapping) for profile in each):
        raise InvalidArgumentError(
            f"a profile is a dict by the inputs' names, such as {{'x': (1, 3)}}, not {profiles!r}"
        )
    return [[_read_range(*item) for item in profile.items()] for profile in each]
