"""Times netbuild beside PyTorch on a GPU, or beside ONNX Runtime on the CPU, and checks it.

    python bench/run.py [--netbuild COMMAND] [--target cuda|cpu] [--alone] [CASE ...]

A CASE is the start of a name, such as resnet50 or bert_base:32. The error is the relative L2
distance from PyTorch's float32 output. A quantized case's peer is netbuild's own FP16. It needs
torch, timm, transformers and onnx, and for the CPU onnxruntime.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peers
import startup
import torch
from cases import CPU_CASES, GPU_CASES, Case, ask_netbuild, baseline_of, run_netbuild, time_build
from workloads import WORKLOADS, MatMulChain, create

# An error of 0.14 is a cosine of 0.99.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 2e-2, "int8": 0.14, "fp8": 0.14}

# Rounding to BF16 drifts by a tenth over the chain's 400 products, on any engine.
CHECKED_CHAIN_DEPTH = 4


@dataclass
class Result:
    milliseconds: float
    build_seconds: float
    error: float
    enqueue_microseconds: float


def export(case: Case, folder: Path) -> None:
    """Writes model.onnx, its inputs, and the expected output, which is of checked.onnx if any.

    A quantized case also gets other inputs to calibrate on.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    folder.mkdir(parents=True, exist_ok=True)
    model, workload = create(case.network), WORKLOADS[case.network]
    example = workload.inputs(2)

    def write(name: str) -> None:
        torch.onnx.export(
            model,
            tuple(example.values()),
            folder / name,
            input_names=list(example),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*example, "output"], workload.dynamic),
            dynamo=False,
            opset_version=14,
        )

    write("model.onnx")
    if isinstance(model, MatMulChain) and case.precision == "bf16":
        model.depth = CHECKED_CHAIN_DEPTH
        write("checked.onnx")
    inputs = workload.inputs(case.batch)
    for name, tensor in inputs.items():
        np.save(folder / f"in_{name}.npy", tensor.numpy())
    if case.is_quantized:
        (folder / "samples/0").mkdir(parents=True, exist_ok=True)
        for name, tensor in workload.inputs(case.batch).items():
            np.save(folder / f"samples/0/{name}.npy", tensor.numpy())
    with torch.no_grad():
        output = model.eval().to(device)(*(tensor.to(device) for tensor in inputs.values()))
    np.save(folder / "expected.npy", output.cpu().numpy())


def input_files(folder: Path) -> dict[str, Path]:
    return {path.stem.removeprefix("in_"): path for path in sorted(folder.glob("in_*.npy"))}


def build_flags(case: Case, folder: Path) -> list[str]:
    """As the peer's do, inputs and outputs have the case's own type, and an image is NHWC."""
    arrays = {name: np.load(path, mmap_mode="r") for name, path in input_files(folder).items()}
    shapes = [f"{name}:{'x'.join(map(str, array.shape))}" for name, array in arrays.items()]
    flags = ["--shapes", ",".join(shapes)]
    if case.is_quantized:
        flags += [f"--{case.precision}", "--samples", str(folder / "samples")]
    if not case.narrow_type:
        return flags
    flags += [f"--{case.narrow_type}", "--output-formats", f"output:{case.narrow_type}"]
    for name, array in arrays.items():
        if array.dtype == np.float32:
            layout = ":nhwc" if array.ndim == 4 else ""
            flags += ["--input-formats", f"{name}:{case.narrow_type}{layout}"]
    return flags


def read_output(path: Path) -> np.ndarray:
    import onnx

    return onnx.numpy_helper.to_array(onnx.load_tensor(str(path))).astype(np.float64)


def settings_of(case: Case, folder: Path, args: argparse.Namespace) -> list[object]:
    flags = ["--target", args.target, "--threads", args.threads, *build_flags(case, folder)]
    return [*flags, "--optimization-level", args.level, "--timing-cache", folder / "timings.json"]


def measure(case: Case, folder: Path, args: argparse.Namespace) -> Result:
    settings, engine = settings_of(case, folder, args), folder / "model.engine"
    (folder / "timings.json").unlink(missing_ok=True)
    build_seconds = time_build(args.netbuild, folder / "model.onnx", engine, settings)
    flags = ["--target", args.target, "--threads", args.threads]
    flags += [f"--input={name}={path}" for name, path in input_files(folder).items()]
    report = ask_netbuild(args.netbuild, "bench", engine, *flags, "--duration", args.seconds)

    if (folder / "checked.onnx").exists():
        engine = folder / "checked.engine"
        time_build(args.netbuild, folder / "checked.onnx", engine, settings)
    flags += ["--output-dir", folder, "--output-format", "pb"]
    run_netbuild(args.netbuild, "run", engine, *flags)
    got, expected = read_output(folder / "output_0.pb"), np.load(folder / "expected.npy")
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected.astype(np.float64))
    enqueue = 1e3 * report.get("enqueue_ms", 0)
    return Result(report["median_ms"], build_seconds, float(error), enqueue)


