"""What a GPU engine costs beside its runs: building, starting, enqueueing, and a new shape."""

import json
import shutil
from pathlib import Path
from typing import Any

from cases import Case, run_netbuild, time_build

# Each column's heading, and the figure that it has to stay under.
GOALS = {"build s": 20, "cached build s": 3, "first result s": 1, "enqueue us": 10, "idle us": 10}

BERT_RANGES = {"min": "1x8", "opt": "8x128", "max": "32x384"}


def first_calls(netbuild: str, engine: Path) -> dict[str, Any]:
    program = Path(shutil.which(netbuild) or netbuild).resolve().with_name("first_calls")
    return json.loads(run_netbuild(program, engine))


def print_heading() -> None:
    print(f"\n{'case':28}", *GOALS, sep="  ")
    print(f"{'goal':28}", *(f"{goal:{len(name)}}" for name, goal in GOALS.items()), sep="  ")


def print_row(
    case: Case, folder: Path, netbuild: str, flags: list[object], build: float, enqueue: float
) -> None:
    """The folder has the case's engine and timing cache, which `flags` made in `build` seconds.

    `enqueue` is the host's time for a run behind others, and "idle" is that with none in flight.
    """
    cached = time_build(netbuild, folder / "model.onnx", folder / "cached.engine", flags)
    calls = first_calls(netbuild, folder / "model.engine")
    figures = [build, cached, calls["first_result_ms"] / 1e3, enqueue, calls["enqueue_us"]]
    columns = dict(zip(GOALS, figures, strict=True))
    cells = [f"{figure:{len(name)}.2f}" for name, figure in columns.items()]
    verdict = ["SLOW"] if any(columns[name] >= goal for name, goal in GOALS.items()) else []
    print(f"{case.name:28}", *cells, *verdict, sep="  ", flush=True)


def print_new_shapes(folder: Path, netbuild: str, level: int) -> None:
    """Of the BERT in the folder, built for a range of shapes."""
    flags: list[object] = ["--target", "cuda", "--fp16", "--optimization-level", level]
    for point, shape in BERT_RANGES.items():
        flags += [f"--{point}-shapes", f"input_ids:{shape},attention_mask:{shape}"]
    time_build(netbuild, folder / "model.onnx", folder / "dynamic.engine", flags)
    title = "bert_base, {min} to {max}".format(**BERT_RANGES)
    print(f"\n{title:28}  first call ms  second call ms")
    for call in first_calls(netbuild, folder / "dynamic.engine")["new_shapes"]:
        print(f"{call['shape']:28}  {call['first_ms']:13.3f}  {call['second_ms']:14.3f}")
