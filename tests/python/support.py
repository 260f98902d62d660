import logging
import tempfile
import unittest
from pathlib import Path

import netbuild as nb
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "cookbook/digits/model.onnx"
IMAGE = np.load(ROOT / "cookbook/digits/sample.npy")
BATCHES = {"image": ((1, 1, 8, 8), (2, 1, 8, 8), (4, 1, 8, 8))}

rng = np.random.default_rng(0)
logging.getLogger("netbuild").addHandler(logging.NullHandler())


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def network_of(define, **inputs):
    """`inputs` are (type, shape). `define` takes the network and their tensors, and gives the
    output "y", or several in a dict."""
    network = nb.Network()
    results = define(network, *(network.add_input(name, *kind) for name, kind in inputs.items()))
    for name, tensor in (results if isinstance(results, dict) else {"y": results}).items():
        network.mark_output(tensor, name)
    return network


def doubling(dtype="float32", shape=(-1, 3)):
    return network_of(lambda n, x: n.add_elementwise(x, 2, "mul"), x=(dtype, shape))


ROWS = {"x": ((0, 3), (2, 3), (8, 3))}


def build(model, **options):
    return nb.build(model, **{"target": "cpu", "threads": 1, "optimization_level": 0} | options)


class TestCase(unittest.TestCase):
    def refuses(self, pattern, kind=nb.InvalidArgumentError):
        return self.assertRaisesRegex(kind, pattern)

    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)
