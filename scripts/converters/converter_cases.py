"""What the from_*.py scripts share: their command line, and writing a case.

    python scripts/converters/from_TOOL.py FOLDER [NAME ...]

Each model goes to FOLDER/NAME, with ONNX Runtime's outputs at each of its shapes. An export that
the tool or ONNX Runtime cannot make is reported and left out.
"""

import argparse
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

Array = Any
Feeds = Sequence[Sequence[Array]]  # for each data set, the inputs in the model's order
Exported = tuple[onnx.ModelProto, Feeds]

MODELS: dict[str, Callable[[], Exported]] = {}
RANDOM = np.random.RandomState()


def model(make: Callable[[], Exported]) -> Callable[[], Exported]:
    MODELS[make.__name__] = make
    return make


def noise(*shape: int) -> Array:
    return RANDOM.standard_normal(shape).astype(np.float32)


def noises(*shapes: tuple[int, ...]) -> Feeds:
    return [[noise(*shape)] for shape in shapes]


def tokens(rows: int, length: int, dtype: type = np.int32) -> Array:
    """Identifiers below 50. Zeros pad the end of the last row."""
    ids = RANDOM.randint(1, 50, (rows, length)).astype(dtype)
    ids[-1, -2:] = 0
    return ids


def varying_axes(feeds: Feeds) -> list[list[int | None]]:
    """Each input's shape, with None where the data sets differ."""
    return [
        [
            seen[0] if len(set(seen)) == 1 else None
            for seen in zip(*(x.shape for x in arrays), strict=True)
        ]
        for arrays in zip(*feeds, strict=True)
    ]


def write_case(folder: Path, exported: onnx.ModelProto, feeds: Feeds) -> None:
    onnx.save(exported, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_inputs()]
    for index, inputs in enumerate(feeds):
        outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        data = folder / f"test_data_set_{index}"
        data.mkdir()
        for side, arrays in (("input", inputs), ("output", outputs)):
            for position, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{side}_{position}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(MODELS)}")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    for name in args.names or MODELS:
        make, folder = MODELS[name], args.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        RANDOM.seed(0)
        try:
            write_case(folder, *make())
            print(f"{name}: written", flush=True)
        except Exception as error:
            shutil.rmtree(folder)
            print(f"{name}: left out:", " ".join(str(error).split())[:300], flush=True)
