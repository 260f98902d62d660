"""The models whose counts are committed. Each is written as NAME.onnx, with NAME.flags."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import decoders
import numpy as np
import onnx
from cases import GPU_CASES
from cliffs import LAYERS
from graphs import Definition, Net, model_of
from networks import NETWORKS
from stand_ins import STAND_INS

HERE = Path(__file__).resolve().parent

# The models in patterns/: a few layers of a real network each, with their least and largest shapes.
PATTERNS = {
    "attention_channels_first": ("x:1x16x3x4", "x:2x16x6x7"),
    "attention_down_to_one_frame": ("sound:1x1x8", "sound:2x1x130"),
    "leaky_prelu_mish_after_conv": ("x:1x16x4x5", "x:2x16x8x10"),
    "scale_after_activation": ("x:1x16x4x5", "x:2x16x8x10"),
    "sliced_position_bias": ("x:1x2x1x16,bias:1x2x1x1", "x:2x2x8x16,bias:1x2x8x8"),
    "split_and_concat_block": ("x:1x16x4x5", "x:2x16x8x10"),
    "vocoder_residual": ("x:1x16x16", "x:1x16x200"),
}


def stand_in(network: str, batch: int, n: Net) -> str:
    return STAND_INS[network](n, batch)


WHOLE_NETWORKS: dict[str, Definition] = {
    **{f"{c.network}_{c.batch}": partial(stand_in, c.network, c.batch) for c in GPU_CASES},
    **NETWORKS,
}

DEFINITIONS = {**WHOLE_NETWORKS, **LAYERS}

DECODERS = {name: decoders.FULL[name] for name in ("smollm2_fp16", "smollm2_int4")}

NAMES = [*DEFINITIONS, *PATTERNS, *DECODERS]


class Unfed(Net):
    """Nothing is run, so its inputs need no values."""

    def noise(self, extents: Sequence[int]) -> np.ndarray:
        return np.broadcast_to(np.float32(0), extents)


def write(name: str, folder: Path) -> tuple[Path, list[str]]:
    """Gives the model and the flags of its build. Keeps one that is newer than its sources."""
    model, flag_file = folder / f"{name}.onnx", folder / f"{name}.flags"
    changed = max(path.stat().st_mtime for path in [*HERE.glob("*.py"), *HERE.glob("patterns/*")])
    if flag_file.exists() and flag_file.stat().st_mtime > changed:
        return model, flag_file.read_text().split()
    folder.mkdir(parents=True, exist_ok=True)
    if name in PATTERNS:
        shutil.copyfile(HERE / "patterns" / model.name, model)
        least, most = PATTERNS[name]
        flags = ["--fp16", "--min-shapes", least, "--opt-shapes", most, "--max-shapes", most]
    elif name in DECODERS:
        DECODERS[name].write_model(model)
        flags = DECODERS[name].flags
    else:
        net = Unfed()
        onnx.save(model_of(net, DEFINITIONS[name]), model)
        flags = net.flags
    flag_file.write_text(" ".join(flags) + "\n")
    return model, flags
