"""Defining a network, layer by layer or from an ONNX model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from . import _enums
from ._arrays import Array, Lent, TypeLike, as_array, numpy_type, with_type
from ._errors import InvalidArgumentError
from ._layers import Layers
from ._library import (
    WORDS,
    CData,
    Exclusive,
    Unchecked,
    check,
    create,
    failure,
    ffi,
    lib,
    read_json,
    text,
)
from ._profiles import Profiles, read_profiles
from ._values import Converter, FilePath, Shape, call, encode, listed, shape_of, type_word


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Model = FilePath | bytes | ModelProto
Results = Any  # a tensor or a tuple of them, as the layer's own method declares


class Tensor:
    """A value in a network, which it keeps alive."""

    def __init__(self, network: Network, pointer: CData) -> None:
        self._network, self._pointer = network, pointer

    @property
    def shape(self) -> Shape:
        """An extent that is not known until run time is -1."""
        with self._network._claim():
            return shape_of(lib.nb_tensor_shape(self._pointer))

    @property
    def dtype(self) -> np.dtype[Any]:
        with self._network._claim():
            return numpy_type(WORDS["nb_type"][lib.nb_tensor_type(self._pointer)])

    @property
    def layer(self) -> Layer:
        """The layer that made it."""
        with self._network._claim():
            return Layer(self._network, lib.nb_tensor_layer(self._pointer))

    def add_name(self, name: str) -> None:
        """For `Network.find_tensor`. A constant's name is also that of its weights in a refit."""
        with self._network._claim():
            call(lib.nb_tensor_add_name, self._pointer, name=name)

    def __repr__(self) -> str:
        return f"<netbuild.Tensor {self.dtype}{list(self.shape)} of {self.layer.name}>"


class Layer:
    def __init__(self, network: Network, pointer: CData) -> None:
        self._network, self._pointer = network, pointer

    @property
    def name(self) -> str:
        """It appears in messages and descriptions, and need not be unique."""
        with self._network._claim():
            return text(lib.nb_layer_name(self._pointer))

    @name.setter
    def name(self, name: str) -> None:
        with self._network._claim():
            call(lib.nb_layer_set_name, self._pointer, name=name)

    def set_precision(self, precision: _enums.Precision) -> None:
        """Pins the precision of its arithmetic and of its output, whatever the build's is."""
        with self._network._claim():
            call(lib.nb_layer_set_precision, self._pointer, precision=precision)


Operand = Tensor | ArrayLike
# An activation alone, or with its alpha and beta.
GateActivation = _enums.Activation | tuple[_enums.Activation, float | None, float | None]


class LoopOutput(NamedTuple):
    """With `carried`, that tensor takes `value` in the next iteration, and the result is its last
    value. Otherwise the result is each iteration's `value`, stacked along a new `axis`, or if
    it `concatenates`, joined along its own."""

    value: Tensor
    carried: Tensor | None = None
    axis: int = 0
    reverse: bool = False
    concatenates: bool = False


# The operands that hold a layer's values, as against its indices, shapes and conditions.
_VALUES = {"a", "b", "yes", "no", "input", "inputs", "data", "cache", "update", "updates", "value"}
_VALUES |= {"kernel", "bias", "scale", "shift", "power", "slope"}
_VALUES |= {"low", "high", "mean", "deviation", "variance"}


def _has_type(value: object) -> bool:
    """What np.sqrt(2) gives is one of Python's floats, and counts as such."""
    return hasattr(value, "dtype") and not isinstance(value, float)


