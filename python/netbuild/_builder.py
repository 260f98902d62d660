"""Turning a network into an engine."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from numpy.typing import ArrayLike

from . import _enums
from ._arrays import Lent, as_array
from ._engine import Engine
from ._errors import FileError, InvalidArgumentError
from ._library import CData, Unchecked, callback, check, create, ffi, lib, text
from ._network import Model, Network
from ._profiles import Profiles, read_profiles
from ._progress import Progress, reporting
from ._values import FilePath, call, listed

Sample = Mapping[str, ArrayLike]


def build(
    model: Network | Model | Engine,
    *,
    shapes: Profiles | None = None,
    values: Profiles | None = None,
    data_bound: int | None = None,
    precision: _enums.Precision | None = None,
    target: _enums.Target | None = None,
    device: int | None = None,
    threads: int | None = None,
    states: Mapping[str, str] | None = None,
    metadata: Mapping[str, str | None] | None = None,
    refittable: bool = False,
    self_test: Sample | None = None,
    samples: Iterable[Sample] | FilePath | None = None,
    quantization: Literal["int8", "float8_e4m3fn"] | None = None,
    calibration: _enums.Calibration | None = None,
    percentile: float | None = None,
    bias_correction: bool = True,
    calibration_cache: FilePath | None = None,
    max_error: float | None = None,
    optimization_level: int | None = None,
    workspace_limit: int | None = None,
    exclude_tactics: Sequence[str] | None = None,
    compute_capability: int | None = None,
    timing_cache: FilePath | None = None,
    progress: Progress | bool | None = None,
) -> Engine:
    """Builds an engine from a Network or an ONNX model, or tunes an Engine anew for this machine.

    shapes: for each dynamic input, a shape, or three of them: (min, opt, max). The engine serves
        every shape from min to max, and is tuned for opt. A list of such dicts is several profiles.
    values: likewise for the values of the inputs that decide a shape.
    data_bound: the most that a number may be which a shape takes from data. Memory is then planned
        ahead. By default there is no bound, and a context allocates during its runs.
    precision: of the float32 layers that have no pin. The default is "tf32".
    target, device: the default is the current GPU, or the CPU, with a warning, if there is none.
    threads: of the CPU target. The default is one for each core.
    states: for an ONNX model, the input that each output feeds; see `Network.declare_state`.
    metadata: your own text, which the engine keeps. None leaves out a key that the model has.
    refittable: keep what `Engine.refit` needs.
    self_test: inputs that the engine keeps with their outputs, for `Engine.run_self_test`.

    samples: dicts of inputs, or a folder of .npy or .pb files, on which to calibrate and to measure
        the error. `describe()["accuracy"]` of the engine has the findings.
    quantization: the type to which convolutions and matmuls are quantized.
    calibration, percentile, bias_correction: how; see nb_calibration_options.
    calibration_cache: a file of scales. It is used if it exists, and else written.
    max_error: widen as few layers as will keep each output's relative error within this.

    optimization_level: from 0, which times nothing, to 5. The default is 3.
    workspace_limit: the bytes that a vendor's library may use for one step. The default is 1 GiB.
    exclude_tactics: families of CUDA tactics to leave out, such as "cudnn".
    compute_capability: plan for this kind of GPU, 89 for 8.9, and use none.
    timing_cache: a file of tactics that were chosen before. It is read if it exists, and written.
    progress: whether to show a bar, by default on a terminal or in a notebook; or a function of
        (phase, done, total). What it raises stops the build, as Ctrl-C does.
    """
    if states and isinstance(model, Network | Engine):
        raise InvalidArgumentError("states is for an ONNX model; call declare_state on a Network")
    if isinstance(model, Engine) and (shapes or values or data_bound or precision):
        raise InvalidArgumentError("an engine that is tuned anew keeps its profiles and precision")
    if not quantization and (calibration or percentile or calibration_cache):
        raise InvalidArgumentError('calibration needs quantization, such as "int8"')

    builder = create("nb_builder", lib.nb_builder_destroy, lib.nb_builder_create)
    settings = {
        "precision": precision,
        "target": target,
        "device": device,
        "threads": threads,
        "refittable": refittable or None,
        "max_error": max_error,
        "optimization_level": optimization_level,
        "workspace_limit": workspace_limit,
        "compute_capability": compute_capability,
    }
    for name, value in settings.items():
        if value is not None:
            call(getattr(lib, f"nb_builder_set_{name}"), builder, **{name: value})
    if exclude_tactics is not None:
        families = [exclude_tactics] if isinstance(exclude_tactics, str) else exclude_tactics
        call(lib.nb_builder_exclude_tactics, builder, exclude_tactics=",".join(families))
    if quantization:
        options = {
            "method": calibration or ("percentile" if percentile else None),
            "percentile": percentile,
            "no_bias_correction": not bias_correction,
        }
        call(lib.nb_builder_set_quantization, builder, quantization=quantization, options=options)
    for key, entry in (metadata or {}).items():
        call(lib.nb_builder_set_metadata, builder, key=key, **{f'metadata "{key}"': entry})
    for name, given in (self_test or {}).items():
        array = Lent(as_array(given, f'input "{name}" of the self-test'))
        call(lib.nb_builder_set_self_test_input, builder, name=name, values=array.struct)
    _add_profiles(builder, shapes, values, data_bound)

    if has_scales := _has_cache(calibration_cache):
        call(lib.nb_builder_load_calibration_cache, builder, path=calibration_cache)
    if _has_cache(timing_cache):
        call(lib.nb_builder_load_timing_cache, builder, path=timing_cache)
    if not isinstance(model, Network | Engine):
        model = _import(model, shapes, states or {})

    engine = _run(builder, model, samples, progress)
    if calibration_cache is not None and not has_scales:
        call(lib.nb_builder_save_calibration_cache, builder, path=calibration_cache)
    if timing_cache is not None:
        call(lib.nb_builder_save_timing_cache, builder, path=timing_cache)
    return engine


def _has_cache(path: FilePath | None) -> bool:
    """One that could not be written is refused now, rather than once the engine is built."""
    if path is None or os.path.exists(path):
        return path is not None
    if not os.access(os.path.dirname(os.path.abspath(path)), os.W_OK):
        raise FileError(f"{os.fspath(path)}: its folder is missing, or cannot be written to")
    return False


def _import(model: Model, shapes: Profiles | None, states: Mapping[str, str]) -> Network:
    network = Network()
    network.import_onnx(model, shapes=shapes)
    for output, input in states.items():
        network.declare_state(output, input)
    return network


def _add_profiles(
    builder: CData, shapes: Profiles | None, values: Profiles | None, data_bound: int | None
) -> None:
    of_shapes, of_values = read_profiles(shapes), read_profiles(values)
    if of_shapes and of_values and len(of_shapes) != len(of_values):
        raise InvalidArgumentError(
            f"shapes has {len(of_shapes)} profiles, and values has {len(of_values)}"
        )
    profile = ffi.new("nb_profile **")
    for index in range(len(of_shapes or of_values) or bool(data_bound)):
        check(lib.nb_builder_add_profile(builder, profile))
        call(lib.nb_profile_set_data_bound, profile[0], data_bound=data_bound or 0)
        for bounds in of_shapes[index] if of_shapes else []:
            call(lib.nb_profile_set_shape, profile[0], **bounds)
        for bounds in of_values[index] if of_values else []:
            call(lib.nb_profile_set_values, profile[0], **bounds, count=len(bounds["opt"]))


def _sample_callback(samples: Sequence[Sample]) -> CData:
    latest = None

    def fill(user: object, index: int, c_name: CData, array: CData) -> int:
        nonlocal latest  # the library copies it before the next call
        name, sample = text(c_name), samples[index]
        if not isinstance(sample, Mapping):
            raise InvalidArgumentError(f"sample {index} is no dict by the inputs' names")
        if name not in sample:
            raise InvalidArgumentError(f'sample {index} lacks "{name}"; it has {listed(sample)}')
        latest = Lent(as_array(sample[name], f'"{name}" of sample {index}'))
        array[0] = latest.struct[0]
        return lib.NB_OK

    return callback("nb_sample_callback", fill, on_error=lib.NB_ERROR_CANCELLED)


def _copies(samples: Iterable[Sample]) -> list[Unchecked]:
    """A generator may fill the same dict or arrays again for its next sample."""
    return [
        {name: as_array(each[name], f'"{name}" of sample {index}').copy() for name in each}
        if isinstance(each, Mapping)
        else each
        for index, each in enumerate(samples)
    ]


def _run(
    builder: CData,
    model: Network | Engine,
    samples: Iterable[Sample] | FilePath | None,
    progress: Progress | bool | None,
) -> Engine:
    if isinstance(samples, str | os.PathLike):
        call(lib.nb_builder_set_sample_folder, builder, samples=samples, options=None)
    elif samples is not None:
        kept: Sequence[Unchecked] = samples if isinstance(samples, Sequence) else _copies(samples)
        fill = _sample_callback(kept)
        check(lib.nb_builder_set_sample_callback(builder, fill, ffi.NULL, len(kept)))
    with reporting(progress) as report:
        check(lib.nb_builder_set_progress_callback(builder, report, ffi.NULL))
        if isinstance(model, Engine):
            return Engine(lib.nb_builder_retune, builder, model._pointer)
        with model._claim():
            return Engine(lib.nb_builder_build, builder, model._pointer)
