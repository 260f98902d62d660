"""Giving a context the shapes and addresses of a run's tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ._arrays import Array, allocate, bits_of, from_memory, size_of, to_memory, with_type
from ._errors import InvalidArgumentError, UnsupportedError
from ._library import CData, Unchecked, callback, check, ffi, lib, text
from ._ports import TensorInfo
from ._tensors import View
from ._values import Shape, dims, encode, listed, shape_of, type_word


class Binding:
    """One input or output of a context."""

    def __init__(self, context: CData, info: TensorInfo, kind: str, shapes: Shapes) -> None:
        self.info, self.name, self.label = info, info.name, f'{kind} "{info.name}"'
        self._context, self._c_name, self._shapes = context, encode(info.name), shapes
        self._type = type_word(info.dtype)
        self._is_reordered = info.layout == "channels_last" and len(info.shape) > 2
        # Whether the engine's memory is that of a row-major NumPy array.
        self.is_plain = bits_of(self._type) >= 8 and not self._is_reordered

    def set_shape(self, shape: Shape) -> None:
        if self._shapes.inputs.get(self.name) != shape:
            self._shapes.outputs = self._shapes.inputs[self.name] = None
            check(lib.nb_context_set_input_shape(self._context, self._c_name, dims(shape)))
            self._shapes.inputs[self.name] = shape

    def set_values(self, value: Unchecked) -> None:
        array = with_type(with_type(value, self._type, self.label), "int64", self.label)
        self._shapes.outputs = None
        self.set_shape(array.shape)
        values = ffi.new("int64_t[]", array.ravel().tolist())
        check(lib.nb_context_set_input_values(self._context, self._c_name, values, len(values)))

    def set_address(self, address: CData) -> None:
        check(lib.nb_context_set_tensor_address(self._context, self._c_name, address))

    def set_allocator(self, function: CData) -> None:
        check(lib.nb_context_set_output_allocator(self._context, self._c_name, function, ffi.NULL))

    def _ask(self, function: CData) -> Shape:
        shape = ffi.new("nb_dims *")
        check(function(self._context, self._c_name, shape))
        return shape_of(shape)

    def next_shape(self) -> Shape:
        return self._ask(lib.nb_context_get_max_shape)

    def latest_shape(self) -> Shape:
        return self._ask(lib.nb_context_get_tensor_shape)

    # ---- Arrays on the host ----

    def host_memory(self, value: Unchecked) -> Array:
        """Sets an input's shape, and gives its values as the engine reads them."""
        if self.is_plain and type(value) is np.ndarray and value.dtype == self.info.dtype:
            flags = value.flags
            if flags.c_contiguous and flags.aligned:
                self.set_shape(value.shape)
                return value
        array = with_type(value, self._type, self.label)
        self.set_shape(array.shape)
        return to_memory(np.moveaxis(array, 1, -1) if self._is_reordered else array)

    def new_host_array(self, shape: Shape) -> Array:
        """The output itself if it is plain, and else its bytes, for `from_host_memory`."""
        return np.empty(shape, self.info.dtype) if self.is_plain else allocate(self._type, shape)

    def from_host_memory(self, memory: Array) -> Array:
        shape = self.latest_shape()
        memory = memory[: size_of(self._type, shape)]
        if not self._is_reordered:
            return from_memory(memory, self._type, shape)
        array = from_memory(memory, self._type, (shape[0], *shape[2:], shape[1]))
        return np.moveaxis(array, -1, 1)

    # ---- Other libraries' tensors ----

    def check(self, view: View, shape: Shape | None, layout: str) -> None:
        """An output has to have `shape`. An input has None, and sets its own."""
        if view.type != self._type:
            raise InvalidArgumentError(f"{self.label} is {self._type}, but was given {view.type}")
        if shape is None:
            self.set_shape(view.shape)
        elif view.shape != shape:
            raise InvalidArgumentError(
                f"{self.label} has the shape {shape} in this run, but was given {view.shape}"
            )
        elif not view.is_writable:
            raise InvalidArgumentError(f"{self.label} was given a tensor that cannot be written")
        if not view.is_dense(layout):
            order = "contiguous" if layout == "linear" else "contiguous with its channels last"
            raise InvalidArgumentError(
                f"{self.label} has to be {order}, but was given the shape {view.shape} with the "
                f"strides {view.strides or 'of a row-major array'}"
            )


class Shapes:
    """Those that the context has been given and has answered with, to spare the calls."""

    def __init__(self) -> None:
        self.inputs: dict[str, Shape | None] = {}
        self.outputs: dict[str, Shape] | None = None


