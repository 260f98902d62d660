"""test_narrow_weights.py NETBUILD: ONNX Runtime's operators whose weights are quantized in blocks.

Expected values come from their definitions, written out here in float64.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from test_attention import COMMAND, RANDOM, floats, model_of

NBITS, BNB4 = "com.microsoft.MatMulNBits", "com.microsoft.MatMulBnb4"
GATHER = "com.microsoft.GatherBlockQuantized"
FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
NF4 = np.array(
    [
        [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0],
        [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1],
    ]
).ravel()


def codes(bits, *shape):
    return RANDOM.integers(0, 2**bits, shape, np.uint8)


def pack(values, bits, multiple=1):
    """Along the last axis, which is padded to whole bytes and a multiple of codes."""
    extra = -values.shape[-1] % max(8 // bits, multiple)
    values = np.concatenate([values, codes(bits, *values.shape[:-1], extra)], -1)
    fields = values.reshape(*values.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
    return fields.sum(-1).astype(np.uint8)


def with_weights(operator, inputs, fed=(0,), **attributes):
    """A model whose other inputs are initializers, and its feed."""
    model, feed = model_of(operator, inputs, **attributes)
    for value in [v for v in model.graph.input if int(v.name[1:]) not in fed]:
        model.graph.input.remove(value)
        model.graph.initializer.append(numpy_helper.from_array(feed.pop(value.name), value.name))
    return model, feed


def draw_nbits(bits, depth, block, zeros="", groups="", columns=7, kind="f"):
    """Inputs, attributes and the weights [K, N]."""
    blocks = -(-depth // block)
    stored, scales = codes(bits, columns, depth), (floats(columns, blocks) / 2**bits).astype(kind)
    rows = pack(stored, bits, block).reshape(columns, blocks, -1)
    inputs = [floats(2, 3, depth).astype(kind), rows, scales, None, None, None]
    points, group = np.full(scales.shape, 2 ** (bits - 1)), np.arange(depth) // block
    if zeros == "packed":
        points = codes(bits, *scales.shape)
        inputs[3] = pack(points, bits).ravel()
    if zeros == "real":
        inputs[3] = points = (points + floats(*scales.shape)).astype(kind)
    if groups:
        drawn = {"shuffled": RANDOM.permutation(group), "uneven": RANDOM.choice(group, depth)}
        inputs[4] = group = drawn.get(groups, group).astype(np.int32)
    weights = (stored.astype("d") - points[:, group]) * scales[:, group]
    return inputs, {"K": depth, "N": columns, "bits": bits, "block_size": block}, weights.T


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.engine = self.folder / "engine"

    def command(self, *words):
        done = subprocess.run([COMMAND, *words], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def saved(self, model):
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def result(self, engine, feed):
        for name, x in feed.items():
            np.save(self.folder / f"{name}.npy", x)
        inputs = [f"--input={name}={self.folder / name}.npy" for name in feed]
        self.command("run", engine, *inputs, "--output-dir", self.folder)
        return np.load(self.folder / "output_0.npy")

    def check(self, model, feed, expected, *flags):
        """Gives the description of the engine."""
        self.command("build", self.saved(model), "-o", self.engine, "--target=cpu", *flags)
        self.compare(self.result(self.engine, feed), expected)
        return json.loads(self.command("inspect", self.engine, "--json"))

    def compare(self, got, expected):
        share = 2e-3 if got.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(got, expected, rtol=0, atol=share * abs(expected).max())

    def assert_narrow(self, description, products, is_narrow=True):
        steps = description["profiles"][0]["steps"]
        self.assertEqual(sum("-bit [" in step["operation"] for step in steps), products * is_narrow)

    def check_refusal(self, words, operator, inputs, **attributes):
        path = self.saved(with_weights(operator, inputs, **attributes)[0])
        command = [COMMAND, "build", path, "-o", self.engine, "--target=cpu"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 1, words)
        self.assertIn(words, done.stderr)


class MatMulNBits(Case):
    def test_every_width_with_every_kind_of_zero_points(self):
        shapes = itertools.cycle([(64, 32), (45, 16), (130, 128), (20, 64)])
        for bits, zeros, kind in itertools.product((2, 4, 8), ("", "packed", "real"), "fe"):
            inputs, attributes, weights = draw_nbits(bits, *next(shapes), zeros, kind=kind)
            inputs[5] = floats(7).astype(kind)
            with self.subTest(zeros=zeros, kind=kind, **attributes):
                model, feed = with_weights(NBITS, inputs, accuracy_level=4, **attributes)
                self.assert_narrow(self.check(model, feed, inputs[0] @ weights + inputs[5]), 1)

    def test_groups(self):
        for groups, zeros in itertools.product(("sorted", "shuffled", "uneven"), ("", "packed")):
            inputs, attributes, weights = draw_nbits(4, 56, 16, zeros, groups)
            with self.subTest(groups=groups, zeros=zeros):
                found = self.check(*with_weights(NBITS, inputs, **attributes), inputs[0] @ weights)
                self.assert_narrow(found, 1, groups != "uneven")

    def test_weights_that_are_inputs(self):
        inputs, attributes, weights = draw_nbits(4, 56, 16, "packed", "shuffled")
        self.check(*with_weights(NBITS, inputs, range(6), **attributes), inputs[0] @ weights)

    def test_an_engine_is_as_small_as_its_model(self):
        for zeros, kind in itertools.product(("", "packed", "real"), "fe"):
            inputs, attributes, weights = draw_nbits(4, 512, 32, zeros, columns=512, kind=kind)
            model, feed = with_weights(NBITS, inputs, **attributes)
            found = self.check(model, feed, inputs[0] @ weights)
            for size in found["weight_bytes"], self.engine.stat().st_size:
                self.assertLess(size, 1.05 * model.ByteSize(), (zeros, kind))

    def test_a_refit_replaces_codes_scales_and_zero_points(self):
        (old, attributes, weights), (new, _, others) = (
            draw_nbits(4, 40, 16, "packed") for _ in "ab"
        )
        self.check(*with_weights(NBITS, old, **attributes), old[0] @ weights, "--refittable")
        model, feed = with_weights(NBITS, new, **attributes)
        self.command("refit", self.engine, self.saved(model), "-o", self.folder / "refitted")
        self.compare(self.result(self.folder / "refitted", feed), new[0] @ others)

    def test_refusals(self):
        inputs, attributes, _ = draw_nbits(4, 40, 16)
        for words, change in {
            "bits is 3": {"bits": 3},
            "block_size is 24": {"block_size": 24},
            "block_size is 8": {"block_size": 8},
            "N is 0": {"N": 0},
            '"K"': {"K": None},
            "but K is 41": {"K": 41},
            "B has the shape [7,3,8], but the attributes call for [8,3,8]": {"N": 8},
            "accuracy_level is 5": {"accuracy_level": 5},
            "weight_prepacked": {"weight_prepacked": 1},
        }.items():
            self.check_refusal(words, NBITS, inputs, **attributes | change)
        for words, position, value in [
            ("A is float64", 0, inputs[0].astype("d")),
            ("B is int8", 1, inputs[1].view(np.int8)),
            ("scales has the shape [3,7]", 2, floats(3, 7)),
            ("scales is float16", 2, inputs[2].astype("e")),
            ("zero_points has the shape [7,3]", 3, codes(4, 7, 3)),
            ("g_idx has the shape [39]", 4, np.zeros(39, np.int32)),
            ("g_idx[0] is 3, but there are 3 blocks", 4, np.full(40, 3, np.int32)),
            ("bias has the shape [1]", 5, floats(1)),
        ]:
            changed = [value if i == position else x for i, x in enumerate(inputs)]
            self.check_refusal(words, NBITS, changed, **attributes)


class MatMulBnb4(Case):
    def test_blocks_that_run_on_from_row_to_row(self):
        shapes = [(64, 64), (48, 32), (32, 128), (21, 16)]
        for (depth, block), kind, transposes in itertools.product(shapes, (0, 1), (1, 0)):
            stored, peaks = codes(4, 5 * depth), floats(-(-5 * depth // block))
            weights = (FP4, NF4)[kind][stored] * peaks.repeat(block)[: 5 * depth]
            weights = weights.reshape(5, depth).T if transposes else weights.reshape(5, depth)
            pairs = pack(stored, 4)
            inputs = [floats(3, len(weights)), pairs << 4 | pairs >> 4, peaks]
            attributes = {"K": depth, "N": 5, "block_size": block, "quant_type": kind}
            with self.subTest(transB=transposes, **attributes):
                model, feed = with_weights(BNB4, inputs, transB=transposes, **attributes)
                found = self.check(model, feed, inputs[0] @ weights)
                self.assert_narrow(found, 1, transposes and depth % 16 == 0)

    def test_refusals(self):
        inputs = [floats(3, 32), codes(8, 80), floats(5)]
        for words, change in {
            "quant_type is 2": {"quant_type": 2},
            "but N is 5": {"transB": 0},
            "B has the shape [80]": {"N": 6},
            "absmax has the shape [5]": {"block_size": 16},
        }.items():
            attributes = {"K": 32, "N": 5, "block_size": 32, "quant_type": 0} | change
            self.check_refusal(words, BNB4, inputs, **attributes)


class GatherBlockQuantized(Case):
    def check_table(self, kind, bits, shape, axis, along, has_zeros):
        blocks = [
            -(-extent // 16) if k == along % len(shape) else extent
            for k, extent in enumerate(shape)
        ]
        stored, points, scales = codes(bits, *shape), codes(bits, *blocks), floats(*blocks)
        if kind == np.uint8:
            data, zeros, usual = pack(stored, bits), pack(points, bits), 2 ** (bits - 1)
        else:
            data, zeros, usual = stored.view(kind), points.view(kind), 0
            stored, points = data.astype("d"), zeros.astype("d")
        block = np.arange(shape[along]) // 16
        table = stored.astype("d") - (points.take(block, along) if has_zeros else usual)
        table = np.insert(table * scales.take(block, along), shape[axis], 0, axis)
        indices = np.array([[1, -1, shape[axis]], [-shape[axis], -shape[axis] - 1, 2**40]])
        rows = np.array([[1, shape[axis] - 1, -1], [0, -1, -1]])
        inputs = [data, indices, scales, zeros if has_zeros else None]
        attributes = {"gather_axis": axis, "quantize_axis": along, "block_size": 16, "bits": bits}
        model, feed = with_weights(GATHER, inputs, [1], **attributes)
        found = self.check(model, feed, table.take(rows, axis))
        self.assertLessEqual(found["weight_bytes"], stored.size * bits / 8 + 5 * scales.size + 64)

    def test_tables_stay_narrow_along_any_axes(self):
        layouts = [((9, 64), 0, 1), ((64, 5), 1, 0), ((64, 3), 0, 0), ((3, 32, 4), -1, -2)]
        for layout, has_zeros in itertools.product(layouts, (False, True)):
            kind = (ml_dtypes.int4, ml_dtypes.uint4)[RANDOM.integers(2)]
            with self.subTest(layout, kind=kind, has_zeros=has_zeros):
                self.check_table(kind, 4, *layout, has_zeros)
        self.check_table(ml_dtypes.float4_e2m1fn, 4, *layouts[0], False)

    def test_codes_that_are_packed_into_bytes(self):
        for bits, has_zeros in itertools.product((2, 4, 8), (False, True)):
            with self.subTest(bits=bits, has_zeros=has_zeros):
                self.check_table(np.uint8, bits, (5, 2, 128 // bits * 3), 0, 2, has_zeros)

    def test_a_table_that_is_tied_to_the_head_is_held_once(self):
        (_, rows, scales, *_), attributes, weights = draw_nbits(4, 64, 32, columns=50)
        inputs, indices = [rows.reshape(50, -1), np.array([3, 49]), scales], "x1"
        model, feed = with_weights(GATHER, inputs, [1], block_size=32)
        model.graph.node[0].output[0] = "embedded"
        head = ["embedded", "rows", "x2"]
        model.graph.node.append(
            helper.make_node("MatMulNBits", head, ["y"], domain="com.microsoft", **attributes)
        )
        model.graph.initializer.append(numpy_helper.from_array(rows, "rows"))
        found = self.check(model, feed, weights.T[feed[indices]] @ weights)
        self.assertEqual(found["weight_bytes"], rows.nbytes + scales.nbytes)

    def test_refusals(self):
        data, indices, scales = codes(4, 5, 32).view(ml_dtypes.int4), np.array([1]), floats(5, 2)
        for words, inputs, attributes in [
            ("the data is float32", [floats(5, 32), indices, scales], {}),
            ("the indices are float32", [data, floats(1), scales], {}),
            ("scales has the shape [1,2]", [data, indices, scales[:1]], {}),
            ("zero_points of uint8", [data, indices, scales, codes(4, 5, 2)], {}),
            ("zero_points has the shape [5,1]", [data, indices, scales, data[:, :1]], {}),
            ("bits is 8, but the data is int4", [data, indices, scales], {"bits": 8}),
            ("block_size is 0", [data, indices, scales], {"block_size": 0}),
            ("axis 2", [data, indices, scales], {"gather_axis": 2}),
        ]:
            self.check_refusal(words, GATHER, inputs, fed=[1], **{"block_size": 16} | attributes)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
