"""test_random.py NETBUILD: the random operators, by their statistics, and the command's --seed."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx

COMMAND = sys.argv[1]
N = 40_000


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, verb, text, *flags, opset=22, **feed):
        header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> graph '
        onnx.save(onnx.parser.parse_model(header + text), self.folder / "model.onnx")
        command = [COMMAND, verb, "model.onnx", "--target", "cpu", *flags]
        for name, x in feed.items():
            np.save(self.folder / f"{name}.npy", x)
            command += ["--input", f"{name}={name}.npy"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def outputs(self, text, *flags, **more):
        done = self.call("run", text, "--output-dir", "out", *flags, **more)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [np.load(path) for path in sorted(self.folder.glob("out/output_*.npy"))]

    def assert_share(self, events, chance):
        """Within 4.5 deviations, and so exactly if the chance is 0 or 1."""
        bound = 4.5 * np.sqrt(chance * (1 - chance) / events.size)
        self.assertLessEqual(abs(events.mean() - chance), bound)


class Distributions(Case):
    def test_fills(self):
        a, b, c, d = self.outputs(
            f"""(int32[4,{N // 4}] x, float16[{N}] h) => (a, b, c, d) {{
                a = RandomUniform <shape = [2, {N // 2}], low = -3.0, high = 5.0> ()
                b = RandomNormal <shape = [{N}], mean = 2.0, scale = 0.5, dtype = 11> ()
                c = RandomUniformLike (h)
                d = RandomNormalLike <dtype = 1> (x) }}"""
        )
        kinds = [(y.dtype.char, y.shape) for y in (a, b, c, d)]
        self.assertEqual(kinds, [("f", (2, N // 2)), ("d", (N,)), ("e", (N,)), ("f", (4, N // 4))])
        for shares in ((a + 3) / 8, c):
            self.assertTrue(shares.min() >= 0 and shares.max() < 1)
            for mark in (0.01, 0.25, 0.5, 0.9):
                self.assert_share(shares < mark, mark)
        for scores in ((b - 2) / 0.5, d):
            for mark, chance in ((-3, 0.00135), (-1, 0.15866), (0, 0.5), (2, 0.97725)):
                self.assert_share(scores < mark, chance)

    def test_a_16_bit_range_may_be_short_or_longer_than_its_type_holds(self):
        short, long = self.outputs(
            f"""() => (y, z) {{
                y = RandomUniform <shape = [{N}], dtype = 10, low = 1000.0, high = 1002.0> ()
                z = RandomUniform <shape = [{N}], dtype = 10, low = -6e4, high = 6e4> () }}"""
        )
        self.assertEqual(set(short), {1000, 1000.5, 1001, 1001.5})
        self.assert_share(short == 1000, 0.25)
        self.assert_share(long < 30000, 0.75)

    def test_bernoulli(self):
        chances = np.array([0, 0.02, 0.5, 0.8, 1], "f")
        y, truths = self.outputs(
            f"(float[{N},5] p) => (y, z) {{ y = Bernoulli (p) z = Bernoulli <dtype = 9> (p) }}",
            p=np.tile(chances, (N, 1)),
        )
        self.assertEqual((y.dtype, truths.dtype, set(y.flat)), ("f", bool, {0, 1}))
        for column, chance in enumerate(chances):
            self.assert_share(y[:, column], chance)
            self.assert_share(truths[:, column], chance)

    def test_multinomial(self):
        inf, nan = np.inf, np.nan
        rows = [
            (np.log([0.1, 0.2, 0.3, 0.4]) + 500, [0.1, 0.2, 0.3, 0.4]),
            ([-inf, -900, -inf, -900], [0, 0.5, 0, 0.5]),
            ([0, nan, 0, -inf], [0.5, 0, 0.5, 0]),
            ([0, 1, inf, 2], [0, 0, 1, 0]),
            ([-inf] * 4, [0.25] * 4),
        ]
        y, one = self.outputs(
            f"""(float[B,C] x) => (y, z) {{
                y = Multinomial <sample_size = {N}> (x) z = Multinomial <dtype = 7> (x) }}""",
            x=np.array([logits for logits, _ in rows], "f"),
        )
        self.assertEqual((y.dtype, y.shape, one.dtype, one.shape), ("i4", (5, N), "i8", (5, 1)))
        for samples, (_, chances) in zip(y, rows, strict=True):
            for index, chance in enumerate(chances):
                self.assert_share(samples == index, chance)

    def check_dropout(self, text, ratio, **more):
        x = np.linspace(1, 2, N, dtype="f")
        y, mask = self.outputs(text, x=x, **more)
        self.assert_share(mask == 0, ratio)
        np.testing.assert_allclose(y, x * mask / np.float32(1 - ratio), rtol=1e-6, strict=True)

    def test_dropout(self):
        text = f"(float[{N}] x) => (y, m) {{ y, m = Dropout <is_test = 0, ratio = 0.75> (x) }}"
        self.check_dropout(text, 0.75, opset=6)
        text = f'(float[{N}] x, bool t) => (y, m) {{ y, m = Dropout (x, "", t) }}'
        self.check_dropout(text, 0.5, t=True)
        self.check_dropout(text, 0, t=False)

    def test_dropout_whose_ratio_and_mode_come_from_data(self):
        for comparison, ratio in (("Less", 0.25), ("Greater", 0)):
            self.check_dropout(
                f"""(float[{N}] x) => (y, m) <float eight = {{8}}> {{
                    most = ReduceMax <keepdims = 0> (x)
                    r = Div (most, eight)
                    t = {comparison} (most, eight)
                    y, m = Dropout (x, r, t) }}""",
                ratio,
            )


class Streams(Case):
    def test_a_seed_attribute_names_a_stream_wherever_its_node_is(self):
        def text(*seeds):
            nodes = [f"y{i} = RandomUniform <shape = [64]{s}> ()" for i, s in enumerate(seeds)]
            return f"() => (y0, y1, y2, y3) {{ {' '.join(nodes)} }}"

        a, b, c, d = self.outputs(text(", seed = 3.0", "", ", seed = 3.5", ", seed = 3.0"))
        moved = self.outputs(text("", ", seed = 3.5", ", seed = 3.0", ""))
        np.testing.assert_array_equal([d, *moved[:3]], [a, b, c, a])
        self.assertEqual(len(set(np.concatenate([a, b, c, moved[3]]))), 4 * 64)

    def test_iterations_and_calls_differ_also_where_they_are_unrolled(self):
        draw = "r = RandomUniform <shape = [16], seed = 1.0> ()"
        for text in (
            f"""() => (y) <int64 n = {{4}}> {{
                y = Loop <body = step (int64 i, bool c) => (bool d, float[16] r)
                    {{ d = Identity (c) {draw} }}> (n, "") }}""",
            f"""() => (y) <float[4] x = {{1, 2, 3, 4}}> {{
                items = SplitToSequence (x)
                rows = SequenceMap <body = each (float[1] a) => (float[16] r) {{ {draw} }}> (items)
                y = ConcatFromSequence <axis = 0> (rows) }}""",
            f"""() => (y) {{ a = own.Draw () b = own.Draw () c = own.Draw () d = own.Draw ()
                    y = Concat <axis = 0> (a, b, c, d) }}
                <domain: "own", opset_import: ["" : 22]> Draw () => (r) {{ {draw} }}""",
        ):
            self.assertEqual(len(set(self.outputs(text)[0].flat)), 64)

    def test_the_commands_seed(self):
        """A made-up index takes a trial run, which does not count."""
        fill = "y = RandomUniform <shape = [64]> ()"
        plain = f"() => (y) {{ {fill} }}"
        indexed = f"(int64[1] i) => (y, z) {{ {fill} z = Gather (y, i) }}"
        first, most = self.outputs(plain)[0], str(2**64 - 1)
        self.assertEqual(first[0], 0x6627E8 / 2**24)
        other = self.outputs(plain, "--seed", most)[0]
        self.assertFalse(set(first) & set(other))
        np.testing.assert_array_equal(self.outputs(indexed, "--seed", most)[0], other)
        for bad in ("-1", "1.5", "", str(2**64)):
            done = self.call("run", plain, "--seed", bad)
            self.assertEqual((done.returncode, "--seed" in done.stderr), (2, True), done.stderr)


class Accuracy(Case):
    """Were the two sides to draw different values, their error would be about 1."""

    TEXT = """(float[32,32] x) => (y) {
        w = ConstantOfShape <value = float[1] {0.1}> (size)
        noise = RandomNormalLike (x)
        noisy = Add (x, noise)
        y = MatMul (noisy, w) }""".replace("{", "<int64[2] size = {32, 32}> {", 1)

    def test_compare_draws_the_same_on_both_sides(self):
        done = self.call("compare", self.TEXT, "--fp16", "--seed", "9", "--json")
        self.assertLess(json.loads(done.stdout)["outputs"][0]["relative_error"], 0.01)

    def test_so_do_calibration_and_the_error_budget(self):
        (self.folder / "samples").mkdir()
        for number in range(3):
            np.save(self.folder / f"samples/{number}.npy", np.full((32, 32), number / 10, "f"))
        flags = ["--int8", "--samples", "samples", "--max-error", "0.05", "-o", "model.engine"]
        done = self.call("build", self.TEXT, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)


class Refusals(Case):
    def test_bad_nodes_are_named(self):
        weights = "<float one = {1}, bool yes = {1}, int32[2] i = {1, 2}, float[1,1] x = {1}>"
        for node, words in [
            ("RandomUniform ()", '"shape"'),
            ("RandomNormal <shape = [-1]> ()", "negative"),
            ("RandomNormal <shape = [1], dtype = 6> ()", "its result is int32"),
            ("RandomUniform <shape = [1], dtype = 10, high = 1e5> ()", "not a finite float16"),
            ("RandomNormal <shape = [1], dtype = 10, mean = -7e4> ()", '"mean" is -70000'),
            ("RandomUniform <shape = [1], low = -3e38, high = 3e38> ()", "too long for float32"),
            ("RandomUniformLike (i)", "its result is int32"),
            ("Bernoulli (i)", "its input is int32"),
            ("Multinomial (one)", "rank"),
            ("Multinomial <dtype = 1> (x)", "not int32 or int64"),
            ("Multinomial <sample_size = 0> (x)", "sample_size"),
            ("Multinomial (empty)", "there has to be a class"),
            ("Dropout (x, one, yes)", "its ratio is 1"),
        ]:
            done = self.call("run", f"(float[2,0] empty) => (y) {weights} {{ y = {node} }}")
            self.assertEqual((done.returncode, words in done.stderr), (1, True), done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
