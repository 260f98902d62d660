#!/usr/bin/env python3
"""Writes the tables of the manual and README.md from the results in bench/results.

Those are cpu.json, of cpu.py, and the .jsonl files of measure.py, at any depth. A case that they
lack keeps its figures from unrecorded.csv, which have no raw record.
"""

import argparse
import csv
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cases import (
    COMPARED_CASES,
    CPU_GOAL,
    DECODER_SHARES,
    DECODER_SPEEDUPS,
    GPU_CASES,
    Case,
    baseline_of,
    case_named,
    goal_of,
    goal_of_graph,
)
from runner import Figures

HEADLINES = {
    "resnet50:1:fp16": "ResNet-50",
    "resnet50:32:fp16": "ResNet-50",
    "mobilenet_v2:1:fp16": "MobileNetV2",
    "bert_base:1:fp16": "BERT-base, 128 tokens",
}

UNRECORDED_BRIEFLY = """\
Rows marked † are of older code and have no raw record. Their peer ran separately, and tuned all its
cases at once on one GPU, which may have slowed it. The default level is 3."""

UNRECORDED = """\
Rows marked † have no raw record. They are of CUDA 13.0, cuDNN 9.14 and PyTorch 2.11.

- Their exact commit was not noted, and nothing shows that the timed engines' outputs were checked.
- The peer ran separately, on the same model of card. A lead of under a tenth is not established.
- The peer tuned all its cases at once on one GPU, which may have slowed it. netbuild tuned alone.
- Levels 4 and 5 search longer than the default, while the peer had its default mode.
- They are of older code, with no [fused steps](#fused-steps). Today's may be faster or slower."""


@dataclass(frozen=True)
class Row:
    case: Case | str  # or the name of a graph
    card: str
    level: int
    commit: str
    ms: float
    peer: float | None
    baseline: float | None = None  # of a quantized case: netbuild's FP16, in the same run
    started: str = ""  # empty if there is no raw record
    versions: str = ""

    @property
    def digits(self) -> str:
        return ".4f" if isinstance(self.case, str) else ".3f"

    def cells(self) -> list[object]:
        commit = self.commit if self.started else f"{self.commit} †"
        peer = f"{self.peer:{self.digits}}" if self.peer else ""
        return [self.card, self.level, commit, f"{self.ms:{self.digits}}", peer]

    def goal(self) -> str:
        if isinstance(self.case, str):
            goal = goal_of_graph(self.case, self.peer, "H100" in self.card)
        else:
            goal = goal_of(self.case, self.peer or self.baseline, "H100" in self.card)
        return f"{goal:{self.digits}}{', missed' if self.ms > goal else ''}" if goal else ""


def unrecorded_rows(path: Path) -> Iterator[Row]:
    for r in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
        figures = float(r["ms"]), float(r["peer_ms"])
        yield Row(case_named(r["case"]), r["card"], int(r["level"]), r["commit"], *figures)


def runs_in(path: Path) -> list[tuple[Figures, dict[str, Figures]]]:
    """Each run of a part: its first line, and its items' figures by name."""
    runs: list[tuple[Figures, dict[str, Figures]]] = []
    for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        if "part" in record:
            runs.append((record, {}))
        else:
            runs[-1][1][record["item"]] = record["figures"]
    return runs