def goal_of(case: Case, peer: float | None, on_h100: bool) -> float | None:
    if case.goal and on_h100:
        return case.goal
    if peer and case.is_quantized:
        return peer / case.speedup
    return peer * case.goal / case.peer if peer and case.goal else None


def print_row(case: Case, result: Result, peer: float | None, goal: float | None) -> None:
    beside = f"{peer:9.3f} {result.milliseconds / peer:6.2f}" if peer else f"{'-':>9} {'-':>6}"
    beside += f" {goal:9.3f}" if goal else f" {'-':>9}"
    share = f"{case.floor / result.milliseconds:6.0%}" if case.floor else f"{'-':>6}"
    verdict = "" if result.error <= TOLERANCES[case.precision] else "  WRONG"
    verdict += "  SLOW" if goal and result.milliseconds > goal else ""
    print(
        f"{case.name:28} {result.milliseconds:9.3f} {beside} {share} "
        f"{result.build_seconds:7.1f} {result.error:8.1e}{verdict}",
        flush=True,
    )


def export_all(folders: dict[Case, Path]) -> None:
    workers = max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        missing = [case for case in folders if not (folders[case] / "expected.npy").exists()]
        for job in [pool.submit(export, case, folders[case]) for case in missing]:
            job.result()


def time_cases(folders: dict[Case, Path], args: argparse.Namespace) -> dict[Case, Result]:
    """Prints a row for each case, and leaves out those that fail."""
    times: dict[Case, float] = {}
    if args.target == "cuda" and not args.alone:
        floats = [case for case in folders if not case.is_quantized]
        times = peers.time_pytorch(floats, args.seconds, args.deadline)
    devices = run_netbuild(args.netbuild, "devices", "--target", args.target)
    print(devices)
    print(f"{'case':35} ms   peer ms  ratio   goal ms  floor build s    error", flush=True)
    results: dict[Case, Result] = {}
    for case, folder in folders.items():
        try:
            results[case] = measure(case, folder, args)
        except RuntimeError as failure:
            print(f"{case.name:28} FAILED: {failure}", flush=True)
            continue
        if args.target == "cpu" and not args.alone:
            feed = {name: np.load(path) for name, path in input_files(folder).items()}
            model = folder / "model.onnx"
            times[case] = peers.time_onnxruntime(model, feed, args.threads, args.seconds)
        if case.is_quantized and baseline_of(case) in results:
            times[case] = results[baseline_of(case)].milliseconds
        peer = times.get(case)
        print_row(case, results[case], peer, goal_of(case, peer, "H100" in devices))
    return results


def benchmark(cases: list[Case], root: Path, args: argparse.Namespace) -> bool:
    """Whether all ran and was right. A missed goal is only marked."""
    folders = {case: root / case.name.replace(":", "-") for case in cases}
    export_all(folders)
    results = time_cases(folders, args)
    passed = all(
        case in results and results[case].error <= TOLERANCES[case.precision] for case in cases
    )
    starters = [case for case in results if case.has_startup_goals]
    berts = [folders[case] for case in starters if case.network == "bert_base"]
    try:
        if starters:
            startup.print_heading()
        for case in starters:
            result, folder = results[case], folders[case]
            figures = result.build_seconds, result.enqueue_microseconds
            startup.print_row(
                case, folder, args.netbuild, settings_of(case, folder, args), *figures
            )
        if berts:
            startup.print_new_shapes(berts[0], args.netbuild, args.level)
    except (RuntimeError, OSError) as failure:
        print(f"FAILED: {failure}")
        return False
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[""], metavar="CASE")
    parser.add_argument("--netbuild", default="netbuild", help="the command")
    parser.add_argument("--target", choices=["cuda", "cpu"], help="default: cuda if there is a GPU")
    parser.add_argument("--alone", action="store_true", help="do not time the peer")
    parser.add_argument("--threads", type=int, default=2, help="on the CPU")
    parser.add_argument("--level", type=int, default=3, help="the optimization level")
    parser.add_argument("--seconds", type=float, default=0.7, help="to time each case for")
    parser.add_argument("--deadline", type=float, default=600, help="seconds for torch.compile")
    parser.add_argument("--keep", type=Path, help="a folder to keep engines in, and reuse models")
    args = parser.parse_args()
    args.target = args.target or ("cuda" if torch.cuda.is_available() else "cpu")

    known = GPU_CASES if args.target == "cuda" else CPU_CASES
    for start in args.cases:
        if not any(case.name.startswith(start) for case in known):
            parser.error(f"no case starts with {start}: {' '.join(case.name for case in known)}")
    cases = [case for case in known if case.name.startswith(tuple(args.cases))]
    baselines = [baseline_of(case) for case in cases if case.is_quantized]
    cases = [case for case in known if case in cases or case in baselines]
    if not shutil.which(args.netbuild):
        parser.error(f"{args.netbuild} is not a program; name the command with --netbuild")
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if benchmark(cases, args.keep or Path(scratch), args) else 1


if __name__ == "__main__":
    sys.exit(main())
