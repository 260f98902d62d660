"""write_edges.py FOLDER: cases of the later operators, where ONNX's own tests do not go.

They have dynamic and empty shapes, sizes at which another form is chosen, and extreme values.
Expected values come from ONNX's reference evaluator, or from the definition where one is given.
"""

import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from write_suite import write

FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
HEADER = '<ir_version: 13, opset_import: ["": 29, "ai.onnx.preview": 1]>'


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("f")


def case(name, text, feeds, outputs="y", definition=None, weights=()):
    """`text` has the nodes. The axes along which the feeds differ are dynamic."""
    model = onnx.parser.parse_model(f"{HEADER} g () => ({outputs}) {{ {text} }}")
    model.graph.initializer.extend(weights)
    for key, x in feeds[0].items():
        extents = zip(*(feed[key].shape for feed in feeds), strict=True)
        shape = [seen[0] if len(set(seen)) == 1 else f"n{seen}" for seen in extents]
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(key, kind, shape))
    definition = definition or (lambda **feed: ReferenceEvaluator(model).run(None, feed))
    write(FOLDER / name, model, [(list(feed.values()), definition(**feed)) for feed in feeds])


def tokens(length, heads, decays, rates):
    queries, keys, values = heads
    k = floats(2, length, keys, 8)
    k /= np.linalg.norm(k, axis=3, keepdims=True)
    feed = {"q": floats(2, length, queries * 8), "k": k.reshape(2, length, keys * 8)}
    feed |= {"v": floats(2, length, values * 6), "past": floats(2, values, 8, 6)}
    if decays:
        feed["decay"] = -(np.abs(floats(2, length, values * decays)) ** 4) / 20
        feed["decay"][1, 40::50] = -np.inf  # where packed sequences start
        feed["decay"][0, 3:20] = -30
    if rates:
        feed["beta"] = RANDOM.random((2, length, rates), "f")
    return feed


def linear_attention():
    for rule, heads, decays, rates, lengths, outputs in [
        ("gated_delta", (2, 2, 6), 1, 6, (70, 1, 0, 128), "y, state"),
        ("gated_delta", (4, 2, 2), 8, 1, (67, 1, 2), "y, state"),
        ("gated_delta", (2, 2, 4), 8, 4, (5, 1, 0), "y, state, states"),
        ("gated", (4, 2, 2), 1, 0, (130, 1), "y, state"),
        ("delta", (1, 1, 1), 0, 1, (17,), "y, state"),
        ("linear", (3, 1, 1), 0, 0, (65, 64), "y, state"),
    ]:
        counts = f"q_num_heads = {heads[0]}, kv_num_heads = {heads[1]}"
        counts += f", v_num_heads = {heads[2]}" if heads[2] != heads[1] else ""
        gates = ("decay" if decays else '""') + (", beta" if rates else "")
        text = f'LinearAttention <update_rule = "{rule}", {counts}> (q, k, v, past, {gates})'
        feeds = [tokens(length, heads, decays, rates) for length in lengths]
        case(f"linear_attention_{rule}_{lengths[0]}", f"{outputs} = {text}", feeds, outputs)

    feed = tokens(80, (3, 3, 3), 1, 3)
    feed["k"][0, 9, 2], feed["v"][0, 70, 7], feed["beta"][0, 30, 2] = np.nan, np.nan, np.nan
    feed["decay"][1, 60, 0], feed["q"][1, 5, 9] = np.nan, np.nan
    text = "LinearAttention <q_num_heads = 3, kv_num_heads = 3> (q, k, v, past, decay, beta)"
    case("linear_attention_before_nans", f"y, state = {text}", [feed], "y, state")


def causal_convolution():
    for taps in (1, 4, 11):
        fixed = {"w": floats(5, 1, taps), "b": floats(5), "past": floats(2, 5, 2 * taps - 2)}
        feeds = [{"x": floats(2, 5, length), **fixed} for length in (30, 1, 0)]
        text = 'y, state = CausalConvWithState <dilation = 2, activation = "silu"> (x, w, b, past)'
        case(f"causal_convolution_{taps}", text, feeds, "y, state")


