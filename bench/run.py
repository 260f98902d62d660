"""Times netbuild beside PyTorch on a GPU, or beside ONNX Runtime on the CPU, and checks it.

    python bench/run.py [--netbuild COMMAND] [--target cuda|cpu] [--alone] [CASE ...]

A CASE is the start of a name, such as resnet50 or bert_base:32. The error is the relative L2
distance from PyTorch's float32 output. It needs torch, timm, transformers and onnx, and for the CPU
onnxruntime.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peers
import torch
from cases import CPU_CASES, GPU_CASES, Case, ask_netbuild, run_netbuild
from workloads import WORKLOADS, MatMulChain, create

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 2e-2}

# Rounding to BF16 drifts by a tenth over the chain's 400 products, on any engine.
CHECKED_CHAIN_DEPTH = 4


@dataclass
class Result:
    milliseconds: float
    build_seconds: float
    error: float


def export(case: Case, folder: Path, device: str) -> None:
    """Writes model.onnx, its inputs, and the expected output, which is of checked.onnx if any."""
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
    if not case.is_narrow:
        return flags
    flags += [f"--{case.precision}", "--output-formats", f"output:{case.precision}"]
    for name, array in arrays.items():
        if array.dtype == np.float32:
            layout = ":nhwc" if array.ndim == 4 else ""
            flags += ["--input-formats", f"{name}:{case.precision}{layout}"]
    return flags


def read_output(path: Path) -> np.ndarray:
    import onnx

    return onnx.numpy_helper.to_array(onnx.load_tensor(str(path))).astype(np.float64)


def measure(case: Case, folder: Path, args: argparse.Namespace) -> Result:
    place = ["--target", args.target, "--threads", args.threads]
    settings = [*place, *build_flags(case, folder), "--optimization-level", args.level]
    settings += ["--timing-cache", folder / "timings.json"]
    engine = folder / "model.engine"
    start = time.perf_counter()
    run_netbuild(args.netbuild, "build", folder / "model.onnx", "-o", engine, *settings)
    build_seconds = time.perf_counter() - start
    report = ask_netbuild(args.netbuild, "bench", engine, *place, "--duration", args.seconds)

    if (folder / "checked.onnx").exists():
        engine = folder / "checked.engine"
        run_netbuild(args.netbuild, "build", folder / "checked.onnx", "-o", engine, *settings)
    feed = [f"--input={name}={path}" for name, path in input_files(folder).items()]
    run_netbuild(
        args.netbuild, "run", engine, *place, *feed, "--output-dir", folder, "--output-format", "pb"
    )
    got, expected = read_output(folder / "output_0.pb"), np.load(folder / "expected.npy")
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected.astype(np.float64))
    return Result(report["median_ms"], build_seconds, float(error))


def print_row(case: Case, result: Result, peer: float | None) -> None:
    beside = f"{peer:9.3f} {result.milliseconds / peer:6.2f}" if peer else f"{'-':>9} {'-':>6}"
    share = f"{case.floor / result.milliseconds:6.0%}" if case.floor else f"{'-':>6}"
    verdict = "" if result.error <= TOLERANCES[case.precision] else "  WRONG"
    print(
        f"{case.name:28} {result.milliseconds:9.3f} {beside} {share} "
        f"{result.build_seconds:7.1f} {result.error:8.1e}{verdict}",
        flush=True,
    )


def benchmark(cases: list[Case], root: Path, args: argparse.Namespace) -> bool:
    folders = {case: root / case.name.replace(":", "-") for case in cases}
    workers = max(1, (os.cpu_count() or 1) * 3 // 4)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        missing = [case for case in cases if not (folders[case] / "expected.npy").exists()]
        for job in [pool.submit(export, case, folders[case], args.target) for case in missing]:
            job.result()
    times: dict[Case, float] = {}
    if args.target == "cuda" and not args.alone:
        times = peers.time_pytorch(cases, args.seconds, args.deadline)

    print(f"{'case':28} {'ms':>9} {'peer ms':>9} {'ratio':>6} {'floor':>6} build s {'error':>8}")
    passed = True
    for case, folder in folders.items():
        try:
            result = measure(case, folder, args)
        except RuntimeError as failure:
            print(f"{case.name:28} FAILED: {failure}", flush=True)
            passed = False
            continue
        if args.target == "cpu" and not args.alone:
            feed = {name: np.load(path) for name, path in input_files(folder).items()}
            model = folder / "model.onnx"
            times[case] = peers.time_onnxruntime(model, feed, args.threads, args.seconds)
        print_row(case, result, times.get(case))
        passed &= result.error <= TOLERANCES[case.precision]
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
    parser.add_argument("--keep", type=Path, help="keep and reuse models and timings in a folder")
    args = parser.parse_args()
    args.target = args.target or ("cuda" if torch.cuda.is_available() else "cpu")

    known = GPU_CASES if args.target == "cuda" else CPU_CASES
    for start in args.cases:
        if not any(case.name.startswith(start) for case in known):
            parser.error(f"no case starts with {start}: {' '.join(case.name for case in known)}")
    cases = [case for case in known if case.name.startswith(tuple(args.cases))]
    print(run_netbuild(args.netbuild, "devices", "--target", args.target), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if benchmark(cases, args.keep or Path(scratch), args) else 1


if __name__ == "__main__":
    sys.exit(main())
