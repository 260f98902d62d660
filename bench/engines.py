"""Builds, times and checks an engine, through netbuild's programs.

A model's folder holds model.onnx, in_NAME.npy for each input, and expected.npz with the outputs.
Those are the outputs of checked.onnx, if it is there.
"""

import json
import logging
import math
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import TOLERANCES, Case
from runner import Figures


@dataclass(frozen=True)
class Settings:
    netbuild: Path  # the benchmark's other programs lie beside it
    level: int = 3
    seconds: float = 0.7  # to time an engine for
    target: str = "cuda"
    threads: int = 2  # on the CPU

    def program(self, name: str) -> Path:
        return self.netbuild.with_name(name)

    @property
    def target_flags(self) -> list[object]:
        return ["--target", self.target, "--threads", self.threads]


@dataclass(frozen=True)
class Model:
    folder: Path
    flags: Sequence[object]  # of its build
    tolerance: float
    rows_may_swap: bool = False  # as a detector's do, where scores nearly tie
    has_state: bool = False  # which starts from the files of its inputs

    def engine(self, settings: Settings) -> Path:
        return self.folder / f"level{settings.level}.engine"

    def timing_cache(self, settings: Settings) -> Path:
        return self.folder / f"level{settings.level}.timings.json"


def call(*words: object, **variables: str) -> subprocess.CompletedProcess[str]:
    """The program's messages are logged as they come, so the log shows how far a hang got."""
    line = [str(word) for word in words]
    logging.info("$ %s", shlex.join(line))
    messages = ""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(
            line,
            stdout=output,
            stderr=subprocess.PIPE,
            errors="replace",
            env=os.environ | variables,
        ) as program:
            for message in program.stderr or ():
                logging.info("%s", message.rstrip())
                messages += message
        output.seek(0)
        printed = output.read()
    if program.returncode:
        last = "\n".join((messages or printed).splitlines()[-3:])
        raise RuntimeError(f"{Path(line[0]).name} ended with {program.returncode}: {last}")
    return subprocess.CompletedProcess(line, 0, printed, messages)


def ask(*words: object) -> Figures:
    return json.loads(call(*words).stdout)


def target_of(netbuild: Path, name: str) -> Figures:
    """Its `devices`, and if there are none, why it is `unavailable`."""
    targets = ask(netbuild, "devices", "--json")["targets"]
    return next(target for target in targets if target["target"] == name)


def input_files(folder: Path) -> dict[str, Path]:
    return {path.stem.removeprefix("in_"): path for path in sorted(folder.glob("in_*.npy"))}


def input_flags(folder: Path) -> list[str]:
    return [f"--input={name}={path}" for name, path in input_files(folder).items()]


def save_expected(folder: Path, outputs: Sequence[np.ndarray]) -> None:
    """This comes last, and in one step, so that a folder which has the file is whole."""
    np.savez(folder / "draft.npz", *outputs)
    (folder / "draft.npz").replace(folder / "expected.npz")


def load_expected(folder: Path) -> list[np.ndarray]:
    with np.load(folder / "expected.npz") as expected:
        return list(expected.values())


def export(case: Case, folder: Path) -> None:
    import torch_export  # the runner forks, so only its items may load PyTorch

    torch_export.export(case, folder)


def is_exported(folder: Path) -> bool:
    return (folder / "expected.npz").exists()


def folder_of(case: Case, root: Path) -> Path:
    return root / case.name.replace(":", "-")


def model_of(case: Case, root: Path) -> Model:
    """As the peer's do, inputs and outputs have the case's own type, and an image is NHWC."""
    folder = folder_of(case, root)
    arrays = {name: np.load(path, mmap_mode="r") for name, path in input_files(folder).items()}
    shapes = [f"{name}:{'x'.join(map(str, array.shape))}" for name, array in arrays.items()]
    flags = ["--shapes", ",".join(shapes)]
    if case.is_quantized:
        flags += [f"--{case.precision}", "--samples", str(folder / "samples")]
    if case.narrow_type:
        flags += [f"--{case.narrow_type}", "--output-formats", f"output:{case.narrow_type}"]
        for name, array in arrays.items():
            if array.dtype == np.float32:
                layout = ":nhwc" if array.ndim == 4 else ""
                flags += ["--input-formats", f"{name}:{case.narrow_type}{layout}"]
    return Model(folder, flags, TOLERANCES[case.precision])


