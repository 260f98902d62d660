"""Holds untuned plans for several cards to two rules that need no baseline. It needs no GPU.

1. A convolution, matmul or attention of over 0.1 GFLOP has a tuned kernel.
2. A step that moves over 4 MB has a launch of 64 blocks or more.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from counts import HERE, plan_of

CAPABILITIES = ("7.5", "8.9", "9.0")
PRODUCTS = ("conv", "matmul", "attention")
MOST_PLAIN_OPERATIONS, MOST_NARROW_BYTES, LEAST_BLOCKS = 1e8, 4e6, 64

MAY_BE_PLAIN = ("attention_strict",)  # no tensor core has strict float32
MAY_BE_NARROW = ("lstm",)  # one kernel for all time steps may keep its weights in a few blocks


def broken(name: str, step: dict[str, Any]) -> Iterator[str]:
    """What is wrong with a step of that model. A vendor's call has a grid that is not known."""
    is_plain = step["kind"] in PRODUCTS and step["tactics"][0] == "generated"
    if is_plain and step["operations"] > MOST_PLAIN_OPERATIONS and name not in MAY_BE_PLAIN:
        yield "has no tuned kernel"
    blocks = [launch["blocks"] for launch in step["launches"]]
    is_narrow = blocks and None not in blocks and max(blocks) < LEAST_BLOCKS
    if is_narrow and step["bytes"] > MOST_NARROW_BYTES and name not in MAY_BE_NARROW:
        yield f"moves {step['bytes'] / 1e6:.0f} MB with {max(blocks)} blocks"


def misses_of(netbuild: Path, model: Path, flags: list[str]) -> Iterator[str]:
    for capability in CAPABILITIES:
        for step in plan_of(netbuild, model, flags, capability)["steps"]:
            for fault in broken(model.stem, step):
                yield f"{model.stem} on {capability}: {step['operation'][:60]} {fault}"


def main() -> int:
    import counted  # only here, so that the rules can be tested without numpy and onnx
    from cliffs import LAYERS
    from networks import NETWORKS

    known = [*NETWORKS, *LAYERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="default: all")
    parser.add_argument("--netbuild", type=Path, default=HERE.parent / "build" / "netbuild")
    parser.add_argument("--models", type=Path, help="keep the models here, and reuse them")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no model {unknown[0]} in networks.py or cliffs.py")
    names = args.names or known
    misses: list[str] = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            misses += misses_of(args.netbuild, *counted.write(name, args.models or Path(scratch)))
    print(*misses, f"{len(misses)} misses in {len(names)} models", sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