def recorded_rows(path: Path) -> Iterator[Row]:
    """Only of engines whose output was checked and right."""
    for header, figures in runs_in(path):
        machine = figures.get("machine", {})
        if "card" not in machine:
            continue
        if header["is_reduced"] or "emulat" in machine["card"]["name"].lower():
            raise ValueError("these results are of the emulator or of reduced models")
        card = machine["card"]["name"].removeprefix("NVIDIA ")
        versions = f"driver {machine['driver']}, {machine['card']['libraries']}, "
        versions += f"PyTorch {machine['packages']['torch']}"
        right = {name: got for name, got in figures.items() if got.get("is_right")}
        for name, got in right.items():
            title, _, subject = name.partition(" ")
            if "bytes_per_second" in got:  # a decoder, which has a table of its own
                continue
            if title in ("tuned", "again") and ":" not in subject:
                peer = right.get(f"peer {subject}", {}).get("ms")
                known = subject, card, got["level"], header["commit"], got["ms"], peer
                yield Row(*known, None, header["started"], versions)
            elif title == "untuned" and "ms" in (timed := figures.get(f"timed {subject}", {})):
                known = subject, card, got["level"], header["commit"], timed["ms"], None
                yield Row(*known, None, header["started"], versions)
            elif title in ("case", "again"):
                case = case_named(subject)
                peer = figures.get(f"peer {subject}", {}).get("ms")
                base = right.get(f"case {baseline_of(case).name}") if case.is_quantized else None
                facts = case, card, got["level"], header["commit"], got["ms"], peer
                yield Row(*facts, base["ms"] if base else None, header["started"], versions)


def rows_of(paths: list[Path]) -> list[Row]:
    rows: list[Row] = []
    for path in paths:
        try:
            rows += recorded_rows(path)
        except (ValueError, LookupError) as error:
            sys.exit(f"{path}: {error}")
    return rows


def current_rows(folder: Path) -> list[Row]:
    """For each case and graph, of the commit, card and level that it last ran with: its latest row
    that has a peer, or else its latest. An untuned row stands only where there is no tuned one."""
    rows = [*unrecorded_rows(folder / "unrecorded.csv"), *rows_of(sorted(folder.rglob("*.jsonl")))]
    current = []
    for case in [*GPU_CASES, *sorted({row.case for row in rows if isinstance(row.case, str)})]:
        own = [row for row in rows if row.case == case]
        if own := sorted(own, key=lambda row: (row.level > 0, row.started)):
            last = own[-1].commit, own[-1].card, own[-1].level
            alike = [row for row in own if (row.commit, row.card, row.level) == last]
            current.append(max(alike, key=lambda row: (row.peer is not None, row.started)))
    return current


def table(headings: str, alignments: str, rows: list[list[object]]) -> str:
    lines = [headings, alignments, *(" | ".join(map(str, row)) for row in rows)]
    return "\n".join(re.sub(" +", " ", f"| {line} |") for line in lines)


def manual_text(rows: list[Row]) -> list[str]:
    headings = "Case | Batch | Type | Card | Level | Commit | netbuild | Peer | Goal"
    cells = [
        [row.case.network, row.case.batch, row.case.precision.upper(), *row.cells(), row.goal()]
        for row in rows
        if isinstance(row.case, Case)
    ]
    text = [table(headings, "--- | --: | --- | --- | --: | --- | --: | --: | --:", cells)]
    if graphs := [[r.case, *r.cells(), r.goal()] for r in rows if isinstance(r.case, str)]:
        headings = "Network or layer | Card | Level | Commit | netbuild | Peer | Goal"
        text.append(table(headings, "--- | --- | --: | --- | --: | --: | --:", graphs))
    runs = {f"- {row.commit} on the {row.card}: {row.versions}." for row in rows if row.started}
    if runs:
        text.append("\n".join(sorted(runs)))
    missing = [f"`{case.name}`" for case in GPU_CASES if all(r.case != case for r in rows)]
    if not graphs:
        missing.append("and all of `bench/networks.py` and `bench/cliffs.py`")
    if missing:
        text.append(f"Not measured: {', '.join(missing)}.")
    return text if all(row.started for row in rows) else [*text, UNRECORDED]


def readme_text(rows: list[Row]) -> list[str]:
    shown = [(r.case, r) for r in rows if isinstance(r.case, Case) and r.case.name in HEADLINES]
    headings = "Network | Batch | Card | Level | Commit | netbuild | PyTorch"
    cells = [[HEADLINES[case.name], case.batch, *row.cells()] for case, row in shown]
    text = [table(headings, "--- | --: | --- | --: | --- | --: | --:", cells)]
    return text if all(row.started for _, row in shown) else [*text, UNRECORDED_BRIEFLY]


