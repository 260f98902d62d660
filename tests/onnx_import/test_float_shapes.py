"""test_float_shapes.py NETBUILD TARGET: sizes that the host computes, ranks that vary, and Resize's
settings at run time. Each model is built once, and run at many sizes."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

COMMAND, TARGET = sys.argv[1:3]
F = np.float32
SIZES = [(1, 1), (2, 9), (3, 7), (6, 4), (7, 7), (11, 3), (13, 17), (16, 8), (19, 20)]
RANDOM = np.random.default_rng(1)
EXTENTS = "s = Shape <start = -2> (x)  f = Cast <to = 1> (s)"


def image(*size):
    return RANDOM.standard_normal((1, 2, *size)).astype(F)


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def call(self, *words):
        command = [COMMAND, *words, "--target", TARGET]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def attempt(self, text, least, most, *flags, opset=19):
        header = f'<ir_version: 10, opset_import: ["" : {opset}]> graph '
        self.model = onnx.parser.parse_model(header + text)
        onnx.save(self.model, self.folder / "model.onnx")
        ranges = [
            "--min-shapes",
            f"x={least}",
            "--opt-shapes",
            f"x={least}",
            "--max-shapes",
            f"x={most}",
        ]
        return self.call("build", "model.onnx", "-o", "e.engine", *ranges, *flags)

    def build(self, *arguments, **more):
        done = self.attempt(*arguments, **more)
        self.assertEqual(done.returncode, 0, done.stderr)

    def start(self, **feed):
        for name, x in feed.items():
            np.save(self.folder / f"{name}.npy", x)
        inputs = [word for name in feed for word in ("--input", f"{name}={name}.npy")]
        return self.call("run", "e.engine", "--output-dir", "out", *inputs)

    def outputs(self, **feed):
        done = self.start(**feed)
        self.assertEqual(done.returncode, 0, done.stderr)
        count = len(self.model.graph.output)
        return [np.load(self.folder / f"out/output_{i}.npy") for i in range(count)]

    def profile(self):
        return json.loads(self.call("inspect", "e.engine", "--json").stdout)["profiles"][0]

    def assert_as_defined(self, **feed):
        expected = ReferenceEvaluator(self.model).run(None, feed)
        for got, wanted in zip(self.outputs(**feed), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=3e-5)


class Sizes(Case):
    def test_each_type_rounds_as_it_does(self):
        ways = [
            (
                "h = Cast <to = 10> (f)  k = CastLike (gain, h)  R = Mul (h, k)",
                lambda f: f.astype(np.float16) * np.float16(F(0.7)),
            ),
            (
                "b = Cast <to = 16> (f)  c = CastLike (gain, b)  R = Div (b, c)",
                lambda f: f.astype(ml_dtypes.bfloat16) / ml_dtypes.bfloat16(F(0.7)),
            ),
            ("root = Sqrt (f)  R = Round (root)", lambda f: np.rint(np.sqrt(f))),
            ("R = Pow (f, half)", np.sqrt),
            (
                "d = Cast <to = 11> (s)  wide = Sqrt (d)  R = Ceil (wide)",
                lambda f: np.ceil(np.sqrt(f.astype(float))),
            ),
            (
                "low = ReduceMin (f)  q = Div (size, low)  R = Mul (f, q)",
                lambda f: f * (F(50) / f.min()),
            ),
            (
                "high = ReduceMax (f)  p = Div (size, high)  R = Mul (f, p)",
                lambda f: f * (F(50) / f.max()),
            ),
            (
                "area = ReduceProd (f)  side = Sqrt (area)  mean = ReduceMean (f)"
                "R = Concat <axis = 0> (side, mean)",
                lambda f: np.array([np.sqrt(f.prod()), f.mean()]),
            ),
            (
                "t = Mul (f, gain)  u = Sub (t, size)  v = Abs (u)  big = Greater (t, size)"
                "R = Where (big, size, v)",
                lambda f: np.where(f * F(0.7) > 50, F(50), abs(f * F(0.7) - F(50))),
            ),
            (  # tf.image.central_crop
                "kept = Mul (d, share)  lost = Sub (d, kept)  two = CastLike (pair, d)"
                "R = Div (lost, two)",
                lambda f: (f - f.astype(float) * 0.7) / 2,
            ),
            (
                "g = CastLike (gain, d)  w = Mul (d, g)  less = Less (w, kept)  o = Round (w)"
                "e = Where (less, kept, o)  R = Cast <to = 1> (e)",
                lambda f: (f.astype(float) * 0.7).astype(F),
            ),
            ("R = Mod <fmod = 1> (f, size)", lambda f: f % 50),
            ("m = Cast <to = 9> (r11)  R = Where (m, f, size)", lambda f: np.where(f % 50, f, 50)),
            ("R = Pad (t, shift, size)", lambda f: [50, f[0] * F(0.7)]),
            (
                "tall = Greater (low, size)"
                "R = If <then_branch = a () => (i) { i = Mul (f, gain) },"
                "else_branch = b () => (j) { j = Add (f, half) }> (tall)",
                lambda f: f * F(0.7) if f.min() > 50 else f + 0.5,
            ),
            ("R = CumSum (s, zero)", np.cumsum),
            ("R = ScatterElements (s, second, pair)", lambda f: [f[0], 2]),
        ]
        body = " ".join(
            f"""{text.replace("R =", f"r{i} =")}  n{i} = Cast <to = 7> (r{i})
                a{i}, b{i} = Split <num_outputs = 2> (n{i})
                y{i} = Expand (half, a{i})  z{i} = Expand (half, b{i})"""
            for i, (text, _) in enumerate(ways)
        )
        names = ", ".join(f"y{i}, z{i}" for i in range(len(ways)))
        constants = """<float gain = {0.7}, float half = {0.5}, float size = {50}, int64 zero = {0},
            double share = {0.7}, int64[1] pair = {2}, int64[1] second = {1},
            int64[2] shift = {1, -1}>"""
        self.build(
            f"(uint8[H,W] x) => ({names}) {constants} {{ {EXTENTS} {body} }}", "1x1", "4100x99"
        )
        self.assertEqual(self.profile()["totals"]["waits"], 0)
        for size in [*SIZES, (10, 90), (41, 49), (97, 50), (257, 80), (2051, 30), (4095, 99)]:
            got = [len(y) for y in self.outputs(x=np.zeros(size, np.uint8))]
            expected = [int(n) for _, way in ways for n in way(np.array(size, F))]
            self.assertEqual(got, expected, size)

    def check_size(self, text, way, sizes):
        """`text` gives the float r from the extents of x."""
        body = f"{EXTENTS} {text}  n = Cast <to = 7> (r)  e = Expand (none, n)  y = Shape (e)"
        constants = "<uint8 none = {0}, int64 up = {160}, float down = {441}>"
        self.build(f"(uint8[0,H,W] x) => (y) {constants} {{ {body} }}", "0x0x0", "0x5000x2000000")
        self.assertEqual(self.profile()["totals"]["waits"], 0)
        for size in sizes:
            got = self.outputs(x=np.zeros((0, *size), np.uint8))[0]
            np.testing.assert_array_equal(got, np.int64(way(np.array(size))), str(size))

    def test_a_float64_root_has_all_its_digits(self):
        text = "d = Cast <to = 11> (s)  area = ReduceProd (d)  r = Sqrt (area)"
        self.check_size(text, lambda s: np.sqrt(s.prod()), [(4096, 4098), (4097, 4097)])

    def test_a_product_may_have_more_digits_than_float32(self):
        """As torchaudio finds the length of a resampled signal."""
        text = "p = Mul (s, up)  g = Cast <to = 1> (p)  q = Div (g, down)  r = Ceil (q)"
        sizes = [(3, 1000064), (441, 1000177), (5, 1600000)]
        self.check_size(text, lambda s: np.ceil((s * 160).astype(F) / F(441)), sizes)
        text = "h, w = Split <num_outputs = 2> (f)  r = Mul (h, w)"
        self.check_size(text, lambda s: s.astype(F).prod(), [(7, 9), (4099, 4099)])

    def test_a_function_that_libraries_round_differently_is_measured(self):
        body = f"{EXTENTS} e = Log (f)  n = Cast <to = 7> (e)  y = ConstantOfShape (n)"
        self.build(f"(float[H,W] x) => (y) {{ {body} }}", "1x1", "9x9")
        self.assertEqual(self.profile()["totals"]["waits"], 2)
        self.assertEqual(self.outputs(x=np.zeros((3, 9), F))[0].shape, (1, 2))

    def test_scales_may_be_data(self):
        body = "s = Abs (gains)  y = Resize <axes = [2, 3]> (x, , s)"
        for flags in ([], ["--data-bound", "99"]):
            text = f"(float[1,2,H,W] x, float[2] gains) => (y) {{ {body} }}"
            self.build(text, "1x2x1x1", "1x2x20x20", *flags)
            self.assert_as_defined(x=image(6, 4), gains=np.array([-2, 1.5], F))
            self.assert_as_defined(x=image(13, 17), gains=np.array([0.5, 4], F))
            done = self.start(x=image(6, 4), gains=np.array([0, 1], F))
            self.assertIn("a scale is too small", done.stderr)


class Lists(Case):
    def test_a_list_has_the_length_that_its_operator_needs(self):
        """Each is cut from a vector of a dynamic length."""
        body = """n = Shape (x)  v = Expand (two, n)  a = Slice (v, zero, one)  b = Add (a, one)
            ab = Slice (v, zero, two)  f = Cast <to = 1> (a)
            part = Slice (x, a, b, zero)  tiled = Tile (x, a)  padded = Pad (x, ab)
            sized = Resize <mode = "linear"> (x, "", "", b)  scaled = Resize (x, "", f)
            left = Sub (n, a)  parts = Concat <axis = 0> (a, left)  head, tail = Split (x, parts)
            counts = Range (zero, b, one)"""
        outputs = "part, tiled, padded, sized, scaled, head, tail, counts"
        constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}>"
        self.build(f"(float[N] x) => ({outputs}) {constants} {{ {body} }}", "3", "9")
        for length in (3, 8):
            self.assert_as_defined(x=RANDOM.random(length, F))
        body = "n = Shape (x)  v = Expand (zero, n)  y = Slice (x, v, one, zero)"
        self.build(f"(float[N] x) => (y) {constants} {{ {body} }}", "1", "9")
        self.assertIn("wrong number of elements", self.start(x=np.zeros(2, F)).stderr)

    def test_a_loop_crops_the_image_that_each_box_names(self):
        """As tf2onnx writes crop_and_resize."""
        body = """k = Cast <to = 7> (x)  n = Size (x)
            y = Loop (n, yes) <body = b (int64 i, bool c) => (bool d, float[] crop) {
                d = Identity (c)  from = Mul (i, one)  to = Add (i, one)  a = Slice (k, from, to)
                b = Add (a, one)  crop = Slice (images, a, b, zero) }>"""
        constants = (
            "<int64[1] zero = {0}, int64[1] one = {1}, bool yes = {1}, float[3] images = {5, 6, 7}>"
        )
        self.build(f"(float[N] x) => (y) {constants} {{ {body} }}", "1", "9")
        for boxes in ([2], [1, 0, 2, 1]):
            np.testing.assert_array_equal(self.outputs(x=np.array(boxes, F))[0].ravel() - 5, boxes)


class SizesFromData(Case):
    CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, bool yes = {1}, float half = {0.5},
        int64 million = {1000000}, int64[1] window = {-1024}, int64[1] end = {9999}>"""
    COUNT = "peak = ReduceMax <keepdims = 0> (x)  n = Cast <to = 7> (peak)"

    def model_of(self, shape, body):
        return f"(float[{shape}] x) => (y) {self.CONSTANTS} {{ {body} }}"

    def carrying(self, shape, step):
        loop = f"""y = Loop (n, yes, x) <body = b (int64 i, bool c, a) => (bool d, next) {{
            d = Identity (c)  next = {step} }}>"""
        return self.model_of(shape, f"{self.COUNT} {loop}")

    def test_a_carried_shape_varies_if_the_ranges_say_so(self):
        self.build(self.carrying("H,W", "Transpose (a)"), "2x3", "4x5")
        self.assert_as_defined(x=np.arange(6, dtype=F).reshape(2, 3))
        self.build(self.carrying("N", "Slice (a, window, end)"), "1", "2000")
        self.assert_as_defined(x=np.linspace(0, 2, 2000, dtype=F))

    def test_a_refusal_names_the_node_in_the_body(self):
        refusal = self.attempt(self.carrying("N", "Add (a, one)"), "1", "9").stderr
        self.assertIn('node "y" (Loop): node "next" (Add): ', refusal)

    def test_no_memory_is_planned_for_a_huge_bound(self):
        pairs = """m = Greater (x, half)  at = NonZero (m)  p = Cast <to = 1> (at)
            q = Transpose (p)  y = MatMul (q, p)"""
        self.build(self.model_of("H,W", pairs), "1x1", "512x512")
        self.assert_as_defined(x=np.pad(RANDOM.random((9, 9), F), (0, 503)))
        rows = """last, y = Loop (million, yes, x) <body = b (int64 i, bool c, a) => (d, e, row) {
            e = Mul (a, half)  top = ReduceMax <keepdims = 0> (e)  d = Greater (top, half)
            row = Identity (e) }>"""
        self.build(self.model_of("N", rows), "1", "65536")
        self.assertLess(self.profile()["arena_bytes"], 1 << 20)
        np.testing.assert_array_equal(self.outputs(x=np.array([4], F))[0], [[2], [1], [0.5]])

    def test_a_size_that_is_too_large_for_a_branch_fails_at_once(self):
        body = f"""{self.COUNT}  r = Range (zero, n, one)  v = Cast <to = 1> (r)
            some = Greater (peak, half)
            y = If (some) <then_branch = a () => (s) {{
                u = Unsqueeze (v, one)  table = Mul (u, v)  s = ReduceSum <keepdims = 0> (table) }},
              else_branch = b () => (t) {{ t = Identity (peak) }}>"""
        self.build(self.model_of("N", body), "1", "1")
        self.assertEqual(self.outputs(x=np.array([4], F))[0], 36)
        self.assertRegex(self.start(x=np.array([1e6], F)).stderr, r"layer .*\[1000000,1000000\]")

    def test_the_peak_of_no_values_may_be_raised_to_a_size(self):
        body = """k = Cast <to = 7> (x)  peak = ReduceMax (k)  n = Max (peak, one)
            y = ConstantOfShape (n)"""
        self.build(self.model_of("N", body), "0", "3")
        for x, size in (([], 1), ([2, 5], 5)):
            self.assertEqual(self.outputs(x=np.array(x, F))[0].shape, (size,))

    def test_data_decides_the_batch_of_a_recurrent_layer(self):
        body = f"""{self.COUNT}  k = Mul (n, one)  times = Concat <axis = 0> (k, k, one)
            all = Tile (x, times)  w = Constant <value = float[1,2,2] {{0.1, 0.2, 0.3, -0.4}}> ()
            y = RNN <hidden_size = 2> (all, w, w)"""
        self.build(self.model_of("T,B,2", body), "1x1x2", "3x2x2")
        self.assert_as_defined(x=np.linspace(0, 2, 12, dtype=F).reshape(3, 2, 2))


