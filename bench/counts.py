"""Holds the launches, bytes and waits of untuned plans for compute capability 9.0 to counts.tsv.

It needs no GPU. It fails if a count has risen, and also if one has fallen, until --write has put
that in the file. A network has a second row, NAME+fused, with all its fused steps taken.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
KEYS = ("launches", "bytes", "waits")
Counts = dict[str, tuple[int, ...]]


def read(path: Path) -> Counts:
    rows = [line.split() for line in path.read_text().splitlines()[1:] if line.strip()]
    return {name: tuple(map(int, counts)) for name, *counts in rows}


def write(path: Path, counts: Counts) -> None:
    rows = [("model", *KEYS), *((name, *map(str, row)) for name, row in counts.items())]
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


def plan_of(netbuild: Path, model: Path, flags: list[str], capability: str) -> dict[str, Any]:
    line = [str(netbuild), "inspect", str(model), "--plan", "--json", *flags]
    line += ["--compute-capability", capability]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{model.stem}: {done.stderr.strip()}")
    return json.loads(done.stdout)["profiles"][0]


def count(netbuild: Path, model: Path, flags: list[str]) -> tuple[int, ...]:
    totals = plan_of(netbuild, model, flags, "9.0")["totals"]
    return tuple(int(totals[key]) for key in KEYS)


def compare(committed: Counts, found: Counts) -> tuple[list[str], list[str]]:
    """Gives the counts that have risen, and the other differences."""
    rises: list[str] = []
    others = [f"{name}: is new" for name in found if name not in committed]
    others += [f"{name}: is gone" for name in committed if name not in found]
    for name, row in found.items():
        for key, old, new in zip(KEYS, committed.get(name, row), row, strict=True):
            if new > old:
                rises.append(f"{name}: {key} rose from {old:,} to {new:,}")
            elif new < old:
                others.append(f"{name}: {key} fell from {old:,} to {new:,}")
    return rises, others


def verdict(committed: Counts, found: Counts) -> str:
    """Empty if they agree."""
    rises, others = compare(committed, found)
    if rises:
        return "\n".join([*others, *rises, "A plan has got worse; `netbuild inspect` shows where."])
    if others:
        return "\n".join([*others, "No count rose. Keep these with: scripts/counts --write"])
    return ""


def count_all(netbuild: Path, names: list[str], kept: Path | None) -> Counts:
    import counted

    found = {}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            model, flags = counted.write(name, kept or Path(scratch))
            found[name] = count(netbuild, model, flags)
            if name in counted.WHOLE_NETWORKS:
                found[f"{name}+fused"] = count(netbuild, model, [*flags, "--assume-fusions"])
    return found


def main() -> int:
    import counted  # only here, so that the comparison can be tested without numpy and onnx

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="default: all")
    parser.add_argument("--netbuild", type=Path, default=HERE.parent / "build" / "netbuild")
    parser.add_argument(
        "--models", type=Path, help="keep the models in this folder, and reuse them"
    )
    parser.add_argument("--write", action="store_true", help="rewrite counts.tsv")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in counted.NAMES]:
        parser.error(f"there is no model {unknown[0]}; counts.tsv lists them")
    path = HERE / "counts.tsv"
    committed = read(path)
    found = count_all(args.netbuild, args.names or counted.NAMES, args.models)
    whole = committed | found if args.names else found
    if args.write:
        rises, others = compare(committed, whole)
        write(path, whole)
        print(*others, *rises, f"Wrote {path}", sep="\n")
        return 0
    message = verdict(committed, whole)
    print(message or f"The counts of {len(found)} models are those of {path.name}.")
    return 1 if message else 0


if __name__ == "__main__":
    sys.exit(main())