def grouped_matmul():
    for swaps in (0, 1):
        fixed = {"w": floats(5, *(7, 9) if swaps else (9, 7)), "b": floats(5, 7)}
        even, skewed = RANDOM.integers(0, 5, (37, 2)), np.minimum(np.arange(42), 4).reshape(21, 2)
        picks = [even, even[:3], even[:0], skewed if swaps else np.full((11, 2), 3)]
        feeds = [{"x": floats(len(i), 9), "i": i, **fixed} for i in picks]
        case(f"grouped_matmul_{swaps}", f"y = GroupedMatMul <transB = {swaps}> (x, w, i, b)", feeds)


def packing():
    spellings = [(f"bits = {bits}", 2**bits) for bits in (1, 3, 7, 8)]
    spellings += [(f"radix = {r}, group_size = {n}", r) for r, n in [(3, 5), (3, 39), (255, 7)]]
    for number, ((spelling, radix), word) in enumerate(itertools.product(spellings, (2, 12))):
        text = f"""y = Pack <axis = 1, output_type = {word}, {spelling}> (x)
            extent = Shape <start = 1, end = 2> (x) count = Squeeze (extent)
            z = Unpack <axis = -2, {spelling}> (y, count)"""
        feeds = [{"x": RANDOM.integers(0, radix, (2, n, 3), np.uint8)} for n in (131, 1, 0)]
        feeds[0]["x"][0] = radix - 1
        case(f"packing_{number:02}", text, feeds, "y, z")


def gguf():
    """`scales` are the bytes that hold exponents, which are kept moderate."""
    for name, elements, size, scales in [
        *[("q1_0", 128, 18, [1]), ("q2_0", 64, 18, [1]), ("q4_0", 32, 18, [1])],
        *[("q4_1", 32, 20, [1, 3]), ("q5_0", 32, 22, [1]), ("q5_1", 32, 24, [1, 3])],
        *[("q8_0", 32, 34, [1]), ("q8_1", 32, 36, [1]), ("q8_k", 256, 292, [3])],
        *[("tq1_0", 256, 54, [53]), ("tq2_0", 256, 66, [65]), ("q2_k", 256, 84, [81, 83])],
        *[("q3_k", 256, 110, [109]), ("q4_k", 256, 144, [1, 3]), ("q5_k", 256, 176, [1, 3])],
        *[("q6_k", 256, 210, [209]), ("iq4_nl", 32, 18, [1]), ("iq4_xs", 256, 136, [1])],
        *[("mxfp4", 32, 17, [0]), ("nvfp4", 64, 36, [])],
    ]:
        x = RANDOM.integers(0, 256, (6, size), np.uint8)
        random_bits, base = (3, 126) if name == "mxfp4" else (0x83, 0x3C)
        x[:, scales] = (x[:, scales] & random_bits) + base
        text = f'y = DequantizePacked <format = "gguf:{name}", shape = [3, {2 * elements}]> (x)'
        case(f"gguf_{name}", text, [{"x": x.ravel()}])
        if name in ("q4_0", "q4_k", "q6_k"):
            text += " z = Gemm <transB = 1> (a, y)"
            weights = [onnx.numpy_helper.from_array(x.ravel(), "x")]
            case(f"gguf_{name}_weights", text, [{"a": floats(2, 2 * elements)}], "z", None, weights)


