#!/usr/bin/env python3
"""Measures everything on this machine's GPU, in seven parts of under ten minutes each.

Each part works alone, and reuses the models and engines that another has left. It appends each
item's result to FOLDER/partN.jsonl as it comes, and what the item printed to FOLDER/partN.log.
It exits with 1 if an item failed or timed out.
"""

import argparse
import hashlib
import logging
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from pathlib import Path

from engines import Settings
from parts import FULL, PARTS, REDUCED, Plan
from runner import Runner, Stage, usual_jobs

HERE = Path(__file__).resolve().parent


def fingerprint(netbuild: Path, is_reduced: bool) -> str:
    """Models and engines are reused only by the very programs that made them."""
    digest = hashlib.sha256(bytes([is_reduced]))
    for path in (netbuild, *sorted(HERE.glob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def chosen(stages: list[Stage], patterns: list[str]) -> list[Stage]:
    def is_chosen(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    kept = (replace(s, items=[item for item in s.items if is_chosen(item.name)]) for s in stages)
    return [stage for stage in kept if stage.items]


def run_part(number: int, stages: list[Stage], args: argparse.Namespace) -> bool:
    """Whether nothing failed or timed out."""
    runner = Runner(args.folder / f"part{number}.jsonl", args.seconds, args.jobs)
    runner.append(
        {
            "part": number,
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "commit": (args.bundle / "commit").read_text().strip(),
            "is_reduced": args.reduced,
        }
    )
    outcomes = runner.run(stages)
    counts = Counter(outcome["status"] for outcome in outcomes.values())
    bad = [name for name, got in outcomes.items() if got["status"] in ("failed", "timed out")]
    if card := outcomes["machine"]["figures"].get("card"):
        print(f"{card['name']}: {card['libraries']}")
    print(f"part {number}:", ", ".join(f"{count} {status}" for status, count in counts.items()))
    for name in bad:
        print(f"  {outcomes[name]['status']}: {name}")
    skips = Counter(got["reason"] for got in outcomes.values() if got["status"] == "skipped")
    for reason, count in skips.items():
        print(f"  {count} skipped: {reason}")
    if runner.is_stopped:
        sys.exit(1)
    return not bad


def parser_of() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER")
    add("parts", type=int, nargs="*", default=list(PARTS), metavar="PART", help="default: all")
    add("--seconds", type=float, default=510, help="the most for one part; default: 510")
    add("--only", action="append", metavar="PATTERN", help="of items' names, such as 'case bert*'")
    add("--list", action="store_true", help="only name the items, with their limits")
    add("--level", type=int, default=3, choices=range(6), help="of tuned engines; default: 3")
    add("--jobs", type=int, default=usual_jobs(), help="exports or tests at once")
    add("--reduced", action="store_true", help="rehearse, with models that suit the emulator")
    add("--bundle", type=Path, default=HERE.parent, help="default: the one that holds this script")
    work = Path(tempfile.gettempdir(), "netbuild-measure")
    add("--work", type=Path, default=work, help=f"for models and engines; default: {work}")
    return parser


def main() -> int:
    parser = parser_of()
    args = parser.parse_intermixed_args()
    netbuild = args.bundle.absolute() / "bin/netbuild"
    if not (netbuild.exists() and (args.bundle / "commit").exists()):
        parser.error(f"{args.bundle} is no bundle; scripts/gpu-bundle writes one")
    if not set(args.parts) <= set(PARTS):
        parser.error(f"a PART is 1 to {len(PARTS)}")
    if args.jobs < 1:
        parser.error("--jobs has to be 1 or more")
    root = args.work.absolute() / fingerprint(netbuild, args.reduced)
    settings = Settings(netbuild, args.level, seconds=0.01 if args.reduced else 0.7)
    plan = Plan(REDUCED if args.reduced else FULL, settings, args.bundle.absolute(), root)
    parts = {number: chosen(PARTS[number](plan), args.only or ["*"]) for number in args.parts}
    parts = {number: [plan.machine(), *stages] for number, stages in parts.items() if stages}
    if not parts:
        parser.error("--only matches no item; --list names them")
    if args.list:
        for number, stages in parts.items():
            for item in (item for stage in stages for item in stage.items):
                print(f"{number}  {item.limit:4.0f} s  {item.name}")
        return 0
    args.folder.mkdir(parents=True, exist_ok=True)
    root.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(level=logging.INFO, format="%(relativeCreated)d %(message)s", force=True)
    passed = [run_part(number, stages, args) for number, stages in parts.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
