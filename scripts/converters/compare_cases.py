"""Builds one engine for each case, and compares it with ONNX Runtime's outputs at every shape.

    python scripts/converters/compare_cases.py NETBUILD FOLDER [NAME ...] [--target cuda]

Integers have to be equal. A float's error is measured against its own magnitude plus the root mean
square of its tensor. Needs onnx.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

TOLERANCE = 1e-3


class Failure(Exception):
    pass


def numbered(folder: Path, prefix: str) -> list[Path]:
    return sorted(folder.glob(f"{prefix}_*"), key=lambda path: int(path.stem.split("_")[-1]))


def arrays(folder: Path, side: str) -> list[Any]:
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in numbered(folder, side)]


def call(*words: object) -> None:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{words[1]} ended with {done.returncode}: {done.stderr.strip()}")


def text_of(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def profile_flags(case: Path, feeds: list[list[NDArray[Any]]]) -> list[str]:
    graph = onnx.load(case / "model.onnx").graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [port.name for port in graph.input if port.name not in weights]
    flags = []
    for name, seen in zip(names, zip(*feeds, strict=True), strict=True):
        spans = {"shapes": [x.shape for x in seen]}
        if all(x.dtype.kind == "i" and x.size == 1 for x in seen):  # it may decide a shape
            spans["values"] = [x.ravel() for x in seen]
        for kind, span in spans.items():
            for point, pick in (("min", np.min), ("opt", np.max), ("max", np.max)):
                flags += [f"--{point}-{kind}", f"'{name}':{text_of(pick(span, axis=0))}"]
    return flags


def error_of(got: NDArray[Any], expected: NDArray[Any]) -> float:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise Failure(f"{got.dtype}{got.shape}, but expected {expected.dtype}{expected.shape}")
    differs = (got != expected) & ((got == got) | (expected == expected))
    if not differs.any():
        return 0
    if expected.dtype.kind != "f":
        raise Failure(f"{differs.sum()} of {differs.size} integers differ")
    expected = expected.astype(np.float64)
    scale = np.sqrt(np.mean(expected[np.isfinite(expected)] ** 2))
    error = np.max(abs(got - expected)[differs] / (abs(expected[differs]) + scale))
    if not error <= TOLERANCE:
        raise Failure(f"an error of {error:.2g}")
    return error


def check(netbuild: str, target: str, case: Path, scratch: Path) -> str:
    sets, engine = numbered(case, "test_data_set"), scratch / "model.engine"
    feeds = [arrays(data, "input") for data in sets]
    flags = ["--target", target, "--no-tf32", "--optimization-level", "0"]
    call(netbuild, "build", case / "model.onnx", "-o", engine, *flags, *profile_flags(case, feeds))
    errors = []
    for data in sets:
        inputs = [word for path in numbered(data, "input") for word in ("--input", path)]
        call(netbuild, "run", engine, *inputs, "--output-dir", scratch, "--output-format", "pb")
        pairs = zip(arrays(scratch, "output"), arrays(data, "output"), strict=True)
        errors += [error_of(got, expected) for got, expected in pairs]
    return f"{', '.join(text_of(feed[0].shape) for feed in feeds)}: error {max(errors):.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("netbuild")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all that the folder holds")
    parser.add_argument("--target", default="cpu")
    args = parser.parse_args()
    failures = 0
    for name in args.names or sorted(case.name for case in args.folder.iterdir()):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(
                    "PASS",
                    name,
                    check(args.netbuild, args.target, args.folder / name, Path(scratch)),
                )
            except Failure as failure:
                print("FAIL", name, failure)
                failures += 1
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