def scatter_mean():
    def mean(x, i, u):
        groups = [[int(own), *map(int, u[i == at])] for at, own in enumerate(x)]
        return [np.array([sum(group) // len(group) for group in groups], x.dtype)]

    for kind in (np.int8, np.uint32, np.int64, np.uint64):
        ends = np.iinfo(kind)
        values = RANDOM.integers(ends.min, ends.max, 30, kind)
        feed = {"x": values[:9], "i": RANDOM.integers(0, 7, 21), "u": values[9:]}
        text = 'y = ScatterElements <reduction = "mean"> (x, i, u)'
        case(f"scatter_mean_{kind.__name__}", text, [feed], definition=mean)

    x = np.array([1.5e308, -np.inf, 1])
    feed = {"x": x, "i": np.array([0, 0, 1, 1]), "u": np.full(4, 1.5e308)}
    case("scatter_mean_float64", text, [feed], definition=lambda x, i, u: [x])


def bit_casts():
    """The products are not stored, and have ties, subnormals, and overflows of float16."""
    for number in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16):
        a = floats(4000) * 2 ** RANDOM.uniform(-26, 13, 4000)
        a[:3] = 0, -np.inf, 43680
        b = np.where(np.arange(4000) % 2, floats(4000) * 30, 1.5)
        kind = helper.tensor_dtype_to_np_dtype(number)
        text = "product = Mul (a, b) y = BitCast <to = 4> (product)"
        case(f"bit_cast_{kind.name}", text, [{"a": a.astype(kind), "b": b.astype(kind)}])


def determinants():
    singular = floats(3, 3, 3)
    singular[0, :, 0], singular[1], singular[2] = 0, np.eye(3)[::-1], np.diag([1e30, 1e30, 1e-30])
    wide = np.repeat([[1e30, 1e-30], [1e-30, -1e30], [1e30, 0]], 11, 1)[:, None] * np.eye(22)
    for name, matrices in [
        ("determinant", [floats(2, 17, 17), singular[:2], singular[2:], floats(2, 0, 0)]),
        ("determinant_of_nothing", [floats(2, 0, 0)]),
        ("determinant_of_wide_range", [wide.astype("f")]),
    ]:
        feeds = [{"x": x} for x in matrices]
        case(name, "y = Det (x)", feeds, definition=lambda x: [np.linalg.det(x)])


def six_bit_floats():
    for number in (onnx.TensorProto.FLOAT6E2M3, onnx.TensorProto.FLOAT6E3M2):
        kind = helper.tensor_dtype_to_np_dtype(number)
        codes = [RANDOM.integers(0, 64, (n, 3), np.uint8).view(kind) for n in (43, 2, 1, 0)]
        feeds = [{"x": x, "f": floats(len(x), 32) * 4} for x in codes]
        weights = RANDOM.integers(0, 64, 32 * 5)
        listed = helper.make_tensor("w", number, (32, 5), weights.astype(np.uint8).view(kind))
        assert list(listed.int32_data) == list(weights)
        text = f"""s = Constant <value_float = 0.5> ()
            moved = Transpose (x) wide = Cast <to = 1> (x)
            codes = QuantizeLinear <output_dtype = {number}> (f, s)
            real = DequantizeLinear (w, s) y = MatMul (f, real)"""
        case(f"float6_{number}", text, feeds, "moved, wide, codes, y", weights=[listed])


def others():
    # Among values as large as the first, a running maximum would be within the tolerance.
    rows = [floats(2, 64, 3) * 300, *(floats(2, n, 3) for n in (65, 1, 0))]
    rows[0][0, :9], rows[0][1, 50:52, 0], rows[0][1, 60, 1] = -np.inf, np.inf, np.nan
    feeds = [{"x": x} for x in rows]
    text = "y = LogCumSumExp <axis = 1> (x)"
    case("log_cum_sum_exp", text, feeds, definition=lambda x: [np.logaddexp.accumulate(x, 1)])

    feed = {"a": np.array([4, -4, 0, -0.0, 3], "f"), "b": np.array([-2, 2, -2, 2, -2], "f")}
    signs = [np.array([-np.inf, np.inf, -np.inf, np.inf, -1], "f")]
    case("signs_of_mod", "r = Mod (a, b) y = Reciprocal (r)", [feed], definition=lambda a, b: signs)

    feeds = [
        {"q": floats(2, 4, m, 8), "k": floats(2, 2, n, 8), "v": floats(2, 2, n, 6)}
        for m, n in [(5, 9), (1, 3)]
    ]
    text = "y = ai.onnx.preview.FlexAttention <score_mod = m (s) => (t) { t = Tanh (s) }> (q, k, v)"
    case("flex_attention", text, feeds)

    large = RANDOM.integers(33, 60, (1, 2, 4, 64)).astype("e")
    feed = {"q": large, "k": large, "v": np.abs(floats(1, 2, 4, 6)).astype("e")}
    scores = "m (s) => (t) { t = Log (s) }"
    text = f"y = ai.onnx.preview.FlexAttention <score_mod = {scores}> (q, k, v)"
    case("flex_attention_past_65504", text, [feed])


shutil.rmtree(FOLDER, ignore_errors=True)
with np.errstate(invalid="ignore", over="ignore"):
    linear_attention()
    causal_convolution()
    grouped_matmul()
    packing()
    gguf()
    scatter_mean()
    bit_casts()
    determinants()
    six_bit_floats()
    others()
