"""A built network: loading, saving, running and refitting it."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _enums
from ._arrays import Array, Lent, allocate, as_array, from_memory, numpy_type, with_type
from ._context import Context
from ._errors import InvalidArgumentError
from ._library import (
    WORDS,
    CData,
    Unchecked,
    check,
    create,
    ffi,
    lib,
    optional_text,
    read_json,
    text,
)
from ._network import Model, Network
from ._ports import StateInfo, TensorInfo, read_states, read_tensors
from ._values import Converter, FilePath, Shape, call, encode, shape_of, type_word

Bounds = tuple[Shape, Shape, Shape]


@dataclass(frozen=True)
class WeightsInfo:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    why_fixed: str | None  # None if a refit can change the values


class Engine:
    """A built network, from `build` or `load`. It never changes, and threads may share it."""

    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    states: dict[str, StateInfo]  # by the names of their inputs

    def __init__(self, make: CData, *arguments: CData) -> None:
        self._pointer = create("nb_engine", lib.nb_engine_destroy, make, *arguments)
        self.inputs = read_tensors(self._pointer, inputs=True)
        self.outputs = read_tensors(self._pointer, inputs=False)
        self.states = read_states(self._pointer)
        self._has_profiles = lib.nb_engine_profile_count(self._pointer) > 1
        self._idle: list[Context] = []
        self._seeds = itertools.count()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.dtype}{list(info.shape)}" for info in side.values())
            for side in (self.inputs, self.outputs)
        )
        return f"<netbuild.Engine for {self.target}: {inputs} -> {outputs}>"

    @property
    def target(self) -> str:
        """Where it runs: "cpu" or "cuda"."""
        return WORDS["nb_target"][lib.nb_engine_target(self._pointer)]

    @property
    def device(self) -> int:
        """The number of its GPU; 0 on the CPU."""
        return lib.nb_engine_device(self._pointer)

    @property
    def metadata(self) -> dict[str, str]:
        """What the build was given, and what the ONNX model had."""
        count = lib.nb_engine_metadata_count(self._pointer)
        keys = (lib.nb_engine_metadata_key(self._pointer, index) for index in range(count))
        return {text(key): text(lib.nb_engine_get_metadata(self._pointer, key)) for key in keys}

    @functools.cached_property
    def profiles(self) -> list[dict[str, Bounds]]:
        """For each profile, each input's (min, opt, max): of its values if it `takes_values`, and
        else of its shape."""
        return [
            {name: self._bounds(profile, name) for name in [*self.inputs, *self.states]}
            for profile in range(lib.nb_engine_profile_count(self._pointer))
        ]

    def _takes_values(self, name: str) -> bool:
        return name in self.inputs and self.inputs[name].takes_values

    def _bounds(self, profile: int, name: str) -> Bounds:
        if self._takes_values(name):
            count = math.prod(self.inputs[name].shape)
            low, opt, high = (ffi.new("int64_t[]", count) for _ in range(3))
            get = lib.nb_engine_get_profile_values
            check(get(self._pointer, profile, encode(name), low, opt, high, count))
            return tuple(low), tuple(opt), tuple(high)
        low, opt, high = (ffi.new("nb_dims *") for _ in range(3))
        check(lib.nb_engine_get_profile_shape(self._pointer, profile, encode(name), low, opt, high))
        return shape_of(low), shape_of(opt), shape_of(high)

    def describe(self) -> dict[str, Any]:
        """The steps, tactics, memory and all else that `netbuild inspect --json` shows."""
        return read_json(lib.nb_engine_describe, self._pointer)

    def save(self, path: FilePath) -> None:
        """Replaces the file in one step: after a failure, an earlier file is still whole."""
        call(lib.nb_engine_save, self._pointer, path=path)

    def serialize(self) -> bytes:
        """What `save` would write."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.nb_engine_serialize(self._pointer, data, size))
        with ffi.gc(data[0], lib.nb_free) as memory:
            return bytes(ffi.buffer(memory, size[0]))

    # ---- Running ----

    def create_context(
        self,
        profile: int = 0,
        *,
        no_graphs: bool = False,
        check_finite: bool = False,
        cached_shapes: int | None = None,
        cached_addresses: int | None = None,
    ) -> Context:
        """Makes a context, with its scratch memory and its states.

        no_graphs: on CUDA, launch each step by itself, for tools that cannot see into graphs.
        check_finite: raise WrongResultError at the first step that makes a NaN or an infinity.
        cached_shapes, cached_addresses: the sizes of its caches; see `Context.cache_counts`.
        """
        options = {
            "profile": profile,
            "no_graphs": no_graphs,
            "check_finite": check_finite,
            "cached_shapes": cached_shapes,
            "cached_addresses": cached_addresses,
        }
        return Context(self, options)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs one inference on arrays in host memory, and returns new arrays; see `Context.run`.

        Threads may call it at once: the engine keeps a context for each call that overlaps. Of the
        profiles that take the inputs, it uses the smallest.
        """
        context = self._borrow(inputs)
        try:
            return context.run(inputs)
        finally:
            self._idle.append(context)

    def _borrow(self, inputs: Mapping[str, Any]) -> Context:
        """A context that no other thread has, until it is put back among the idle ones."""
        chooses = self._has_profiles and isinstance(inputs, Mapping)
        profile = self._profile_for(inputs) if chooses else 0
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._make_spare_context()
        if context.profile != profile:
            context.profile = profile
        return context

    def _make_spare_context(self) -> Context:
        if self.states:
            raise InvalidArgumentError(
                "the engine has states, which a context keeps; run one from create_context()"
            )
        context = self.create_context()
        context.set_seed(next(self._seeds))
        return context

    @functools.cached_property
    def _smallest_first(self) -> list[int]:
        sizes = [sum(math.prod(high) for *_, high in each.values()) for each in self.profiles]
        return sorted(range(len(sizes)), key=sizes.__getitem__)

    def _profile_for(self, inputs: Mapping[str, Any]) -> int:
        """If none takes all inputs, the largest of those that come nearest. Its run may ignore the
        others, in a branch that is not taken, and else explains what is wrong."""
        given = {name: self._numbers(name, value) for name, value in inputs.items()}
        nearest = []
        for index in self._smallest_first:
            outside = {
                name
                for name, (low, _, high) in self.profiles[index].items()
                for least, number, most in zip(low, given.get(name, ()), high, strict=False)
                if not least <= number <= most
            }
            if not outside:
                return index
            nearest.append(((sum(map(self._takes_values, outside)), len(outside)), index))
        return min(reversed(nearest), key=lambda each: each[0])[1]

    def _numbers(self, name: str, value: Unchecked) -> Iterable[Any]:
        """Those that a profile limits."""
        if self._takes_values(name):
            return as_array(value, f'input "{name}"').ravel()
        return (value if hasattr(value, "shape") else as_array(value, f'input "{name}"')).shape

    def run_self_test(self, tolerance: float | None = None) -> float:
        """Runs the sample that the build was given as `self_test`, and returns the largest error.
        Raises WrongResultError if the engine no longer gives its outputs."""
        result, options = ffi.new("nb_self_test_result *"), {"tolerance": tolerance}
        call(lib.nb_engine_run_self_test, self._pointer, options=options, result=result)
        return result.largest_error

    # ---- Refitting ----

    @functools.cached_property
    def weights(self) -> dict[str, WeightsInfo]:
        """The named weights; none unless the engine was built as refittable."""
        found, info = {}, ffi.new("nb_weights_info *")
        for index in range(lib.nb_engine_weights_count(self._pointer)):
            check(lib.nb_engine_get_weights_info(self._pointer, index, info))
            name, dtype = text(info.name), numpy_type(WORDS["nb_type"][info.type])
            why_fixed = optional_text(info.why_fixed)
            found[name] = WeightsInfo(name, dtype, shape_of(info.shape), why_fixed)
        return found

    def _create_refitter(self) -> CData:
        return create("nb_refitter", lib.nb_refitter_destroy, lib.nb_refitter_create, self._pointer)

    def _find_weights(self, name: str) -> WeightsInfo:
        call(lib.nb_engine_find_weights, self._pointer, name=name, index=ffi.new("int32_t *"))
        return self.weights[name]

    def read_weights(self, name: str) -> Array:
        """A copy of named weights, as they were before any folding."""
        refitter, info = self._create_refitter(), self._find_weights(name)
        memory = allocate(type_word(info.dtype), info.shape)
        room = {"values": ffi.from_buffer(memory), "size": memory.size}
        call(lib.nb_refitter_get_named_weights, refitter, name=name, **room)
        return from_memory(memory, type_word(info.dtype), info.shape)

    def refit(
        self,
        weights: Mapping[str, ArrayLike] | Network | Model,
        *,
        metadata: Mapping[str, str | None] | None = None,
    ) -> Engine:
        """Returns a new engine with other weights and the same tactics. This one is unchanged.

        `weights` is some of them by name, or a Network or an ONNX model that differs only in them.
        """
        refitter = self._create_refitter()
        if isinstance(weights, Mapping):
            for name, given in weights.items():
                word = type_word(self._find_weights(name).dtype)
                array = Lent(with_type(given, word, f'weights "{name}"'))
                call(lib.nb_refitter_set_named_weights, refitter, name=name, **array.fields())
        else:
            network = weights if isinstance(weights, Network) else self._import_likewise(weights)
            with network._claim():
                check(lib.nb_refitter_set_from_network(refitter, network._pointer))
        for key, value in (metadata or {}).items():
            call(lib.nb_refitter_set_metadata, refitter, key=key, **{f'metadata "{key}"': value})
        return Engine(lib.nb_refitter_refit, refitter)

    def _import_likewise(self, model: Model) -> Network:
        network = Network()
        shapes = [
            {name: bounds for name, bounds in profile.items() if not self._takes_values(name)}
            for profile in self.profiles
        ]
        network.import_onnx(model, shapes=shapes)
        for state in self.states.values():
            network.declare_state(state.output, state.input)
        return network


def load(
    source: FilePath | bytes | bytearray | memoryview,
    *,
    target: _enums.Target | None = None,
    device: int | None = None,
    threads: int | None = None,
    strict: bool = False,
    ignore_code: bool = False,
    inspect_only: bool = False,
    map_file: bool = False,
) -> Engine:
    """Loads an engine from a file or from its bytes, neither of which is needed afterwards.

    target, device: the defaults are the target that it was built for, and the current GPU.
    threads: of the CPU target. The default is one for each core.
    strict: refuse another target, and tactics other than the saved ones.
    ignore_code: compile the kernels, rather than trust the machine code in the file.
    inspect_only: touch no device. The engine can be described, but not run.
    map_file: map the file, so that processes share its pages. It must then not be written to.
    """
    fields = {
        "target": target,
        "device": device,
        "threads": threads,
        "strict": strict,
        "ignore_code": ignore_code,
        "inspect_only": inspect_only,
        "map_file": map_file,
    }
    converter = Converter()
    options = converter.convert(ffi.typeof("nb_load_options *"), fields, "options")
    if isinstance(source, str | os.PathLike):
        return Engine(lib.nb_engine_load, encode(source), options)
    data = ffi.from_buffer(source)
    return Engine(lib.nb_engine_deserialize, data, len(data), options)
