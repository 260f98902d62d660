"""Writing a PyTorch module as an ONNX model, and refusing one that the model would not stand for.

torch's exporter follows one call. It drops what that call changes in place, and the conditions on
shapes under which Python took the branches that it did.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._errors import UnsupportedError
from ._values import Shape

Torch = Any  # one of its objects, or of a module's arguments or results
Ranges = Mapping[str, Sequence[Shape]]  # each tensor's min, opt and max in one profile

_PROBES_OF_A_CONDITION = 3
_ADVICE = "an engine keeps nothing between calls, so pass its state in and return it"


def resized(tensor: Torch, shape: Shape) -> Torch:
    """A tensor of its own, which repeats or cuts the values to fill the shape."""
    import torch

    if not tensor.numel():
        return tensor.new_zeros(shape)
    times = [-(-wanted // given) for wanted, given in zip(shape, tensor.shape, strict=True)]
    repeated = tensor.detach().repeat(times)[tuple(map(slice, shape))]
    return repeated.clone(memory_format=torch.contiguous_format)


def call_aside(function: Torch, tensors: Sequence[Torch]) -> Torch:
    """A call that leaves the tensors and the random generators as they were."""
    import torch

    with torch.random.fork_rng({tensor.device.index for tensor in tensors if tensor.is_cuda}):
        return function(*(tensor.clone() for tensor in tensors))


def _agree(results: Sequence[Torch], others: Sequence[Torch]) -> bool:
    """Whether they differ by no more than another order of the arithmetic might make them."""
    import torch

    if [result.shape for result in results] != [other.shape for other in others]:
        return False
    for result, other in zip(results, others, strict=True):
        rounding = torch.finfo(result.dtype).eps if result.is_floating_point() else 0
        a, b = (tensor.double().nan_to_num(0, 0, 0) for tensor in (result, other))
        if (a - b).norm() > max(0.01, math.sqrt(rounding)) * a.norm():
            return False
    return True


def export(
    module: Torch,
    examples: Mapping[str, Torch],
    outputs: Sequence[str],
    profiles: Sequence[Ranges],
    path: Path,
) -> None:
    """`module` takes the examples in their order, and returns a tuple of tensors."""
    import torch

    tensors = tuple(examples.values())
    expected = call_aside(module, tensors)
    if not _agree(expected, call_aside(module, tensors)):
        raise UnsupportedError(f"the module gives other results each time it is called; {_ADVICE}")

    def varying_axes(name: str) -> dict[int, Torch]:
        shapes = [examples[name].shape, *(shape for each in profiles for shape in each[name])]
        extents = enumerate(zip(*shapes, strict=True))
        return {axis: torch.export.Dim.DYNAMIC for axis, seen in extents if len(set(seen)) > 1}

    dynamic = tuple(map(varying_axes, examples))
    try:
        program = torch.onnx.export(
            module,
            tensors,
            dynamic_shapes=(dynamic,) if any(dynamic) else None,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(f"torch cannot export it: {error.__cause__ or error}") from error

    traced = program.exported_program
    _refuse_changes_in_place(traced, list(examples))
    if any(dynamic):
        _refuse_other_branches(module, traced, examples, expected, profiles)
    _rename(program.model.graph, [*examples, *outputs])
    program.save(path)


def _rename(graph: Torch, names: Sequence[str]) -> None:
    """The exporter would name the inputs and outputs too, but not mind a name that is taken."""
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    inner += [value for part in (graph, *graph.subgraphs()) for value in part.initializers.values()]
    for value in inner:
        if value.name in names:
            value.name += ".inner"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


def _refuse_changes_in_place(traced: Torch, names: Sequence[str]) -> None:
    signature = traced.graph_signature
    for argument, name in zip(signature.user_inputs, names, strict=True):
        if argument in signature.user_inputs_to_mutate.values():
            raise UnsupportedError(
                f'the module changes "{name}" in place, which an engine does not; have it change '
                "a clone, and return that if you need it"
            )
    for node in traced.graph.find_nodes(op="placeholder"):
        buffer = signature.inputs_to_buffers.get(node.name)
        if node.users and buffer in signature.buffers_to_mutate.values():
            name = buffer.removeprefix("module.")
            raise UnsupportedError(f'the module changes its buffer "{name}"; {_ADVICE}')


def _refuse_other_branches(
    module: Torch,
    traced: Torch,
    examples: Mapping[str, Torch],
    expected: Sequence[Torch],
    profiles: Sequence[Ranges],
) -> None:
    """Most conditions make no difference, such as one that skips a padding by 0. So only the
    results decide, at shapes that break one."""
    import torch

    graph = traced.module(check_guards=False)
    graph.validate_inputs = False
    generator = torch.Generator().manual_seed(0)

    def sample(example: Torch, shape: Shape) -> Torch:
        if example.is_floating_point():  # which may be all zeros, and so hide a difference
            return torch.rand(shape, generator=generator).to(example)
        return resized(example, shape)

    conditions = _Conditions(traced, list(examples))
    for shapes in (shapes for profile in profiles for shapes in conditions.probes(profile)):
        tensors = [sample(example, shapes[name]) for name, example in examples.items()]
        try:
            wanted, found = call_aside(module, tensors), call_aside(graph, tensors)
        except Exception:  # the module has no result there, or the engine will refuse the shapes
            continue
        # A module that knows when it is exported may differ at every shape, and on purpose.
        if not _agree(wanted, found) and _agree(expected, call_aside(graph, [*examples.values()])):
            raise UnsupportedError(
                f"the module computes something else for the shapes {shapes} than for the "
                "example's, and torch exports only one branch of Python's `if`; narrow `shapes`, "
                "or choose with torch.cond or torch.where"
            )


class _Conditions:
    """What the export has assumed of the inputs' extents, as expressions of SymPy."""

    def __init__(self, traced: Torch, names: Sequence[str]) -> None:
        import sympy

        nodes = {node.name: node for node in traced.graph.find_nodes(op="placeholder")}
        fakes = [nodes[name].meta["val"] for name in traced.graph_signature.user_inputs]
        self._shapes = {
            name: [sympy.sympify(extent) for extent in fake.shape]
            for name, fake in zip(names, fakes, strict=True)
        }
        known = fakes[0].fake_mode.shape_env
        deferred = [each for some in known.deferred_runtime_asserts.values() for each in some]
        self._all = {known.replace(each.expr) for each in [*known.guards, *deferred]}
        for extent, bounds in traced.range_constraints.items():
            self._all |= {extent >= bounds.lower, extent <= bounds.upper}

    def probes(self, profile: Ranges) -> Iterator[dict[str, Shape]]:
        """The least shapes, which torch may have ruled out unasked, and the next few that break
        each condition."""
        tried: collections.Counter[object] = collections.Counter()
        for index, shapes in enumerate(sorted(self._candidates(profile), key=_size)):
            broken = self._broken_by(shapes)
            if index == 0 or any(tried[each] < _PROBES_OF_A_CONDITION for each in broken):
                tried.update(broken)
                yield shapes

    def _axes(self, shapes: Mapping[str, Shape]) -> Iterator[tuple[Any, int]]:
        """Each extent's expression, with its number in these shapes."""
        for name, extents in self._shapes.items():
            yield from zip(extents, shapes[name], strict=True)

    def _symbols(self, shapes: Mapping[str, Shape]) -> dict[Any, Any]:
        import sympy

        return {extent: sympy.Integer(n) for extent, n in self._axes(shapes) if extent.is_Symbol}

    def _broken_by(self, shapes: Mapping[str, Shape]) -> list[object]:
        symbols = self._symbols(shapes)
        try:
            broken = [each for each in self._all if _is_false(each.xreplace(symbols))]
            return broken + [each for each, n in self._axes(shapes) if each.xreplace(symbols) != n]
        except (ArithmeticError, AssertionError):  # torch's functions check their operands so
            return ["undefined"]

    def _candidates(self, profile: Ranges) -> list[dict[str, Shape]]:
        """The profile's min, opt and max, and the first two with one extent changed: to each of the
        lowest, to its highest, and to the numbers that the conditions mention."""
        import sympy

        corners = [{name: profile[name][k] for name in self._shapes} for k in range(3)]
        least, usual, most = map(self._symbols, corners)
        found = {repr(shapes): shapes for shapes in corners}
        for symbol, low in least.items():
            extents = {*range(low, low + 8), most[symbol]}
            for condition in (each for each in self._all if each.has(symbol)):
                extents |= {n for n in condition.atoms(sympy.Integer) if low <= n <= most[symbol]}
            for others in (least, usual):
                for extent in sorted(extents):
                    shapes = self._shapes_at(others | {symbol: sympy.Integer(extent)})
                    if shapes and _takes(profile, shapes):
                        found[repr(shapes)] = shapes
        return list(found.values())

    def _shapes_at(self, symbols: Mapping[Any, Any]) -> dict[str, Shape] | None:
        try:
            return {
                name: tuple(int(extent.xreplace(symbols)) for extent in extents)
                for name, extents in self._shapes.items()
            }
        except (ArithmeticError, AssertionError, TypeError):
            return None


def _is_false(condition: object) -> bool:
    """Not one that is still open, since it is about data."""
    import sympy

    return condition is sympy.false


def _size(shapes: Mapping[str, Shape]) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def _takes(profile: Ranges, shapes: Mapping[str, Shape]) -> bool:
    return all(
        least <= extent <= most
        for name, (low, _, high) in profile.items()
        for least, extent, most in zip(low, shapes[name], high, strict=True)
    )
