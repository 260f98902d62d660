"""Exports small random-weight architectures as cases for `netbuild verify`.

    python scripts/architectures/export.py FOLDER [NAME ...]

Each goes through both of PyTorch's exporters, into FOLDER/NAME_script and FOLDER/NAME_dynamo, with
ONNX Runtime's outputs at two shapes. Needs torch, torchvision, transformers, onnxscript and
onnxruntime. An export that PyTorch or ONNX Runtime cannot make is reported and left out.
"""

import argparse
import shutil
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from models import ARCHITECTURES, Architecture
from onnx import numpy_helper


def export(case: Architecture, path: Path, dynamo: bool) -> None:
    example = case.inputs(0)
    # The axes on which the two data sets differ are the dynamic ones.
    varying = [
        [axis for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]]
        for a, b in zip(example, case.inputs(1), strict=True)
    ]
    names = [f"input_{i}" for i in range(len(example))]
    options: dict[str, object] = {"input_names": names, "dynamo": dynamo}
    if dynamo:
        shapes = tuple({axis: torch.export.Dim.DYNAMIC for axis in axes} for axes in varying)
        options |= {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": dict(zip(names, varying, strict=True)), "opset_version": 17}
    torch.onnx.export(case.eval(), example, path, **options)


def write_data(case: Architecture, folder: Path) -> None:
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:  # stack traces, which are larger than the weights
        del node.metadata_props[:]
    onnx.save(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for index in range(2):
        given = {f"input_{i}": x.numpy() for i, x in enumerate(case.inputs(index))}
        feed = {port.name: given[port.name] for port in session.get_inputs()}
        data = folder / f"test_data_set_{index}"
        data.mkdir()
        for side, arrays in (("input", feed.values()), ("output", session.run(None, feed))):
            for position, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{side}_{position}.pb")


def make_case(name: str, folder: Path, dynamo: bool) -> str:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    try:
        case = ARCHITECTURES[name]()
        with torch.no_grad():
            export(case, folder / "model.onnx", dynamo)
        write_data(case, folder)
    except Exception as error:
        shutil.rmtree(folder)
        return "left out: " + " ".join(str(error.__cause__ or error).split())[:300]
    return "written"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(ARCHITECTURES)}")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    for exporter in ("script", "dynamo"):
        for name in args.names or ARCHITECTURES:
            folder = args.folder / f"{name}_{exporter}"
            print(f"{folder.name}: {make_case(name, folder, exporter == 'dynamo')}", flush=True)


if __name__ == "__main__":
    main()
