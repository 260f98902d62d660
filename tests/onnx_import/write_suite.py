"""Writes the installed ONNX's tests as folders of cases, unless they are there already.

    python write_suite.py FOLDER

The package holds only the code that makes its node tests, and each has its operator's latest opset.
"""

import hashlib
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

HERE = Path(__file__).parent

# ONNX 1.24 counts ceil_mode's overhang as padding here. ONNX 1.21 and ONNX Runtime do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def write(folder, model, data_sets):
    for number, data in enumerate(data_sets):
        (data_set := folder / f"test_data_set_{number}").mkdir(parents=True)
        for kind, values in zip(("input", "output"), data, strict=True):
            for position, value in enumerate(values):
                if not isinstance(value, onnx.TensorProto):
                    value = numpy_helper.from_array(np.asarray(value))
                onnx.save_tensor(value, data_set / f"{kind}_{position}.pb")
    onnx.save(model, folder / "model.onnx")


def write_node_test(folder, case):
    """Sequences and optionals cannot be an engine's inputs or outputs, so those are left out."""
    values = [value for inputs, outputs in case.data_sets for value in (*inputs, *outputs)]
    if not all(isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in values):
        return
    write(folder / case.name, case.model, case.data_sets)


def main():
    folder = Path(sys.argv[1])
    sources = Path(__file__).read_bytes() + (HERE / "requirements.txt").read_bytes()
    stamp = folder / f"written_{hashlib.sha256(sources).hexdigest()}"
    if stamp.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(Path(onnx.__file__).parent / "backend/test/data/simple", folder)
    warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
    for case in collect_testcases():
        if case.name != DISPUTED:
            write_node_test(folder, case)
    stamp.touch()


if __name__ == "__main__":
    main()
