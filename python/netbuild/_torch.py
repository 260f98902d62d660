"""A PyTorch module as an engine, through ONNX. torch is imported only when this is used."""

from __future__ import annotations

import contextlib
import inspect
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array, numpy_type
from ._builder import build
from ._engine import Engine
from ._errors import InvalidArgumentError, UnavailableError, UnsupportedError
from ._export import Ranges, Torch, call_aside, export, resized
from ._library import Unchecked, lib
from ._profiles import Profiles, read_profiles
from ._values import Shape, listed, type_word

_CONSTANTS = (type(None), bool, int, float, str)


def _to_numpy(tensor: Torch) -> Array:
    """By way of its bits, since torch makes no NumPy array of bfloat16."""
    import torch

    bits = tensor.detach().cpu().resolve_neg().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return bits.numpy().view(numpy_type(type_word(tensor.dtype)))


def _torch_type(dtype: np.dtype[Any]) -> Torch:
    import torch

    return getattr(torch, dtype.name)


def _to_torch(array: Array) -> Torch:
    import torch

    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(_torch_type(array.dtype))


class _Signature:
    """Names the arguments of a call as the parameters of `forward` do."""

    def __init__(self, module: Torch) -> None:
        self._signature = inspect.signature(module.forward)

    def name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named: dict[str, Torch] = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            kind = self._signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                named |= {f"{name}_{index}": item for index, item in enumerate(value)}
            else:
                named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return named


class CompiledModule:
    """Takes the arguments that the module was compiled with, and returns what the module does.

    The results lie where the first tensor does. Tensors on the engine's GPU are not copied, and the
    run is enqueued on torch's current stream. Threads may call it at once. It has no gradients.
    """

    engine: Engine

    def __init__(
        self,
        engine: Engine,
        signature: _Signature,
        examples: Mapping[str, Any],
        outputs: Sequence[str | None],
        structure: Torch,
    ) -> None:
        self.engine, self._signature = engine, signature
        self._names = list(examples)
        self._constants = {n: v for n, v in examples.items() if isinstance(v, _CONSTANTS)}
        self._outputs, self._structure = outputs, structure

    def __call__(self, *args: Torch, **kwargs: Torch) -> Torch:
        import torch
        from torch.utils import _pytree

        named = self._signature.name(args, kwargs)
        if set(named) != set(self._names):
            raise InvalidArgumentError(
                f"the module was compiled for {listed(self._names)}, but was given {listed(named)}"
            )
        for name, value in named.items():
            if name not in self._constants and not isinstance(value, torch.Tensor):
                raise InvalidArgumentError(f'"{name}" is a {type(value).__name__}, not a tensor')
            if name in self._constants and (
                not isinstance(value, _CONSTANTS) or value != self._constants[name]
            ):
                raise InvalidArgumentError(
                    f"the module was compiled for {name}={self._constants[name]!r}, not {value!r}"
                )
        tensors = {name: value for name, value in named.items() if name not in self._constants}
        device = next(iter(tensors.values())).device
        inputs = {name: tensors[name] for name in self.engine.inputs}
        if device.type == self.engine.target == "cuda":
            results = self._enqueue(inputs, device)
        else:
            arrays = self.engine.run({name: _to_numpy(tensor) for name, tensor in inputs.items()})
            results = {name: _to_torch(array).to(device) for name, array in arrays.items()}
        leaves = [None if name is None else results[name] for name in self._outputs]
        return _pytree.tree_unflatten(leaves, self._structure)

    def _enqueue(self, inputs: dict[str, Any], device: Torch) -> dict[str, Any]:
        import torch

        def allocate(shape: Sequence[int], dtype: np.dtype[Any]) -> Torch:
            return torch.empty(shape, dtype=_torch_type(dtype), device=device)

        def ready(name: str, tensor: Torch) -> Torch:
            if self.engine.inputs[name].takes_values:
                return _to_numpy(tensor)
            tensor = tensor.detach().contiguous()
            return tensor.clone() if tensor.data_ptr() % lib.NB_DEVICE_ALIGNMENT else tensor

        with torch.cuda.device(device):
            inputs = {name: ready(name, tensor) for name, tensor in inputs.items()}
            stream, context = torch.cuda.current_stream(), self.engine._borrow(inputs)
            try:
                return context.execute_async(inputs, stream=stream, allocate=allocate)
            finally:
                # torch hands a stream's memory out again only to later work on that stream. So the
                # next call can get the same addresses, and with them the same CUDA graph.
                context._held.owners.clear()
                self.engine._idle.append(context)


@contextlib.contextmanager
def _evaluating(module: Torch) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes.items():
            part.training = was_training


def _ranges(tensors: Mapping[str, Any], shapes: Profiles | None) -> list[Ranges]:
    """For each profile. A tensor that it does not name has the example's shape there."""
    profiles: list[Ranges] = []
    for profile in read_profiles(shapes):
        ranges = {name: [tuple(tensor.shape)] * 3 for name, tensor in tensors.items()}
        for bounds in profile:
            name = bounds["name"]
            if name not in tensors:
                raise InvalidArgumentError(
                    f'shapes has "{name}"; the tensors are {listed(tensors)}'
                )
            if len(bounds["opt"]) != tensors[name].ndim:
                raise InvalidArgumentError(
                    f'"{name}" has the shape {ranges[name][0]}, and another rank in shapes'
                )
            ranges[name] = [tuple(bounds[end]) for end in ("min", "opt", "max")]
        profiles.append(ranges)
    return profiles