class _Operands(Converter):
    """Makes constants of the arrays and numbers among a call's tensors.

    An array keeps its type. Among the operands that hold values, Python's numbers take the type of
    the first one that has a type. Elsewhere they are int64 or float32.
    """

    def __init__(self, network: Network, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self._network, self.results = network, list[Any]()
        values = [value for name, value in arguments.items() if name in _VALUES]
        self._typed = [v for v in [*values, *arguments.get("inputs", ())] if _has_type(v)]

    def convert(self, ctype: CData, value: Unchecked, name: str) -> CData:
        if ctype is ffi.typeof("nb_tensor **") and value is None:
            self.results.append(self.new(ctype))
            return self.results[-1]
        if ctype is not ffi.typeof("nb_tensor *") or value is None:
            return super().convert(ctype, value, name)
        if not isinstance(value, Tensor):
            value = self._network.add_constant(value, self._type_for(value, name))
        if value._network is not self._network:
            raise InvalidArgumentError("the tensor belongs to another network")
        return value._pointer

    def _type_for(self, value: Unchecked, name: str) -> TypeLike | None:
        if _has_type(value) or name not in _VALUES or not self._typed:
            return None
        like = type_word(self._typed[0].dtype)
        is_fraction = as_array(value, "the operand").dtype.kind == "f"
        is_stored = like.startswith(("float8_", "float6_", "float4_"))  # a scale has no such type
        return None if is_stored or (is_fraction and "float" not in like) else like


def _activation_options(activation: Unchecked, alpha: Unchecked, beta: Unchecked) -> dict[str, Any]:
    """C takes both numbers or neither, so one that is left out gets its usual value here."""
    if alpha is None and beta is None:
        return {}
    usual = [*_enums.USUAL_ALPHA_AND_BETA.get(activation, ()), 0, 0]
    return {
        "alpha": usual[0] if alpha is None else alpha,
        "beta": usual[1] if beta is None else beta,
    }


def _gate_activations(
    cell: Unchecked, direction: Unchecked, given: Sequence[Any]
) -> list[dict[str, Any]]:
    count = {"gru": 2, "lstm": 3}.get(cell, 1) * (2 if direction == "both" else 1)
    if isinstance(given, str) or len(given) != count:
        raise InvalidArgumentError(f"activations: this layer takes {count}, not {given!r}")
    triples = [(item, None, None) if isinstance(item, str) else item for item in given]
    return [{"activation": item[0], "options": _activation_options(*item)} for item in triples]


class Network(Layers):
    """A network under definition. It belongs to one thread at a time.

    Each `add_` method returns its output, whose shape is already inferred. Where it takes a tensor,
    it also takes an array, a list or a number, which becomes a constant. One that fails raises, and
    leaves the network usable. A negative axis counts from the end, and operands broadcast as
    NumPy's do.

    With `allow_out_of_range`, an index outside its axis gives zeros, where it would be an error.
    """

    def __init__(self, *, allow_out_of_range: bool = False) -> None:
        self._pointer = create("nb_network", lib.nb_network_destroy, lib.nb_network_create)
        self._claim = Exclusive("network")
        self._call(lib.nb_network_allow_out_of_range, allow_out_of_range=allow_out_of_range)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Any]:
        """An exception takes the place of the error that would stick to the network."""
        with self._claim():
            try:
                yield self._pointer
            finally:
                lib.nb_network_clear_error(self._pointer)

    def _call(self, function: CData, /, **arguments: Unchecked) -> None:
        operands = _Operands(self, {})
        converted = operands.arguments(function, arguments)
        with self._changing() as network:
            check(function(network, *converted))

    def _add(self, function: str, /, **arguments: Unchecked) -> Results:
        """Returns the layer's result, and with it those of its out parameters."""
        operands, options = _Operands(self, arguments), arguments.get("options", {})
        further = arguments.pop("further_outputs", None)
        asked = {name: operands.new("nb_tensor **") for name in further or ()}
        options |= asked
        if function == "nb_network_add_activation":
            arguments["options"] = _activation_options(arguments["activation"], **options)
        if options.get("activations") is not None:
            gates = arguments["cell"], options["direction"], options["activations"]
            options["activations"] = _gate_activations(*gates)
        converted = operands.arguments(getattr(lib, function), arguments)
        with self._changing() as network:
            first = getattr(lib, function)(network, *converted)
            check(lib.nb_network_status(network))
        rest = [*operands.results, *(asked[name] for name in further or ())]
        if not all(pointer[0] for pointer in rest):
            raise InvalidArgumentError(f"this layer does not make all of {listed(asked)}")
        tensors = Tensor(self, first), *(Tensor(self, pointer[0]) for pointer in rest)
        return tensors if rest or further is not None else tensors[0]

    def _tensors(self, pointers: CData) -> list[Tensor]:
        return [Tensor(self, pointer) for pointer in pointers]

    # ---- Inputs, constants and outputs ----

    def add_input(self, name: str, dtype: TypeLike, shape: Sequence[int | str]) -> Tensor:
        """An extent of -1 is dynamic, and so is a name. Extents of one name have to agree."""
        return self._add(
            "nb_network_add_input_with_names",
            name=name,
            dtype=dtype,
            shape=[-1 if isinstance(extent, str) else extent for extent in shape],
            axis_names=[extent if isinstance(extent, str) else None for extent in shape],
        )

    def add_constant(
        self, values: ArrayLike, dtype: TypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """Copies `values`. With no `dtype`, an array keeps its own, and Python's floats are
        float32. A refit finds the weights by `name`."""
        array = as_array(values, "the constant")
        if dtype is None and not _has_type(values) and array.dtype.kind == "f":
            dtype = "float32" if array.size else "int64"
        if dtype is not None:
            array = with_type(array, type_word(dtype), "the constant")
        tensor: Tensor = self._add("nb_network_add_constant", **Lent(array).fields())
        if name is not None:
            tensor.layer.name = name
        return tensor

    def mark_output(self, tensor: Tensor, name: str) -> None:
        """Any tensor can be an output, under several names too."""
        self._call(lib.nb_network_mark_output, tensor=tensor, name=name)

    def set_io_format(
        self, name: str, dtype: TypeLike | None = None, layout: _enums.Layout = "linear"
    ) -> None:
        """Gives the caller's array for an input or output another type or layout."""
        number = ffi.cast("nb_type", lib.NB_TYPE_NONE) if dtype is None else dtype
        self._call(lib.nb_network_set_io_format, name=name, dtype=number, layout=layout)

    def declare_state(self, output: str, input: str) -> None:
        """Has an output feed an input in a context's next run. A `*` in both names stands for the
        same text, as in `declare_state("present.*", "past_key_values.*")`."""
        self._call(lib.nb_network_declare_state, output=output, input=input)

    def _ports(self, count: CData, name: CData, tensor: CData) -> dict[str, Tensor]:
        with self._claim():
            return {
                text(name(self._pointer, index)): Tensor(self, tensor(self._pointer, index))
                for index in range(count(self._pointer))
            }

    @property
    def inputs(self) -> dict[str, Tensor]:
        return self._ports(
            lib.nb_network_input_count, lib.nb_network_input_name, lib.nb_network_input
        )

    @property
    def outputs(self) -> dict[str, Tensor]:
        return self._ports(
            lib.nb_network_output_count, lib.nb_network_output_name, lib.nb_network_output
        )

    def find_tensor(self, name: str) -> Tensor:
        """The latest of this name, which may be any of an imported model's."""
        with self._claim():
            if not (pointer := lib.nb_network_find_tensor(self._pointer, encode(name))):
                raise failure(lib.NB_ERROR_INVALID_ARGUMENT)
        return Tensor(self, pointer)

    def set_layer_precision(self, pattern: str, precision: _enums.Precision) -> None:
        """Pins every layer whose name matches `pattern`, in which `*` stands for any text."""
        self._call(lib.nb_network_set_layer_precision, pattern=pattern, precision=precision)

    def describe(self) -> dict[str, Any]:
        """The inputs, outputs and layers."""
        with self._claim():
            return read_json(lib.nb_network_describe, self._pointer)

    # ---- Conditionals and loops ----

    def begin_if(self, condition: Operand) -> None:
        """Opens the branch that runs if `condition`, one bool, holds."""
        self._call(lib.nb_network_begin_if, condition=condition)

    def begin_else(self, values: Sequence[Operand]) -> None:
        """Closes that branch with what it gives, and opens the other."""
        self._call(lib.nb_network_begin_else, values=values, count=len(values))

    def end_if(self, values: Sequence[Operand]) -> list[Tensor]:
        """Closes the other branch, which gives as many values, and returns the results."""
        results = ffi.new("nb_tensor *[]", len(values))
        self._call(lib.nb_network_end_if, values=values, count=len(values), results=results)
        return self._tensors(results)

    def end_loop(
        self, outputs: Sequence[LoopOutput], condition: Operand | None = None
    ) -> list[Tensor]:
        """Closes the innermost loop, and returns a result for each output. `condition`, one bool,
        says whether another iteration may run."""
        results = ffi.new("nb_tensor *[]", len(outputs))
        self._call(
            lib.nb_network_end_loop,
            condition=condition,
            outputs=[output._asdict() for output in outputs],
            count=len(outputs),
            results=results,
        )
        return self._tensors(results)

    # ---- Plugins and models ----

    def add_plugin(
        self,
        name: str,
        inputs: Sequence[Operand],
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        version: int | None = None,
        output_count: int = 1,
    ) -> list[Tensor]:
        """Adds a layer of a plugin that `load_plugins` has registered, and returns its outputs.

        As in ONNX, parameters that are Python's numbers are int64 or float32, and text is uint8.
        """
        lent = {key: Lent(_parameter(key, value)) for key, value in (parameters or {}).items()}
        items = [{"name": key, **array.fields()} for key, array in lent.items()]
        outputs = ffi.new("nb_tensor *[]", max(output_count, 1))
        options = {
            "version": version,
            "parameters": {"items": items, "count": len(items)},
            "output_count": output_count,
            "outputs": outputs,
        }
        self._add(
            "nb_network_add_plugin", name=name, inputs=inputs, count=len(inputs), options=options
        )
        return self._tensors(outputs)

    def import_onnx(
        self,
        model: Model,
        *,
        shapes: Profiles | None = None,
        frozen: Mapping[str, ArrayLike] | None = None,
        bindings: Mapping[str, Tensor] | None = None,
        data_folder: FilePath | None = None,
        map_external_data: bool = False,
    ) -> None:
        """Adds the inputs, layers and outputs of a model: a file, its bytes, or a ModelProto.

        shapes: those that the build will be given. An extent that has one value in them becomes
            that number, which some models need.
        frozen: values for inputs that are to become constants, of exactly their types.
        bindings: tensors of this network that take the place of inputs of the model.
        data_folder: where external data is read from. The default is the model file's.
        map_external_data: map those files rather than copy them. They must then not change.

        After a failure, what was imported up to then stays in the network.
        """
        lent = {key: Lent(as_array(value, f'"{key}"')) for key, value in (frozen or {}).items()}
        samples = [{"name": key, **array.fields()} for key, array in lent.items()]
        bound = [{"name": key, "tensor": tensor} for key, tensor in (bindings or {}).items()]
        ranges = [item for profile in read_profiles(shapes) for item in profile]
        options = {
            "samples": samples,
            "sample_count": len(samples),
            "bindings": bound,
            "binding_count": len(bound),
            "ranges": sorted(ranges, key=lambda item: item["name"]),
            "range_count": len(ranges),
            "data_folder": data_folder,
            "map_external_data": map_external_data,
        }
        if isinstance(model, str | os.PathLike):
            return self._call(lib.nb_network_import_onnx, path=model, options=options)
        data = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidArgumentError(
                f"a {type(model).__name__} is no ONNX model: give a path, bytes or a ModelProto, "
                "or for a torch module call netbuild.compile"
            )
        buffer = ffi.from_buffer(data)
        function = lib.nb_network_import_onnx_memory
        return self._call(function, data=buffer, size=len(buffer), options=options)


def _parameter(name: str, value: Unchecked) -> Array:
    if isinstance(value, str | bytes):
        return np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)
    array = as_array(value, f'parameter "{name}"')
    is_plain_float = array.dtype.kind == "f" and not _has_type(value)
    return with_type(array, "float32", f'parameter "{name}"') if is_plain_float else array