class Bindings:
    """All of a context's."""

    def __init__(
        self,
        context: CData,
        inputs: Mapping[str, TensorInfo],
        outputs: Mapping[str, TensorInfo],
        has_states: bool,
    ) -> None:
        self._shapes, self._has_states = Shapes(), has_states
        self.inputs = {n: Binding(context, i, "input", self._shapes) for n, i in inputs.items()}
        self.outputs = {n: Binding(context, i, "output", self._shapes) for n, i in outputs.items()}
        self.late_outputs = [b for b in self.outputs.values() if b.info.depends_on_data]
        self.are_plain = not self.late_outputs and all(b.is_plain for b in self.outputs.values())
        self._has_branches = any(info.chooses_branch for info in inputs.values())

    def forget_shapes(self) -> None:
        self._shapes.inputs.clear()
        self._shapes.outputs = None

    def pair(self, inputs: Mapping[str, Any]) -> list[tuple[Binding, Any]]:
        """Sets the inputs that take values, and gives the others with their bindings."""
        if not isinstance(inputs, (dict, Mapping)):
            raise InvalidArgumentError(
                f"the inputs are a {type(inputs).__name__}; give a dict of {listed(self.inputs)}"
            )
        if inputs.keys() != self.inputs.keys():
            self._account_for_names(inputs)
        if self._has_states:  # they change shapes too
            self.forget_shapes()
        pairs = []
        for name, value in inputs.items():
            binding = self.inputs[name]
            if binding.info.takes_values:
                binding.set_values(value)
            else:
                pairs.append((binding, value))
        return pairs

    def _account_for_names(self, inputs: Mapping[str, Any]) -> None:
        """The library knows whether the branch that is taken does without a missing input."""
        if unknown := [name for name in inputs if name not in self.inputs]:
            raise InvalidArgumentError(
                f"the engine has no input {listed(unknown)}; it has {listed(self.inputs)}"
            )
        for binding in self.inputs.values():
            if binding.name in inputs:
                continue
            if binding.info.takes_values or not self._has_branches:
                raise InvalidArgumentError(f"{binding.label} is missing")
            binding.set_address(ffi.NULL)

    def known_outputs(self) -> dict[str, Shape]:
        """The shapes of those that follow from the inputs' shapes."""
        if self._shapes.outputs is None:
            known = (b for b in self.outputs.values() if not b.info.depends_on_data)
            self._shapes.outputs = {binding.name: binding.next_shape() for binding in known}
        return self._shapes.outputs

    def check_given_outputs(self, given: Mapping[str, Any], *, can_allocate: bool) -> None:
        if unknown := [name for name in given if name not in self.outputs]:
            raise InvalidArgumentError(
                f"the engine has no output {listed(unknown)}; it has {listed(self.outputs)}"
            )
        for name, binding in self.outputs.items():
            if binding.info.depends_on_data and not binding.is_plain:
                raise UnsupportedError(
                    f"{binding.label} depends on data, and is packed or has its channels last; "
                    "only run takes that"
                )
            if binding.info.depends_on_data and (name in given or not can_allocate):
                raise InvalidArgumentError(
                    f"data decides the shape of {binding.label}, so only allocate can make it"
                )
            if name not in given and not can_allocate:
                raise InvalidArgumentError(f"{binding.label} is missing; give it, or allocate")

    @contextlib.contextmanager
    def allocating(
        self, make: Callable[[Binding, int], tuple[Any, Any]]
    ) -> Iterator[dict[str, Any]]:
        """For one run, `make` gives an object and its address for the bytes of each late output.
        The dict gets the objects, but for those of no size."""
        rooms: dict[str, Any] = {}

        def make_room(user: object, name: CData, size: int) -> CData:
            rooms[text(name)], address = make(self.outputs[text(name)], size)
            return address

        function = callback("nb_output_allocator", make_room) if self.late_outputs else None
        for binding in self.late_outputs:  # every run sets them anew
            binding.set_allocator(function)
        yield rooms

    def finish_on_host(self, memories: Mapping[str, Array]) -> dict[str, Array]:
        """From what `new_host_array` and the allocator have made, to the outputs in their order."""
        outputs = {}
        for name, binding in self.outputs.items():
            memory = memories.get(name, np.empty(0, np.uint8))
            is_finished = binding.is_plain and not binding.info.depends_on_data
            outputs[name] = memory if is_finished else binding.from_host_memory(memory)
        return outputs


class Held:
    """Tensors that runs in flight may use, each piece of memory once."""

    MOST_TENSORS, MOST_BYTES = 256, 512 << 20

    def __init__(self) -> None:
        self.owners: dict[tuple[int, int], object] = {}  # by address and size

    def add(self, view: View) -> None:
        self.owners[view.address, size_of(view.type, view.shape)] = view.owner

    def is_burdened_by(self, run: Held) -> bool:
        """Whether the run brings new tensors, while too many that it does not use are held."""
        if run.owners.keys() <= self.owners.keys():
            return False
        idle = self.owners.keys() - run.owners.keys()
        return len(idle) >= self.MOST_TENSORS or sum(size for _, size in idle) >= self.MOST_BYTES
