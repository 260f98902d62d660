#!/usr/bin/env python3
"""Copies the results of measure.py to bench/results, made small, and writes the tables anew."""

import argparse
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

import table
from runner import Figures

BULKY = {"plan", "timing_cache", "report"}
FOLDERS = re.compile(r"(?<![\w/])(/[\w.+-]+)+/")


def short_profile(step_times: Figures) -> list[list[object]]:
    """Rows of a count of equal steps, their mean microseconds, their tactic and their operation."""
    times = defaultdict(list)
    for step in step_times["steps"]:
        tactic = step["tactic"].partition(" algorithm=")[0]
        times[tactic, step["operation"]].append(step["microseconds"])
    return [[len(each), round(mean(each), 2), *key] for key, each in times.items()]


def shortened(value: object) -> object:
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key not in BULKY}
        if "step_times" in kept:
            kept["step_times"] = short_profile(kept["step_times"])
        return {key: shortened(each) for key, each in kept.items()}
    if isinstance(value, list):
        return [shortened(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.5g}")
    return FOLDERS.sub("", value) if isinstance(value, str) else value


def is_worth_keeping(record: Figures) -> bool:
    return record.get("status") != "passed" or not record["item"].startswith("export ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="that measure.py wrote")
    parser.add_argument("name", metavar="NAME", help="of the new folder, such as h100-1a2b3c4")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parent.parent)
    args = parser.parse_args()
    paths, copy = sorted(args.folder.glob("*.jsonl")), args.root / "bench/results" / args.name
    if not paths:
        parser.error(f"{args.folder} has no .jsonl file")
    if copy.exists():
        parser.error(f"{copy} exists already")
    table.rows_of(paths)  # so that nothing is copied that the tables would refuse
    copy.mkdir()
    for path in paths:
        records = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        lines = [json.dumps(shortened(r)) + "\n" for r in records if is_worth_keeping(r)]
        (copy / path.name).write_text("".join(lines), encoding="utf-8")
    table.update(args.root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