class Reshapes(Case):
    def test_a_computed_entry_may_be_minus_one_or_zero(self):
        body = """n = Shape <end = 1> (x)  few = Less (n, two)  minus = Neg (n)
            open = Max (minus, rest)  a = Concat <axis = 0> (open, two)  y = Reshape (x, a)
            kept = Where (few, zero, two)  b = Concat <axis = 0> (kept, rest)  z = Reshape (x, b)"""
        constants = "<int64[1] rest = {-1}, int64[1] zero = {0}, int64[1] two = {2}>"
        self.build(f"(float[N,6] x) => (y, z) {constants} {{ {body} }}", "1x6", "4x6")
        for rows in (1, 2, 3):
            self.assert_as_defined(x=RANDOM.random((rows, 6), F))

    def test_shifted_windows_take_the_memory_of_their_input(self):
        """As tf2onnx writes a roll, and the reshapes round a matmul."""
        body = """n = Shape (x)  m = Mod (shift, n)  k = Sub (n, m)
            h, w = Split <num_outputs = 2> (n)  i, j = Split <num_outputs = 2> (k)
            a = Slice (x, i, h, zero)  b = Slice (x, zero, i, zero)  c = Concat <axis = 0> (a, b)
            d = Slice (c, j, w, one)  e = Slice (c, zero, j, one)  r0 = Concat <axis = 1> (d, e)"""
        for i in range(3):
            body += f""" s{i} = Shape <end = 1> (r{i})  t{i} = Concat <axis = 0> (s{i}, rest)
                u{i} = Reshape (r{i}, t{i})  v{i} = Transpose (u{i})
                r{i + 1} = MatMul (u{i}, v{i})"""
        constants = (
            "<int64 shift = {-2}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}>"
        )
        self.build(f"(float[H,W] x) => (r3) {constants} {{ {body} }}", "1x1", "64x64")
        self.assertLessEqual(self.profile()["arena_bytes"], 8 * 64 * 64 * 4)
        for size in SIZES:
            self.assert_as_defined(x=RANDOM.random(size, F) / 9)

    def test_a_deep_extent_still_cancels(self):
        body = "n0 = Shape <end = 1> (x)"
        for i in range(12):
            body += (
                f" a{i} = Div (n{i}, two)  b{i} = Mod (n{i}, three)  n{i + 1} = Max (a{i}, b{i})"
            )
        body += """ s = Concat <axis = 0> (two, n12)  r = ConstantOfShape (s)
            t = Concat <axis = 0> (rest, n12)  y = Reshape (r, t)"""
        constants = "<int64[1] rest = {-1}, int64[1] two = {2}, int64[1] three = {3}>"
        self.build(f"(float[N] x) => (y) {constants} {{ {body} }}", "50000", "99999")
        listed = json.loads(self.call("inspect", "model.onnx", "--json").stdout)
        self.assertRegex(listed["outputs"][0]["shape"], r"^\[2,")

    def test_readers_that_give_one_rank_take_either(self):
        branches = """n = Shape <end = 1> (x)  lone = Equal (n, one)
            q = If <then_branch = a () => (i) { i = Squeeze (x, zero) },
                    else_branch = b () => (j) { j = Identity (x) }> (lone)"""
        readers = """total = ReduceSum <keepdims = 0> (q)  row = Flatten <axis = 0> (q)
            p = MatMul (q, w)  s = Softmax (p)  sum = Add (x, s)  same = Reshape (sum, copy)
            wide = Expand (q, size)"""
        constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[2] size = {3, 2},
            int64[2] copy = {0, 0}, float[2,2] w = {1, 2, 3, -4}, float[2] bias = {1, 2}>"""
        for squeeze in ("q = Squeeze (x)", branches):
            text = (
                f"(float[N,2] x) => (total, row, same, wide) {constants} {{ {squeeze} {readers} }}"
            )
            self.build(text, "1x2", "3x2")
            for rows in (1, 3):
                self.assert_as_defined(x=RANDOM.random((rows, 2), F))
        for reader in ("Add (q, bias)", "MatMul (w, q)", "Softmax <axis = 0> (q)", "ReduceSum (q)"):
            text = f"(float[N,2] x) => (y) {constants} {{ {branches} y = {reader} }}"
            self.assertIn("narrow their ranges", self.attempt(text, "1x2", "3x2").stderr)


class Resize(Case):
    def build_resizes(self, ways, operands, body, inputs="", constants="", opset=19):
        names = ", ".join(f"y{i}" for i in range(len(ways)))
        nodes = " ".join(f"y{i} = Resize <{way}> ({operands})" for i, way in enumerate(ways))
        text = f"(float[1,2,H,W] x {inputs}) => ({names}) {constants} {{ {body} {nodes} }}"
        self.build(text, "1x2x1x1", "1x2x20x20", opset=opset)

    def test_scales_from_shapes(self):
        modes = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"]
        ways = [f'mode = "linear", coordinate_transformation_mode = "{mode}"' for mode in modes]
        ways += ['mode = "cubic", exclude_outside = 1', 'mode = "linear", antialias = 1']
        ways = [f"{way}, axes = [2, 3]" for way in ways]
        body = f"{EXTENTS} scales = Div (size, f)"
        self.build_resizes(ways, 'x, "", scales', body, constants="<float[2] size = {5.3, 8.25}>")
        for size in SIZES:
            self.assert_as_defined(x=image(*size))

    def test_opset_10_rounds_up_where_it_shrinks(self):
        body = """s = Shape (x)  f = Cast <to = 1> (s)  scales = Div (size, f)"""
        constants = "<float[4] size = {1, 2, 6, 10}>"
        self.build_resizes(['mode = "nearest"'], "x, scales", body, constants=constants, opset=10)
        for size in SIZES:
            x = expected = image(*size)
            for axis, extent, wanted in zip((2, 3), size, (6, 10), strict=True):
                scale = F(wanted) / F(extent)
                places = np.arange(int(scale * F(extent)), dtype=F) / scale
                at = (np.ceil if scale < 1 else np.floor)(places).astype(int)
                expected = expected.take(at, axis, mode="clip")
            np.testing.assert_array_equal(self.outputs(x=x)[0], expected)

    def test_the_aspect_is_kept(self):
        ways = [
            f'mode = "linear", axes = [3, 2], keep_aspect_ratio_policy = "{policy}"'
            for policy in ("not_larger", "not_smaller")
        ]
        self.build_resizes(ways, 'x, "", "", size', "", constants="<int64[2] size = {8, 12}>")
        for size in SIZES:
            self.assert_as_defined(x=image(*size))

    def test_a_region_is_any_data(self):
        crop = 'coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 7.0'
        ways = [
            f'mode = "{mode}", {crop}, axes = [2, 3]' for mode in ("nearest", "linear", "cubic")
        ]
        constants = "<int64[2] size = {5, 1}>"
        self.build_resizes(ways, 'x, roi, "", size', "", ", float[4] roi", constants)
        for size in SIZES:
            self.assert_as_defined(x=image(*size), roi=RANDOM.uniform(-0.2, 1.2, 4).astype(F))
        for y in self.outputs(x=image(4, 4), roi=np.array([np.nan, 0, np.inf, 1e30], F)):
            np.testing.assert_array_equal(y, 7)

    def test_a_scale_that_is_not_positive_fails_the_run(self):
        body = f"{EXTENTS} g = Sub (f, size)  scales = Abs (g)"
        constants = "<float size = {5}>"
        self.build_resizes(["axes = [2, 3]"], 'x, "", scales', body, constants=constants)
        self.assertEqual(self.outputs(x=image(3, 6))[0].shape, (1, 2, 6, 6))
        self.assertIn("a scale is too small", self.start(x=image(5, 6)).stderr)

    def test_memory_is_planned_for_the_size_that_is_fitted(self):
        """By the extents' ranges alone, the fitted image could have 2^36 pixels."""
        how = 'mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger"'
        body = f'r = Resize <{how}> (x, "", "", size)  y = MatMul (r, r)'
        text = f"(float[1,2,H,W] x) => (y) <int64[2] size = {{64, 64}}> {{ {body} }}"
        self.build(text, "1x2x1x1", "1x2x4096x4096")
        np.testing.assert_allclose(self.outputs(x=np.ones((1, 2, 5, 5), F))[0], 64, rtol=1e-3)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[3:])