def _export_shape(given: Shape, shapes: Sequence[Shape]) -> Shape:
    """torch takes an extent of 0 or 1 for a fixed one, so one that varies gets a larger number."""
    return tuple(
        extent
        if extent > 1 or set(others) <= {extent}
        else min((other for other in others if other > 1), default=2)
        for extent, *others in zip(given, *shapes, strict=True)
    )


def compile(
    module: Torch,
    args: Torch = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Profiles | None = None,
    output_names: Sequence[str] | None = None,
    **options: Unchecked,
) -> CompiledModule:
    """Compiles a torch.nn.Module, as it is in evaluation mode and with the weights that it has now.

    args, kwargs: an example of a call; `args` may be one tensor. The tensors become the engine's
        inputs, under the names of the parameters of `forward`. Numbers, strings and None are fixed.
    shapes: as for `build`. A tensor that is not named there keeps the example's shape.
    output_names: the default is "output", or for several "output_0" and so on.
    options: all else that `build` takes. With tensors on a GPU, that is the default device.

    It calls the module a few times. UnsupportedError refuses one that keeps state, changes an
    argument in place, or is found to compute something else for some of the shapes.
    """
    try:
        import onnxscript  # noqa: F401  # torch's exporter needs it
        import torch
        from torch.utils import _pytree
    except ImportError as error:
        raise UnavailableError(
            f"{error}; netbuild.compile needs `pip install torch onnxscript`"
        ) from error

    if not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"a {type(module).__name__} is no torch.nn.Module")
    args, kwargs = args if isinstance(args, tuple | list) else (args,), dict(kwargs or {})
    signature = _Signature(module)
    examples = signature.name(args, kwargs)
    tensors = {name: value for name, value in examples.items() if not isinstance(value, _CONSTANTS)}
    for name, value in tensors.items():
        if not isinstance(value, torch.Tensor):
            raise UnsupportedError(
                f'"{name}" is a {type(value).__name__}; an argument has to be a tensor, a number, '
                "a string or None"
            )
    if not tensors:
        raise InvalidArgumentError("the example of a call has no tensor")
    profiles = _ranges(tensors, shapes)
    for name, tensor in tensors.items():
        ends = [shape for profile in profiles for shape in profile[name]]
        tensors[name] = resized(tensor, _export_shape(tensor.shape, ends))
    positional = list(examples)[: len(args)]

    def call_module(module: Torch, flat: Sequence[Any]) -> tuple[list[Any], Any]:
        named = examples | dict(zip(tensors, flat, strict=True))
        result = module(*(named[name] for name in positional), **{n: named[n] for n in kwargs})
        return _pytree.tree_flatten(result)

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *flat: Torch) -> tuple[Any, ...]:
            # With no clone, an input that is returned would take the output's name.
            leaves, _ = call_module(self.module, flat)
            return tuple(leaf.clone() for leaf in leaves if leaf is not None)

    with _evaluating(module), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        leaves, structure = call_aside(lambda *flat: call_module(module, flat), [*tensors.values()])
        outputs = _name_outputs(leaves, output_names, tensors)
        path, device = Path(folder) / "model.onnx", next(iter(tensors.values())).device
        export(Flat().eval(), tensors, [n for n in outputs if n is not None], profiles, path)
        if device.type == "cuda" and options.get("target") != "cpu":
            options = {"target": "cuda", "device": device.index} | options
        engine = build(path, shapes=shapes, **options)
    return CompiledModule(engine, signature, examples, outputs, structure)


def _name_outputs(
    leaves: Sequence[Any], names: Sequence[str] | None, inputs: Mapping[str, Any]
) -> list[str | None]:
    """None for each leaf that is None."""
    import torch

    tensors = [leaf for leaf in leaves if leaf is not None]
    for leaf in tensors:
        if not isinstance(leaf, torch.Tensor):
            raise UnsupportedError(
                f"the module returns a {type(leaf).__name__}; it may return tensors and None, in "
                "tuples, lists and dicts"
            )
    if names is None:
        names = ["output"] if len(tensors) == 1 else [f"output_{k}" for k in range(len(tensors))]
        names = [f"{name}.result" if name in inputs else name for name in names]
    names = [names] if isinstance(names, str) else names
    if len({*inputs, *names}) != len(inputs) + len(names):
        raise InvalidArgumentError(
            f"output_names has {listed(names)}, which have to differ from each other and from "
            f"the inputs' {listed(inputs)}"
        )
    if len(names) != len(tensors):
        raise InvalidArgumentError(f"there are {len(tensors)} outputs, and {len(names)} names")
    remaining = iter(names)
    return [None if leaf is None else next(remaining) for leaf in leaves]
