"""What the items of measure.py do. Each runs in a process of its own, and yields its figures."""

import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import engines
import startup
from engines import Model, Settings, ask, call
from runner import Figures, Skipped

PACKAGES = {"numpy", "onnx", "onnxruntime", "timm", "torch", "transformers", "triton"}
EXIT_SKIPPED = 77


def tool(name: str) -> str:
    folder = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which(name) or shutil.which(name, path=folder)
    if not found:
        raise Skipped(f"{name} is neither on the PATH nor in CUDA_HOME")
    return found


def describe_machine(settings: Settings) -> Iterator[Figures]:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    yield {
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "packages": {name: installed.get(name) for name in sorted(PACKAGES)},
    }
    driver = None
    if shutil.which("nvidia-smi"):  # it only describes, so its failure stops nothing
        subprocess.run(["nvidia-smi"])
        query = ["nvidia-smi", "--id=0", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    target = engines.target_of(settings.netbuild, "cuda")
    if not target["devices"]:
        raise RuntimeError(target["unavailable"])
    card = target["devices"][0]
    yield {"driver": driver, "card": card}
    for library in ("NVRTC", "cuBLASLt", "cuDNN"):  # the figures would be of no ordinary engine
        if not re.search(rf"{library} \d", card["libraries"]):
            raise RuntimeError(f"netbuild finds no {library}; set CUDA_HOME and CUDNN_HOME")


def export(write: Callable[[Path], None], folder: Path) -> Iterator[Figures]:
    yield {"is_reused": engines.is_exported(folder)}
    if not engines.is_exported(folder):
        write(folder)


def run_program(*words: object) -> None:
    """What it prints goes to the log line by line, so a hang loses none of it."""
    line = [str(word) for word in words]
    why_skipped, previous = "", ""
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as program:
        for printed in program.stdout or ():
            print(printed, end="")
            if printed.startswith("skipped"):
                why_skipped = printed.partition(": ")[2]
            elif printed.startswith("[  SKIPPED ]"):  # cmocka's verdict follows the test's reason
                why_skipped = why_skipped or previous
            previous = printed
    if program.returncode == EXIT_SKIPPED:
        raise Skipped(why_skipped.strip())
    if program.returncode:
        raise RuntimeError(f"{Path(line[0]).name} ended with {program.returncode}; see the log")


def measure_case(model: Model, settings: Settings) -> Iterator[Figures]:
    """The plan shows which tactics and fused steps won."""
    built = engines.build_afresh(model, settings)
    [plan] = ask(settings.netbuild, "inspect", model.engine(settings), "--json")["profiles"]
    yield {"plan": plan}
    if settings.level > 0:
        yield {"timing_cache": json.loads(model.timing_cache(settings).read_text())}
    yield from engines.measure(model, settings, built)


def measure_again(model: Model, settings: Settings) -> Iterator[Figures]:
    yield from engines.measure(model, settings, engines.build_if_missing(model, settings))


def profile(model: Model, settings: Settings) -> Iterator[Figures]:
    if not model.engine(settings).exists():
        raise Skipped("the case has left no engine")
    line = engines.bench_line(model, replace(settings, seconds=0.1))
    yield {"step_times": ask(settings.netbuild, *line, "--profile")["step_times"]}


def measure_layer(model: Model, settings: Settings) -> Iterator[Figures]:
    built = engines.build_afresh(model, settings)
    brief = replace(settings, seconds=0.1)
    yield from engines.measure(model, brief, built, "--profile", "--warm-up=0.05")


def check_layer(model: Model, settings: Settings) -> Iterator[Figures]:
    built = engines.build_afresh(model, settings)
    yield built | {"level": settings.level}
    yield from engines.verify(model, settings, built)


def time_layer(model: Model, settings: Settings) -> Iterator[Figures]:
    if not model.engine(settings).exists():
        raise Skipped("the layer has left no engine")
    line = engines.bench_line(model, replace(settings, seconds=0.1))
    report = ask(settings.netbuild, *line, "--profile", "--warm-up=0.05")
    yield {"ms": report["median_ms"], "bench": report}


def compare_carveouts(model: Model, settings: Settings) -> Iterator[Figures]:
    """One engine, with netbuild's split of shared memory and with the driver's, twice each."""
    yield engines.build_if_missing(model, settings)
    line = engines.bench_line(model, settings)
    common, default = [], []
    for _ in range(2):
        common.append(ask(settings.netbuild, *line)["median_ms"])
        done = call(settings.program("netbuild_default_carveout"), *line)
        if "the carveout is left to the driver" not in done.stderr:
            raise Skipped("netbuild asks for no carveout here, so the two commands are the same")
        default.append(json.loads(done.stdout)["median_ms"])
        yield {"common_ms": common, "default_ms": default}


def measure_startup(model: Model, settings: Settings) -> Iterator[Figures]:
    yield engines.build_if_missing(model, settings)
    yield startup.measure_startup(model, settings)
    report = ask(settings.netbuild, *engines.bench_line(model, settings))
    yield {"enqueue_us": 1e3 * report["enqueue_ms"]}


def measure_new_shapes(
    bert: Model, settings: Settings, ranges: dict[str, str]
) -> Iterator[Figures]:
    yield startup.measure_new_shapes(bert, settings, ranges)


def read_counters(model: Model, settings: Settings, kernel: str) -> Iterator[Figures]:
    """Nsight Compute's report on the layer's launches of one of netbuild's kernels."""
    model = replace(model, flags=[*model.flags, "--exclude-tactics", "cudnn,cublaslt"])
    yield engines.build_afresh(model, settings)
    [plan] = ask(settings.netbuild, "inspect", model.engine(settings), "--json")["profiles"]
    yield {"plan": plan}
    line = [tool("ncu"), "--clock-control", "none", "--set", "full", "--page", "details"]
    line += ["--kernel-name", kernel, "--launch-count", "3"]
    report = call(*line, settings.program("run_on_stream"), model.engine(settings), model.folder)
    yield {"report": report.stdout}
    if "Duration" not in report.stdout:
        raise RuntimeError(f"ncu met no kernel named {kernel}")
