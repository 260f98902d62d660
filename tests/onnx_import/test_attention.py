"""test_attention.py NETBUILD: Attention and its kin, where ONNX's own tests do not go.

Expected values come from ONNX's reference evaluator.
"""

import itertools
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

COMMAND = sys.argv[1]
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("f")


Q, K, V = floats(2, 4, 5, 8), floats(2, 2, 6, 8), floats(2, 2, 6, 4)
PAST = [floats(2, 2, 3, 8), floats(2, 2, 3, 4)]


def model_of(operator, inputs, outputs=("y",), **attributes):
    domain, _, name = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {key: x for key, x in zip(names, inputs, strict=True) if key}
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        "graph",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in outputs if key],
    )
    opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets), feed


def run(model, feed, *flags):
    """The command's outputs, or its message if it refuses."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        command = [COMMAND, "run", folder / "model.onnx", "--target", "cpu", *flags]
        for key, x in feed.items():
            np.save(folder / f"{key}.npy", x)
            command += ["--input", f"{key}={folder / key}.npy"]
        done = subprocess.run([*command, "--output-dir", folder], capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        return [np.load(folder / f"output_{i}.npy") for i in range(len(model.graph.output))]


class Attention(unittest.TestCase):
    def check(self, inputs, **attributes):
        model, feed = model_of("Attention", inputs, **attributes)
        with np.errstate(invalid="ignore"):
            expected = ReferenceEvaluator(model).run(None, feed)
        got = run(model, feed)
        self.assertIsInstance(got, list, got)
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)

    def test_windows_go_with_every_mask_and_cache(self):
        caches = [[], PAST, [None, None, np.array([2, 6])]]
        windows = [(-1, -1), (0, -1), (-1, 1), (2, 0), (2**63 - 1, 2**63 - 1)]
        for number, (cache, (left, right), causal) in enumerate(
            itertools.product(caches, windows, [0, 1])
        ):
            bias = floats(2, 1, 5, 9 if cache is PAST else 6)
            mask = [None, bias > 0, np.where(bias > 0, bias, -np.inf).astype("f")][number % 3]
            with self.subTest(number):
                self.check(
                    [Q, K, V, mask, *cache],
                    is_causal=causal,
                    left_window_size=left,
                    right_window_size=right,
                )

    def test_scores_are_capped_then_masked_then_zeroed(self):
        for mode in (1, 2, 3):
            with self.subTest(mode):
                self.check(
                    [Q, K, V, floats(5, 6), None, None, np.array([2, 6])],
                    outputs=["y", "", "", "scores"],
                    is_causal=1,
                    softcap=0.5,
                    qk_matmul_output_mode=mode,
                )

    def test_a_scale_of_zero_is_not_the_default(self):
        self.check([Q, K, V], scale=0.0)

    def test_a_mask_of_one_key_is_padded(self):
        self.check([Q, K, V, floats(5, 1)])

    def test_a_nan_shows_in_every_row_that_has_a_key(self):
        queries = Q.copy()
        queries[0, :, :2] = np.nan
        self.check([queries, K, V, np.tri(5, 6, -1, bool)])


class Refusals(unittest.TestCase):
    def check(self, words, *node, **attributes):
        message = run(*model_of(*node, **attributes))
        self.assertIsInstance(message, str)
        self.assertIn(words, message)

    def test_attention(self):
        self.check("left_window_size is -2", "Attention", [Q, K, V], left_window_size=-2)
        self.check("kv_num_heads", "Attention", [Q, K, V], kv_num_heads=1)
        self.check("nonpad_kv_seqlen", "Attention", [Q, K, V, None, *PAST, np.array([9, 9])])
        self.check("key lengths", "Attention", [Q, K, V, None, None, None, np.array([6, 6, 6])])

    def test_an_odd_rotary_width(self):
        tables = [floats(2, 5, 1)] * 2
        self.check("is odd", "RotaryEmbedding", [Q, *tables], rotary_embedding_dim=3)

    def test_unidirectional_attention_to_another_sequence(self):
        operands = [floats(2, length, 8) for length in (1, 5, 5)]
        operator = "com.microsoft.MultiHeadAttention"
        self.check("unidirectional", operator, operands, num_heads=2, unidirectional=1)

    def test_a_fused_clip_with_one_bound(self):
        clip = {"activation": "Clip", "activation_params": [-1.0]}
        self.check("activation_params", "com.microsoft.FusedConv", [Q, floats(1, 4, 1, 1)], **clip)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
