"""Times detectors and language models on the CPU beside ONNX Runtime, and checks their outputs.

    python bench/cpu.py --netbuild COMMAND [--keep FOLDER] [--write] [CASE ...]

It needs onnx and onnxruntime, for those of torch_detectors.py torchvision and transformers, and for
MiniLM huggingface_hub. It exits with 1 if an output is wrong.
"""

import argparse
import json
import multiprocessing
import shutil
import statistics
import sys
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import cpu_language
import detection
import engines
import graphs
import numpy as np
import onnxruntime
import peers
import table
from cases import COMPARED_CASES, CPU_GOAL, LANGUAGE_CASES
from engines import Settings
from runner import Figures

HERE = Path(__file__).resolve().parent
LEAST_RUNS = 3


def export(name: str, folder: Path) -> None:
    if name in detection.GRAPHS:
        graphs.write(detection.GRAPHS[name], folder)
    elif name in LANGUAGE_CASES:
        cpu_language.export(name, folder)
    else:
        import torch_detectors

        torch_detectors.export(name, folder)


def measure(folder: Path, settings: Settings, rounds: int) -> Figures:
    """The two take turns, so that both meet the machine in the same state."""
    model = replace(graphs.read(folder), rows_may_swap=not folder.name.startswith("roi_align"))
    runtime = peers.OnnxRuntime
    if folder.name in LANGUAGE_CASES:
        model, runtime = cpu_language.read(folder), cpu_language.BoundRuntime
    engines.build_afresh(model, settings)
    checked = engines.check(model, settings)
    line = [*engines.bench_line(model, settings), "--iterations", LEAST_RUNS]
    peer = runtime(folder, settings.threads)
    own, peers_own = [], []
    for _ in range(rounds):
        own.append(engines.ask(settings.netbuild, *line)["median_ms"])
        peers_own.append(peer.time(settings.seconds, LEAST_RUNS))
    return checked | {
        "rows": len(np.load(folder / "output_0.npy")),
        "ms": statistics.median(own),
        "peer_ms": statistics.median(peers_own),
        "rounds": {"ms": own, "peer_ms": peers_own},
    }


def measure_all(names: list[str], root: Path, settings: Settings, rounds: int) -> Figures:
    missing = [(name, root / name) for name in names if not engines.is_exported(root / name)]
    if missing:  # in another process, which takes PyTorch's threads with it
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.starmap(export, missing)
    print(f"{'case':20} {'ms':>9} {'peer ms':>9} {'ratio':>6} {'rows':>5} {'error':>8}")
    results = {}
    for name in names:
        results[name] = got = measure(root / name, settings, rounds)
        ratio, error = got["ms"] / got["peer_ms"], np.inf if got["error"] is None else got["error"]
        verdict = ("" if got["is_right"] else "  WRONG") + ("  SLOW" if ratio > CPU_GOAL else "")
        times = f"{got['ms']:9.3f} {got['peer_ms']:9.3f} {ratio:6.2f}"
        print(f"{name:20} {times} {got['rows']:5} {error:8.1e}{verdict}", flush=True)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(COMPARED_CASES)}")
    add("--netbuild", default="netbuild", help="the command")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3, help="turns that each gets")
    add("--seconds", type=float, default=0.4, help="the least for a turn")
    add("--keep", type=Path, help="a folder to keep the models in, and reuse them")
    add("--write", action="store_true", help="update results/cpu.json and the manual's table")
    add("--root", type=Path, default=HERE.parent, help="the tree to write those in")
    args = parser.parse_args()
    if not (found := shutil.which(args.netbuild)):
        parser.error(f"{args.netbuild} is not a program; name the command with --netbuild")
    if unknown := [name for name in args.cases if name not in COMPARED_CASES]:
        parser.error(f"there is no case {unknown[0]}: {' '.join(COMPARED_CASES)}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds have to be 1 or more")
    settings = Settings(Path(found).resolve(), 3, args.seconds, "cpu", args.threads)
    names = args.cases or list(COMPARED_CASES)
    with tempfile.TemporaryDirectory() as scratch:
        results = measure_all(names, args.keep or Path(scratch), settings, args.rounds)
    if not all(got["is_right"] for got in results.values()):
        return 1
    if args.write:
        path = args.root / "bench/results/cpu.json"
        record = {
            "date": date.today().isoformat(),
            "device": engines.target_of(settings.netbuild, "cpu")["devices"][0],
            "threads": args.threads,
            "onnxruntime": onnxruntime.__version__,
            "cases": results,
        }
        earlier = json.loads(path.read_text()) if path.exists() else {}
        if all(earlier.get(key) == record[key] for key in ("device", "threads", "onnxruntime")):
            record["cases"] = earlier["cases"] | results
        path.write_text(json.dumps(record, indent=1) + "\n")
        table.update(args.root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