def cpu_text(path: Path) -> list[str]:
    record = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"cases": {}}
    cells: list[list[object]] = []
    for name, description in COMPARED_CASES.items():
        figures = ["", "", "not measured"]
        if got := record["cases"].get(name):
            ratio = got["ms"] / got["peer_ms"]
            figures = [f"{ms:.{1 if ms >= 10 else 2}f}" for ms in (got["ms"], got["peer_ms"])]
            figures.append(f"{ratio:.2f}{', missed' if ratio > CPU_GOAL else ''}")
        cells.append([name, description, *figures])
    headings = "Case | Is | netbuild, ms | ONNX Runtime, ms | Ratio"
    text = [table(headings, "--- | --- | --: | --: | --:", cells)]
    if record["cases"]:
        machine = f"{record['device']['name']} with {record['device']['libraries']}"
        text.append(
            f"{machine}, {record['threads']} threads, ONNX Runtime {record['onnxruntime']}."
        )
    return text


def decoder_goal(name: str, got: Figures, beside: dict[str, Figures]) -> str:
    if name in DECODER_SHARES and "share" in got:
        goal = DECODER_SHARES[name]
        return f"{goal:.0%}{', missed' if got['share'] < goal else ''}"
    baseline, speedup = DECODER_SPEEDUPS.get(name, ("", 0))
    if baseline not in beside:
        return ""
    goal = speedup * beside[baseline]["tokens_per_second"]
    return f"{goal:.0f} a second{', missed' if got['tokens_per_second'] < goal else ''}"


def decoders_text(folder: Path) -> list[str]:
    """Each decoder's latest untuned and tuned figures, of engines that were right and generated."""
    runs = [run for path in sorted(folder.rglob("*.jsonl")) for run in runs_in(path)]
    cells: dict[tuple[str, str], list[object]] = {}
    for header, figures in sorted(runs, key=lambda run: run[0]["started"]):
        if not (card := figures.get("machine", {}).get("card")):
            continue
        for title in ("tuned", "untuned"):
            right = {
                name.removeprefix(f"{title} "): got
                for name, got in figures.items()
                if name.startswith(f"{title} ")
                and got.get("is_right")
                and "tokens_per_second" in got
            }
            for name, got in right.items():
                row = [name, card["name"].removeprefix("NVIDIA "), got["level"], header["commit"]]
                row += [f"{got['ms']:.3f}", f"{got['share']:.0%}" if "share" in got else ""]
                row += [f"{got['tokens_per_second']:.0f}", decoder_goal(name, got, right)]
                cells[name, title] = row
    if not cells:
        return ["No decoder has been measured on a GPU."]
    headings = "Decoder | Card | Level | Commit | ms | Of the bandwidth | Tokens a second | Goal"
    alignments = "--- | --- | --: | --- | --: | --: | --: | --:"
    return [table(headings, alignments, [cells[key] for key in sorted(cells)])]


def update(root: Path, only_checks: bool = False) -> None:
    rows = current_rows(root / "bench/results")
    for name, what, paragraphs in (
        ("docs/performance.md", "", manual_text(rows)),
        ("docs/performance.md", "the CPU's table ", cpu_text(root / "bench/results/cpu.json")),
        ("docs/performance.md", "the decoders' table ", decoders_text(root / "bench/results")),
        ("README.md", "", readme_text(rows)),
    ):
        start, end = f"<!-- bench/table.py writes {what}from here -->", "<!-- to here -->"
        before = (root / name).read_text(encoding="utf-8")
        pieces = re.split(f"{start}.*?{end}", before, flags=re.S)
        if len(pieces) != 2:
            sys.exit(f"{root / name} has to have one block from {start} to {end}")
        text = "\n\n".join([start, *paragraphs, end]).join(pieces)
        if text != before:
            if only_checks:
                sys.exit(f"{name} is not current; run bench/table.py")
            (root / name).write_text(text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a page is not current")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parent.parent)
    args = parser.parse_args()
    update(args.root, args.check)
    return 0


if __name__ == "__main__":
    sys.exit(main())