def build(model: Model, settings: Settings, engine: Path, source: str = "model.onnx") -> Figures:
    """The seconds are those of the whole process, with no help from NVRTC's cache of code. The log
    gets the time of each tactic that the tuner tries."""
    line = [settings.netbuild, "build", model.folder / source, "-o", engine, *model.flags]
    line += [*settings.target_flags, "--optimization-level", settings.level, "--verbose"]
    start = time.perf_counter()
    done = call(*line, "--timing-cache", model.timing_cache(settings), CUDA_CACHE_DISABLE="1")
    warnings = [line for line in done.stderr.splitlines() if "warning: " in line]
    return {"build_s": time.perf_counter() - start, "warnings": warnings}


def build_afresh(model: Model, settings: Settings) -> Figures:
    model.engine(settings).unlink(missing_ok=True)
    model.timing_cache(settings).unlink(missing_ok=True)
    return build(model, settings, model.engine(settings))


def build_if_missing(model: Model, settings: Settings) -> Figures:
    return {} if model.engine(settings).exists() else build_afresh(model, settings)


def bench_line(model: Model, settings: Settings) -> list[object]:
    """What follows the program's name."""
    line = ["bench", model.engine(settings), "--strict", "--json", *settings.target_flags]
    # The log then tells if a library refuses a call, and another tactic is timed in its place.
    return [*line, "--verbose", *input_flags(model.folder), "--duration", settings.seconds]


def error_of(got: np.ndarray, expected: np.ndarray) -> float:
    """The relative L2 distance, or infinity if there is none. Integers have to be equal."""
    if got.shape != expected.shape or not np.isfinite(got).all():
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(got, expected) else math.inf
    wide = expected.astype(np.float64)
    scale = np.linalg.norm(wide)
    return float(np.linalg.norm(got - wide) / scale) if 0 < scale < math.inf else math.inf


def in_order_of(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each expected row in turn, the nearest of those that are left."""
    if got.shape != expected.shape:
        return got
    left = list(range(len(got)))
    return got[[left.pop(np.abs(got[left] - row).sum(axis=1).argmin()) for row in expected]]


def check(model: Model, settings: Settings) -> Figures:
    """Loads the saved engine and runs it, on a GPU through a stream of the caller's."""
    folder, engine = model.folder, model.engine(settings)
    if (folder / "checked.onnx").exists():
        engine = folder / "checked.engine"
        build(model, settings, engine, "checked.onnx")
    for stale in folder.glob("output_*.npy"):
        stale.unlink()
    if settings.target == "cuda" and not model.has_state:
        call(settings.program("run_on_stream"), engine, folder)
    else:
        flags = [*settings.target_flags, *input_flags(folder), "--output-dir", folder]
        call(settings.netbuild, "run", engine, *flags)
    error = 0.0
    for number, expected in enumerate(load_expected(folder)):
        got = np.load(folder / f"output_{number}.npy")
        got = in_order_of(got, expected) if model.rows_may_swap else got
        error = max(error, error_of(got, expected))
    return {"error": error if math.isfinite(error) else None, "is_right": error <= model.tolerance}


def measure(
    model: Model, settings: Settings, built: Figures, *bench_flags: str
) -> Iterator[Figures]:
    """Times and verifies the engine whose build gave `built`."""
    yield built | {"level": settings.level}
    report = ask(settings.netbuild, *bench_line(model, settings), *bench_flags)
    yield {"ms": report["median_ms"], "bench": report}
    yield from verify(model, settings, built)


def verify(model: Model, settings: Settings, built: Figures) -> Iterator[Figures]:
    """Raises after the figures, if the engine is wrong or if the tuner met a tactic that was, or
    that failed."""
    yield (checked := check(model, settings))
    if checked["error"] is None:
        raise RuntimeError(
            "the output is wrong: a shape or an integer differs, or it is not finite"
        )
    if not checked["is_right"]:
        raise RuntimeError(f"the output is wrong: its error is above {model.tolerance}")
    for warning in built.get("warnings", ()):
        if "is not used" in warning:
            raise RuntimeError(warning)
