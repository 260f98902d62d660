"""What an engine says of its inputs, outputs and states."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import numpy_type
from ._library import WORDS, CData, check, ffi, lib, optional_text, text
from ._values import Shape, shape_of


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    shape: Shape  # -1 where the extent varies
    layout: str  # "linear", or "channels_last": axis 1 is innermost in memory
    axis_names: tuple[str | None, ...]
    takes_values: bool  # an input that decides a shape or a branch, and so is read on the host
    chooses_branch: bool
    depends_on_data: bool  # an output whose shape is known only after a run
    updates: str | None  # the input whose memory this output may share


@dataclass(frozen=True)
class StateInfo:
    input: str
    output: str
    dtype: np.dtype[Any]
    capacity: Shape
    growing_axis: int | None  # the one whose extent a run changes


def read_tensors(engine: CData, *, inputs: bool) -> dict[str, TensorInfo]:
    found, info = {}, ffi.new("nb_io_info *")
    for index in range(lib.nb_engine_io_count(engine)):
        check(lib.nb_engine_get_io_info(engine, index, info))
        if info.is_input == inputs:
            found[text(info.name)] = TensorInfo(
                name=text(info.name),
                dtype=numpy_type(WORDS["nb_type"][info.type]),
                shape=shape_of(info.shape),
                layout=WORDS["nb_layout"][info.layout],
                axis_names=tuple(map(optional_text, info.axis_names[0 : info.shape.rank])),
                takes_values=info.decides_shape or info.chooses_branch,
                chooses_branch=info.chooses_branch,
                depends_on_data=info.depends_on_data,
                updates=optional_text(info.updates),
            )
    return found


def read_states(engine: CData) -> dict[str, StateInfo]:
    found, info = {}, ffi.new("nb_state_info *")
    for index in range(lib.nb_engine_state_count(engine)):
        check(lib.nb_engine_get_state_info(engine, index, info))
        found[text(info.input)] = StateInfo(
            input=text(info.input),
            output=text(info.output),
            dtype=numpy_type(WORDS["nb_type"][info.type]),
            capacity=shape_of(info.capacity),
            growing_axis=info.growing_axis if info.growing_axis >= 0 else None,
        )
    return found
