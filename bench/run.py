"""Times netbuild beside PyTorch on a GPU, or beside ONNX Runtime on the CPU, and checks it.

    python bench/run.py [--netbuild COMMAND] [--target cuda|cpu] [--alone] [CASE ...]

A CASE is the start of a name, such as resnet50 or bert_base:32. The error is the relative L2
distance from PyTorch's float32 output. A quantized case's peer is netbuild's own FP16. It needs
torch, timm, transformers and onnx, and for the CPU onnxruntime.
"""

import argparse
import math
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import engines
import peers
import startup
from cases import CPU_CASES, GPU_CASES, Case, baseline_of, goal_of
from engines import Settings, export, folder_of, model_of
from runner import Figures, Item, Runner, Stage, usual_jobs


def prepare(cases: list[Case], root: Path, args: argparse.Namespace) -> dict[Case, float]:
    """Exports the models that are missing, and gives PyTorch's times."""
    exports = [
        Item(f"export {case.name}", partial(export, case, folder_of(case, root)), math.inf)
        for case in cases
        if not engines.is_exported(folder_of(case, root))
    ]
    has_peer = args.target == "cuda" and not args.alone
    floats = [case for case in cases if has_peer and not case.is_quantized]
    subjects = [peers.of_case(case) for case in floats]
    stages = [Stage(exports), peers.pytorch_stage(subjects, root, args.seconds, args.deadline)]
    runner = Runner(root / "preparations.jsonl", math.inf, usual_jobs())
    outcomes = runner.run(stages)
    if runner.is_stopped:
        sys.exit(runner.why_over)
    return {case: outcomes[f"peer {case.name}"]["figures"].get("ms", 0) for case in floats}


def print_row(case: Case, result: Figures, peer: float | None, goal: float | None) -> None:
    ms = result["ms"]
    beside = f"{peer:9.3f} {ms / peer:6.2f}" if peer else f"{'-':>9} {'-':>6}"
    beside += f" {goal:9.3f}" if goal else f" {'-':>9}"
    share = f"{case.floor / ms:6.0%}" if case.floor else f"{'-':>6}"
    error = math.inf if result["error"] is None else result["error"]
    verdict = ("" if result["is_right"] else "  WRONG") + ("  SLOW" if goal and ms > goal else "")
    print(
        f"{case.name:28} {ms:9.3f} {beside} {share} {result['build_s']:7.1f} {error:8.1e}{verdict}",
        flush=True,
    )


def time_cases(
    cases: list[Case], root: Path, settings: Settings, args: argparse.Namespace
) -> dict[Case, Figures]:
    """Prints a row for each case, and leaves out those that fail."""
    times = prepare(cases, root, args)
    devices = engines.call(settings.netbuild, "devices", "--target", settings.target).stdout
    print(devices)
    print(f"{'case':35} ms   peer ms  ratio   goal ms  floor build s    error", flush=True)
    results: dict[Case, Figures] = {}
    for case in cases:
        model, result = model_of(case, root), Figures()
        try:
            for figures in engines.measure(model, settings, engines.build_afresh(model, settings)):
                result |= figures
            results[case] = result
        except (RuntimeError, OSError) as failure:
            print(f"{case.name:28} FAILED: {failure}", flush=True)
        if "is_right" not in result:
            continue
        if settings.target == "cpu" and not args.alone:
            times[case] = peers.OnnxRuntime(model.folder, settings.threads).time(settings.seconds)
        if case.is_quantized and baseline_of(case) in results:
            times[case] = results[baseline_of(case)]["ms"]
        peer = times.get(case)
        print_row(case, result, peer, goal_of(case, peer, "H100" in devices))
    return results


def print_startups(results: dict[Case, Figures], root: Path, settings: Settings) -> None:
    goals = startup.GOALS
    print(f"\n{'case':28}", *(name.replace("_", " ") for name in goals), sep="  ")
    print(f"{'goal':28}", *(f"{goal:{len(name)}}" for name, goal in goals.items()), sep="  ")
    for case, result in results.items():
        figures = result | startup.measure_startup(model_of(case, root), settings)
        figures["enqueue_us"] = 1e3 * result["bench"]["enqueue_ms"]
        cells = [f"{figures[name]:{len(name)}.2f}" for name in goals]
        verdict = ["SLOW"] if any(figures[name] >= goal for name, goal in goals.items()) else []
        print(f"{case.name:28}", *cells, *verdict, sep="  ", flush=True)


def print_new_shapes(bert: Case, root: Path, settings: Settings) -> None:
    figures = startup.measure_new_shapes(model_of(bert, root), settings, startup.BERT_RANGES)
    title = "bert_base, {min} to {max}".format(**startup.BERT_RANGES)
    print(f"\n{title:28}  first call ms  second call ms")
    for call in figures["new_shapes"]:
        print(f"{call['shape']:28}  {call['first_ms']:13.3f}  {call['second_ms']:14.3f}")


def benchmark(cases: list[Case], root: Path, settings: Settings, args: argparse.Namespace) -> bool:
    """Whether all ran and was right. A missed goal is only marked."""
    root.mkdir(parents=True, exist_ok=True)
    results = time_cases(cases, root, settings, args)
    starters = {case: result for case, result in results.items() if case.has_startup_goals}
    berts = [case for case in starters if case.network == "bert_base"]
    try:
        if starters:
            print_startups(starters, root, settings)
        if berts:
            print_new_shapes(berts[0], root, settings)
    except (RuntimeError, OSError) as failure:
        print(f"FAILED: {failure}")
        return False
    return len(results) == len(cases)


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
    if not (found := shutil.which(args.netbuild)):
        parser.error(f"{args.netbuild} is not a program; name the command with --netbuild")
    netbuild = Path(found).resolve()
    if not args.target:
        args.target = "cuda" if engines.target_of(netbuild, "cuda")["devices"] else "cpu"
    settings = Settings(netbuild, args.level, args.seconds, args.target, args.threads)

    known = GPU_CASES if args.target == "cuda" else CPU_CASES
    for start in args.cases:
        if not any(case.name.startswith(start) for case in known):
            parser.error(f"no case starts with {start}: {' '.join(case.name for case in known)}")
    cases = [case for case in known if case.name.startswith(tuple(args.cases))]
    baselines = [baseline_of(case) for case in cases if case.is_quantized]
    cases = [case for case in known if case in cases or case in baselines]
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if benchmark(cases, args.keep or Path(scratch), settings, args) else 1


if __name__ == "__main__":
    sys.exit(main())
