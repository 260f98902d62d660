"""The benchmark's cases, and how to call netbuild for them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    precision: str
    # The least that an H100 could take, in ms: the largest of the arithmetic at 798 TFLOP/s (half
    # that in TF32), the weights, inputs and outputs at 3 TB/s, and 0.79 us a layer.
    floor: float = 0

    @property
    def name(self) -> str:
        return f"{self.network}:{self.batch}:{self.precision}"

    @property
    def is_narrow(self) -> bool:
        return self.precision in ("fp16", "bf16")

    @property
    def keeps_planar_images(self) -> bool:
        """The lone convolutions take and give NCHW float32, as their C callers have it."""
        return self.network.startswith("conv_")


GPU_CASES = [
    Case("resnet18", 1, "tf32", 0.017),
    Case("resnet50", 1, "fp16", 0.043),
    Case("resnet50", 32, "fp16", 0.328),
    Case("mobilenet_v1", 1, "tf32", 0.022),
    Case("mobilenet_v2", 1, "fp16", 0.042),
    Case("mobilenet_v2", 32, "fp16", 0.042),
    Case("efficientnet_b0", 32, "fp16", 0.065),
    Case("vit_b16", 1, "fp16", 0.058),
    Case("vit_b16", 32, "fp16", 1.409),
    Case("bert_base", 1, "fp16", 0.057),
    Case("bert_base", 32, "fp16", 0.896),
    Case("mlp", 128, "fp16", 0.016),
    Case("matmul_chain", 2048, "bf16", 8.61),
    Case("matmul_chain", 2048, "tf32", 17.22),
    Case("conv_upload_bound", 8, "tf32", 0.045),
    Case("conv_compute_bound", 8, "tf32", 0.218),
    Case("conv_download_bound", 8, "tf32", 0.097),
]

CPU_CASES = [Case(name, 1, "fp32") for name in dict.fromkeys(case.network for case in GPU_CASES)]


def run_netbuild(command: Path | str, *words: object) -> str:
    done = subprocess.run([str(word) for word in (command, *words)], capture_output=True, text=True)
    if done.returncode or "wrong result" in done.stderr:
        raise RuntimeError(done.stderr.strip())
    return done.stdout


def ask_netbuild(command: Path | str, *words: object) -> dict[str, Any]:
    return json.loads(run_netbuild(command, *words, "--json"))
