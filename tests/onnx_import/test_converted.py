"""test_converted.py NETBUILD TARGET...: the plans and refusals of the operators in converted/, and
the forms that ONNX Runtime's CPU lacks or computes otherwise than they are defined."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from test_attention import COMMAND, RANDOM, floats, model_of, run

X = np.array([[-1], [1]], "f")
STUMP = {
    "nodes_treeids": [7, 7, 7],
    "nodes_nodeids": [10, 11, 12],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [11, 0, 0],
    "nodes_falsenodeids": [12, 0, 0],
}
TARGETS = {"target_treeids": [7, 7], "target_nodeids": [11, 12], "target_ids": [0, 0]}
REGRESSOR = STUMP | TARGETS | {"target_weights": [2.0, 3.0], "n_targets": 1}


def call(operator, inputs, outputs=("y",), **attributes):
    return run(*model_of(operator, inputs, outputs, **attributes))


def with_weights(model, feed, *positions):
    """Those inputs become initializers."""
    for position in sorted(positions, reverse=True):
        name = model.graph.input.pop(position).name
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feed.pop(name)), name))
    return model, feed


def command(*words):
    return subprocess.run([COMMAND, *words], capture_output=True, text=True)


def plan_of(model, target, *flags):
    with tempfile.TemporaryDirectory() as name:
        path, engine = Path(name) / "model.onnx", Path(name) / "engine"
        onnx.save(model, path)
        card = ["--compute-capability", "9.0"] if target == "cuda" else []
        for words in (
            ["build", path, "-o", engine, "--target", target, *card, *flags],
            ["inspect", engine, "--json"],
        ):
            done = command(*words)
            assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["profiles"][0]["steps"]


class Network:
    """A small residual network, in operators on integers or in Q/DQ. A value is the names of its
    codes, its scale and its zero point."""

    def __init__(self, dtype, on_integers):
        self.dtype, self.on_integers, self.nodes, self.weights = dtype, on_integers, [], []
        x = self.quantized("x")
        y = self.product(
            "Conv", self.product("Conv", x, (32, 32, 3, 3), pads=[1] * 4), (32, 32, 1, 1)
        )
        y = self.apply("LeakyRelu", self.apply("Add", y, x), alpha=0.1)
        y = self.apply(
            "AveragePool", self.apply("Mul", y, self.apply("Sigmoid", y)), kernel_shape=[2, 2]
        )
        y = self.apply("GlobalAveragePool", y)
        y = self.product("Gemm", [self.node("Flatten", y[0]), *y[1:]], (64, 32), transB=1)
        result = self.real(self.product("MatMul", y, (64, 16)))
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, [32, 32, 16, 16])],
            [helper.make_empty_tensor_value_info(result)],
            self.weights,
        )
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])

    def weight(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def steps(self):
        return [self.weight(np.float32(0.05)), self.weight(self.dtype(3))]

    def quantized(self, x):
        steps = self.steps()
        return [self.node("QuantizeLinear", x, *steps), *steps]

    def real(self, value, axis=0):
        return self.node("DequantizeLinear", *value, axis=axis)

    def apply(self, kind, *values, **attributes):
        if not self.on_integers:
            return self.quantized(self.node(kind, *map(self.real, values), **attributes))
        steps, names = self.steps(), [name for value in values for name in value]
        y = self.node(f"QLinear{kind}", *names, *steps, domain="com.microsoft", **attributes)
        return [y, *steps]

    def product(self, kind, x, shape, **attributes):
        axis = int(kind == "MatMul")
        scales = np.linspace(0.01, 0.02, shape[axis], dtype="f")
        w = [RANDOM.integers(-60, 60, shape, np.int8), scales, np.zeros(shape[axis], np.int8)]
        w = list(map(self.weight, w))
        bias = [] if axis else [self.weight(np.arange(shape[0], dtype=np.int32))]
        if not self.on_integers:
            bias = [self.real([name, self.weight(scales * np.float32(0.05))]) for name in bias]
            operands = self.real(x), self.real(w, axis), *bias
            return self.quantized(self.node(kind, *operands, **attributes))
        steps = self.steps()
        if kind == "Gemm":
            y = self.node("QGemm", *x, *w, *bias, *steps, domain="com.microsoft", **attributes)
        else:
            y = self.node(f"QLinear{kind}", *x, *w, *steps, *bias, **attributes)
        return [y, *steps]


def full_tree(depth):
    count, branches = 2 ** (depth + 1) - 1, 2**depth - 1
    leaves = list(range(branches, count))
    return {
        "nodes_treeids": [0] * count,
        "nodes_nodeids": list(range(count)),
        "nodes_modes": ["BRANCH_LEQ"] * branches + ["LEAF"] * len(leaves),
        "nodes_featureids": [i % 4 for i in range(count)],
        "nodes_values": floats(count).tolist(),
        "nodes_truenodeids": [2 * i + 1 for i in range(count)],
        "nodes_falsenodeids": [2 * i + 2 for i in range(count)],
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": floats(len(leaves)).tolist(),
    }


class Plans(unittest.TestCase):
    def test_operators_on_integers_have_the_plan_of_their_qdq_form(self):
        keys = "operation", "tactics", "launches", "bytes"
        for target in sys.argv[2:]:
            for dtype, flags in [(np.int8, []), (np.uint8, ["--fp16"])]:
                ours, theirs = (
                    [
                        [step.get(key) for key in keys]
                        for step in plan_of(Network(dtype, on_integers).model, target, *flags)
                    ]
                    for on_integers in (True, False)
                )
                self.assertEqual(ours, theirs)
                narrow = [step for step in ours if step[0].startswith(("conv int8", "conv uint8"))]
                self.assertEqual(len(narrow), 2 if target == "cuda" else 0, ours)

    def test_the_work_of_a_tree_follows_its_depth(self):
        def moved(depth):
            operator, x = "ai.onnx.ml.TreeEnsembleRegressor", floats(20_000, 4)
            steps = plan_of(model_of(operator, [x], **full_tree(depth))[0], "cpu")
            return sum(step["bytes"] for step in steps)

        self.assertLess(moved(12), 4 * moved(6))  # it has 64 times the nodes

    def test_fp16_rounds_no_threshold_or_weight(self):
        x = floats(50, 4)
        for operator, attributes in [
            ("TreeEnsembleRegressor", full_tree(4)),
            ("LinearRegressor", {"coefficients": floats(4).tolist()}),
            ("LabelEncoder", {"keys_floats": [float(x[0, 0])], "values_floats": [3001.0]}),
        ]:
            model = model_of(f"ai.onnx.ml.{operator}", [x], **attributes)
            np.testing.assert_array_equal(run(*model, "--fp16"), run(*model), operator)
        classes = np.array([3001, 0.1], "f")
        model = model_of("ai.onnx.ml.ArrayFeatureExtractor", [classes, np.arange(2)])
        np.testing.assert_array_equal(run(*with_weights(*model, 0), "--fp16"), [[classes]])

    def test_a_product_that_runs_in_floats_is_within_a_step_and_can_be_pinned(self):
        x, w = (RANDOM.integers(0, 256, (4, 3, n, n), np.uint8) for n in (16, 3))
        steps = [np.float32(0.02), np.uint8(120)]
        inputs = [x, *steps, w, *steps, np.float32(0.21), np.uint8(128)]
        [exact] = run(*model_of("QLinearConv", inputs))
        model = with_weights(*model_of("QLinearConv", inputs), *range(1, 8))
        np.testing.assert_allclose(run(*model, "--fp16")[0].astype(int), exact, atol=1, rtol=0)
        pinned = run(*model, "--fp16", "--layer-precisions", "*:fp32")
        np.testing.assert_array_equal(pinned, run(*model))


def two_products(weights):
    """The first release built format_1/qlinear.engine from this, with weights of 1."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        products (uint8[1, 2, 1, 2] x) => (uint8[1, 2, 1, 2] y)
        <float scale = {0.5}, uint8 zero = {1}, int32[2] bias = {2, 4}> {
            a = QLinearConv (x, scale, zero, kernel, scale, zero, scale, zero, bias)
            b = Identity (a)
            y = QLinearMatMul (b, scale, zero, matrix, scale, zero, scale, zero)
        }""")
    for name, shape in [("kernel", (2, 2, 1, 1)), ("matrix", (2, 2))]:
        values = np.full(shape, weights, np.uint8)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


class FirstRelease(unittest.TestCase):
    def test_its_engine_of_operators_on_integers_takes_weights_from_a_model(self):
        engine = Path(__file__).parent / "../cli/format_1/qlinear.engine"
        with tempfile.TemporaryDirectory() as name:
            model, x, new = (Path(name) / file for file in ("model.onnx", "x.npy", "new.engine"))
            onnx.save(two_products(3), model)
            np.save(x, np.array([[[[2, 3]], [[4, 5]]]], np.uint8))
            done = command("refit", engine, model, "-o", new)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertIn("earlier release", done.stderr)
            command("run", new, "--input", x, "--output-dir", name)
            self.assertEqual(np.load(f"{name}/output_0.npy").ravel().tolist(), [13, 13, 15, 15])


class Definitions(unittest.TestCase):
    def check(self, got, *expected):
        self.assertIsInstance(got, list, got)
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)

    def test_a_mask_of_rank_4_is_read_at_the_rows_of_the_queries(self):
        mask = RANDOM.integers(0, 2, (2, 1, 7, 7), np.int32)
        mask[..., 0] = 1
        operands, past = [floats(2, 3, 4), floats(4, 12), floats(12)], floats(2, 2, 2, 2, 2)
        got, expected = (
            call("com.microsoft.Attention", [*operands, given, past], ("y", "z"), num_heads=2)
            for given in (mask, mask[:, 0, 2:5, :5])
        )
        self.check(got, *expected)

    def test_a_quantized_mean(self):
        x, scale, zero = np.array([[1, 3], [10, 30]], np.uint8), np.float32(0.5), np.uint8(4)
        inputs = [x, scale, zero, scale / 2, np.uint8(10)]
        self.check(call("com.microsoft.QLinearReduceMean", inputs, axes=[1], keepdims=0), [6, 42])

    def test_a_transform_and_a_base_apply_to_every_score(self):
        further = {"post_transform": "LOGISTIC", "base_values": [-2.0]}
        got = call("ai.onnx.ml.TreeEnsembleRegressor", [X], **REGRESSOR | further)
        self.check(got, [[0.5], [1 / (1 + np.exp(-1))]])
        further = {"n_targets": 2, "base_values": [1.0, 5.0]}
        got = call("ai.onnx.ml.TreeEnsembleRegressor", [X], **REGRESSOR | further)
        self.check(got, [[3, 5], [4, 5]])

    def test_a_nan_is_of_no_category(self):
        x = np.array([np.nan, 0.5, 1], "f")
        got = call("ai.onnx.ml.OneHotEncoder", [x], cats_int64s=[0, 1])
        self.check(got, [[0, 0], [1, 0], [0, 1]])

    def test_the_better_of_two_scores_gives_the_label(self):
        votes = {"class_treeids": [7] * 4, "class_nodeids": [11, 11, 12, 12]}
        votes |= {"class_ids": [0, 1, 0, 1], "class_weights": [0.75, 0.25, 0.125, 0.875]}
        votes |= STUMP | {"classlabels_int64s": [4, 2]}
        got = call("ai.onnx.ml.TreeEnsembleClassifier", [X], ("y", "z"), **votes)
        self.check(got, [4, 2], [[0.75, 0.25], [0.125, 0.875]])


class Refusals(unittest.TestCase):
    def test_a_faulty_tree(self):
        for change, words in [
            ({"nodes_truenodeids": [10, 0, 0]}, "in a circle"),
            ({"nodes_truenodeids": [13, 0, 0]}, "tree 7 has no node 13"),
            ({"nodes_nodeids": [10, 11, 11]}, "node 11 twice"),
            ({"nodes_featureids": [1, 0, 0]}, "nodes_featureids needs more features"),
            ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids has -1"),
            ({"nodes_values": [0.0]}, "nodes_values has 1 values, but needs 3"),
            ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'nodes_modes has "BRANCH"'),
            ({"target_ids": [0, 1]}, "target_ids has 1"),
            ({"n_targets": 2**40}, "the limit"),
            ({"base_values": [1.0, 2.0]}, "base_values has 2"),
            ({"post_transform": "CUBE"}, 'post_transform is "CUBE"'),
        ]:
            self.assertIn(
                words, call("ai.onnx.ml.TreeEnsembleRegressor", [X], **REGRESSOR | change)
            )

    def test_others_name_their_cause(self):
        image, byte, one = floats(1, 2, 3, 3), np.uint8(1), np.float32(1)
        codes, attention = np.ones(2, np.uint8), [floats(2, 3, 4), floats(4, 12), floats(12)]
        for operator, inputs, attributes, words in [
            ("ai.onnx.ml.ZipMap", [X], {}, '"zipmap": False'),
            ("ai.onnx.ml.LinearClassifier", [X], {"classlabels_strings": ["a"]}, "integer codes"),
            ("ai.onnx.ml.OneHotEncoder", [X], {"cats_strings": ["a"]}, "cats_strings has strings"),
            ("ai.onnx.ml.OneHotEncoder", [X], {"cats_int64s": [1], "zeros": 0}, "an index is -1"),
            ("ai.onnx.ml.LinearRegressor", [X], {"coefficients": [1.0, 2.0]}, "differ in width"),
            ("ai.onnx.ml.Scaler", [X], {"scale": [1.0, 2.0]}, "scale needs one value"),
            ("ai.onnx.ml.SVMRegressor", [X], {"kernel_type": "CUBE"}, "kernel_type"),
            ("com.microsoft.FusedGemm", [X, X.T], {"activation": "Cube"}, 'activation is "Cube"'),
            ("com.microsoft.QLinearSigmoid", [X, one, None, one], {}, "int8 or uint8"),
            ("com.microsoft.QLinearSigmoid", [codes, floats(2), None, one], {}, "one element"),
            ("com.microsoft.QLinearSigmoid", [codes, one, byte], {}, "scale, is missing"),
            ("com.microsoft.Attention", [*attention, np.ones(3, "i")], {"num_heads": 2}, "rank 1"),
            ("com.microsoft.nchwc.ReorderInput", [image], {}, "ORT_ENABLE_EXTENDED"),
            ("Crop", [image], {"border": [2, 0, 2, 0]}, "do not fit"),
            ("ImageScaler", [image], {"bias": [1.0] * 3}, "each channel"),
        ]:
            self.assertIn(words, call(operator, inputs, **attributes), operator)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
