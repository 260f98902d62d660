"""Running an engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, Lent, allocate, from_memory, with_type
from ._bindings import Binding, Bindings, Held
from ._errors import InvalidArgumentError
from ._library import CData, Exclusive, Unchecked, check, create, ffi, lib
from ._tensors import stream_handle, view_of
from ._values import Converter, Shape, call, encode, listed, shape_of, type_word

if TYPE_CHECKING:
    from ._engine import Engine

Allocator = Callable[[Shape, np.dtype[Any]], Any]


class CacheCounts(NamedTuple):
    shape_misses: int
    shape_evictions: int
    address_misses: int
    address_evictions: int


def _destroy(held: Held, context: CData) -> None:
    lib.nb_context_destroy(context)  # it waits for the runs
    held.owners.clear()


class Context:
    """What changes between runs: the profile, the states, and the memory for intermediate tensors.

    It comes from `Engine.create_context`, and belongs to one thread at a time. Its runs happen one
    after another, so for runs that overlap, make a context for each.
    """

    def __init__(self, engine: Engine, options: Mapping[str, Any]) -> None:
        converter, self._held = Converter(), Held()
        self._pointer = create(
            "nb_context",
            functools.partial(_destroy, self._held),
            lib.nb_context_create,
            engine._pointer,
            converter.convert(ffi.typeof("nb_context_options *"), options, "options"),
        )
        # The library keeps the engine alive. A reference from here would make a cycle.
        self._claim = Exclusive("context")
        self._bindings = Bindings(self._pointer, engine.inputs, engine.outputs, bool(engine.states))
        self._states = engine.states | {state.output: state for state in engine.states.values()}
        self._gpu = engine.device if engine.target == "cuda" else None
        self._profile: int = options["profile"]

    def _call(self, function: CData, /, **arguments: Unchecked) -> None:
        with self._claim():
            call(function, self._pointer, **arguments)

    @property
    def profile(self) -> int:
        """The number of the optimization profile that runs use. It can be set."""
        return self._profile

    @profile.setter
    def profile(self, profile: int) -> None:
        with self._claim():
            self._bindings.forget_shapes()
            call(lib.nb_context_set_profile, self._pointer, profile=profile)
            self._profile = profile

    @property
    def cache_counts(self) -> CacheCounts:
        """A context keeps its work for the latest shapes, and on CUDA a graph for the latest
        addresses at each of those. Evictions that go on show a cache that is too small."""
        counts = ffi.new("nb_cache_counts *")
        self._call(lib.nb_context_get_cache_counts, counts=counts)
        return CacheCounts(*(getattr(counts, name) for name in CacheCounts._fields))

    def set_seed(self, seed: int) -> None:
        """Starts the values of the random layers anew. A new context has the seed 0."""
        self._call(lib.nb_context_set_seed, seed=seed)

    def set_memory_limit(self, size: int) -> None:
        """The most bytes for tensors whose sizes come from data with no bound: 4 GiB at first. A
        run that needs more raises OutOfMemoryError. The call frees what was kept for them."""
        self._call(lib.nb_context_set_memory_limit, size=size)

    def set_iteration_limit(self, count: int) -> None:
        """A run raises CancelledError if a loop needs more. 0, the default, is no limit."""
        self._call(lib.nb_context_set_iteration_limit, count=count)

    # ---- Running ----

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs one inference on arrays in host memory, on any target, and returns new arrays.

        An input may have any strides. One of another type is converted, unless a value would change
        by more than rounding.
        """
        bindings, kept, outputs = self._bindings, [], {}
        with self._claim():
            for binding, value in bindings.pair(inputs):
                kept.append(ffi.from_buffer(binding.host_memory(value)))
                binding.set_address(kept[-1])
            for name, shape in bindings.known_outputs().items():
                binding = bindings.outputs[name]
                outputs[name] = binding.new_host_array(shape)
                binding.set_address(ffi.from_buffer(outputs[name]))
            if bindings.are_plain:
                check(lib.nb_context_execute_host(self._pointer))
            else:
                with bindings.allocating(_host_room) as rooms:
                    check(lib.nb_context_execute_host(self._pointer))
                outputs = bindings.finish_on_host(outputs | rooms)
            self._held.owners.clear()  # earlier runs have ended too
        return outputs

    def execute_async(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None = None,
        *,
        stream: Unchecked = None,
        allocate: Allocator | None = None,
    ) -> dict[str, Any]:
        """Enqueues one inference on the engine's own device, with no copy, and returns its outputs.

        inputs, outputs: tensors that have DLPack or `__cuda_array_interface__`, of exactly the
            engine's types, and dense in its layouts. An input that `takes_values` is a host array.
        stream: one of torch or CuPy, or a cudaStream_t as an integer. On the CPU target there is
            none, and the call returns when the outputs are written.
        allocate: a function of (shape, dtype) that makes the outputs which were not given. One that
            `depends_on_data` always comes from it: it is asked for a vector, which is reshaped.

        The context holds the tensors until their run has ended, and lets go in `synchronize`. If
        512 MiB or 256 tensors of earlier runs gather before that, a run with new ones waits first.
        """
        if self._gpu is None and stream is not None:
            raise InvalidArgumentError("the engine runs on the CPU, which takes no stream")
        handle = 0 if self._gpu is None else stream_handle(stream)
        bindings, results, used = self._bindings, dict(outputs or {}), Held()
        bindings.check_given_outputs(results, can_allocate=allocate is not None)

        def take(binding: Binding, tensor: Unchecked, shape: Shape | None, layout: str) -> CData:
            view = view_of(tensor, self._gpu, handle, binding.label)
            binding.check(view, shape, layout)
            used.add(view)
            return ffi.cast("void *", view.address)

        def make_room(binding: Binding, size: int) -> tuple[Any, Any]:
            assert allocate
            shape = (size // binding.info.dtype.itemsize,)
            tensor = allocate(shape, binding.info.dtype)
            return tensor, take(binding, tensor, shape, "linear")

        with self._claim():
            for binding, tensor in bindings.pair(inputs):
                binding.set_address(take(binding, tensor, None, binding.info.layout))
            for name, shape in bindings.known_outputs().items():
                binding = bindings.outputs[name]
                if allocate and name not in results:
                    results[name] = allocate(shape, binding.info.dtype)
                binding.set_address(take(binding, results[name], shape, binding.info.layout))
            if self._held.is_burdened_by(used):
                self._synchronize()
            try:
                with bindings.allocating(make_room) as rooms:
                    check(
                        lib.nb_context_execute_async(self._pointer, ffi.cast("nb_stream", handle))
                    )
            finally:  # a run that fails may have started
                if self._gpu is not None:
                    self._held.owners |= used.owners
            for binding in bindings.late_outputs:
                room = rooms[binding.name] if binding.name in rooms else make_room(binding, 0)[0]
                results[binding.name] = room.reshape(binding.latest_shape())
        return {name: results[name] for name in bindings.outputs}

    def output_shapes(self, inputs: Mapping[str, Any]) -> dict[str, Shape]:
        """The shapes that the next run's outputs will have, but for those that depend on data.

        `inputs` has each input's shape, or the values of one that `takes_values`.
        """
        with self._claim():
            for binding, shape in self._bindings.pair(inputs):
                binding.set_shape(tuple(shape))
            return dict(self._bindings.known_outputs())

    def synchronize(self) -> None:
        """Waits for the context's runs, and lets go of their tensors. Raises if one of them has met
        an index out of range."""
        with self._claim():
            self._synchronize()

    def _synchronize(self) -> None:
        status = lib.nb_context_synchronize(self._pointer)
        try:
            check(status)
        finally:
            self._held.owners.clear()

    # ---- States, which go by the name of their input or output. None is all of them. ----

    def _state_type(self, name: str) -> str:
        if name not in self._states:
            names = listed(dict.fromkeys(state.input for state in self._states.values()))
            raise InvalidArgumentError(f'the engine has no state "{name}"; it has {names}')
        return type_word(self._states[name].dtype)

    def reset_state(self, name: str | None = None) -> None:
        """Makes a state as it is in a new context."""
        self._call(lib.nb_context_reset_state, name=name)

    def read_state(self, name: str) -> Array:
        """Waits for the context's runs, and returns a copy of a state."""
        word, found = self._state_type(name), ffi.new("nb_dims *")
        c_name = encode(self._states[name].input)
        with self._claim():
            check(lib.nb_context_get_tensor_shape(self._pointer, c_name, found))
            memory = allocate(word, shape_of(found))
            check(
                lib.nb_context_read_state(
                    self._pointer, c_name, ffi.from_buffer(memory), memory.size
                )
            )
        return from_memory(memory, word, shape_of(found))

    def write_state(self, name: str, values: ArrayLike) -> None:
        """Gives a state these values, and their shape."""
        array = Lent(with_type(values, self._state_type(name), f'state "{name}"'))
        self._call(lib.nb_context_write_state, name=name, shape=array.shape, data=array.data)

    def truncate_state(self, length: int, name: str | None = None) -> None:
        """Keeps the first `length` positions along a state's growing axis."""
        self._call(lib.nb_context_truncate_state, name=name, length=length)

    def reorder_state(
        self,
        order: Sequence[int],
        axis: int = 0,
        name: str | None = None,
        *,
        stream: Unchecked = None,
    ) -> None:
        """Item i along `axis` becomes what item `order[i]` was, as a beam search needs."""
        handle = ffi.cast("nb_stream", 0 if stream is None else stream_handle(stream))
        function = lib.nb_context_reorder_state
        self._call(function, name=name, axis=axis, order=order, count=len(order), stream=handle)


def _host_room(binding: Binding, size: int) -> tuple[Any, Any]:
    memory = allocate("uint8", (size,))
    return memory, ffi.from_buffer(memory)
