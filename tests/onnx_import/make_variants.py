"""Writes variants/: models that try an operator in many forms, on dynamic shapes.

    python make_variants.py [--separate] [FOLDER]

Needs onnx and onnxruntime, which gives the expected values. A model joins its results into two
outputs, their values and their shapes, so that a case is few files; --separate keeps them apart,
which shows the one that is wrong.
"""

import argparse
import itertools
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
INT64 = np.iinfo(np.int64)
SIZES = [{"N": 2, "H": 5, "W": 6}, {"N": 1, "H": 4, "W": 3}, {"N": 2, "H": 7, "W": 10}]
CASES = []


class Model:
    def __init__(self, opset):
        self.opset = opset
        self.domains = {MICROSOFT: 1, "local": 1}
        self.random = np.random.default_rng(0)
        self.inputs, self.weights, self.nodes, self.results, self.functions = [], [], [], [], []

    def input(self, *shape, dtype=np.float32, low=-1, high=1):
        self.inputs.append((f"x{len(self.inputs)}", shape, np.dtype(dtype), low, high))
        return self.inputs[-1][0]

    def weight(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind, *operands, outputs=1, **attributes):
        names = [f"{kind}{len(self.nodes)}_{k}" for k in range(outputs)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def check(self, *arguments, **attributes):
        made = self.op(*arguments, **attributes)
        self.results += made if isinstance(made, list) else [made]

    def extent(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def proto(self, separate):
        outputs = self.results
        if not separate:
            reals = [self.op("Cast", y, to=TensorProto.FLOAT) for y in outputs]
            values = self.op("Concat", *[self.op("Reshape", y, [-1]) for y in reals], axis=0)
            outputs = [values, self.op("Concat", *[self.op("Shape", y) for y in outputs], axis=0)]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, shape, dtype, _, _ in self.inputs
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "variants", inputs, outputs, self.weights)
        domains = {"": self.opset} | self.domains
        opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=10, functions=self.functions
        )

    def feed(self, sizes):
        return {
            name: self.random.uniform(low, high, [sizes.get(d, d) for d in shape]).astype(dtype)
            for name, shape, dtype, low, high in self.inputs
        }


def case(opset):
    return lambda function: CASES.append((function, opset))


@case(19)
def pooling(m):
    x = m.input("N", 1, "H", "W")
    for ceil, pads in itertools.product([0, 1], [[0, 0, 0, 0], [1, 0, 2, 1]]):
        window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": pads, "ceil_mode": ceil}
        m.check("MaxPool", x, outputs=2, storage_order=ceil, **window)
        m.check("AveragePool", x, count_include_pad=0, **window)
        # ONNX Runtime miscounts padding that differs between sides, so this is even.
        m.check("AveragePool", x, count_include_pad=1, **(window | {"pads": [pads[0]] * 4}))
        m.check("LpPool", x, p=3, **window)
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        m.check("AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=mode)
    m.check("AveragePool", x, kernel_shape=[2, 2], dilations=[3, 2], pads=[1, 1, 1, 0])
    m.check("MaxPool", m.op("Squeeze", x, [1]), kernel_shape=[2], dilations=[2], pads=[1, 1])
    m.check("GlobalLpPool", x, p=3)


@case(17)
def deconvolution(m):
    x = m.input("N", 2, "H", "W")
    for mode in ["SAME_UPPER", "SAME_LOWER"]:
        m.check("ConvTranspose", x, m.weight(2, 1, 3, 2), strides=[2, 1], auto_pad=mode)
    m.check("ConvTranspose", x, m.weight(2, 1, 2, 2), m.weight(2), group=2, pads=[1, 0, 0, 1])
    row = m.op("ReduceMax", x, axes=[2], keepdims=0)
    m.check("ConvTranspose", row, m.weight(2, 3, 3), strides=[3], output_padding=[2], dilations=[2])
    m.check("ConvTranspose", m.op("Unsqueeze", row, [2, 3]), m.weight(2, 1, 2, 1, 2))


@case(19)
def padding(m):
    x = m.input("H", "W")
    for mode in ["constant", "reflect", "edge", "wrap"]:
        m.check("Pad", x, [2, 1, 0, 2], mode=mode)
        m.check("Pad", x, [1, 2], None, [-1], mode=mode)
    m.check("Pad", x, [-1, 2, 1, -2], np.float32(3))
    m.check("Pad", x, [0, 1, -1, 0], mode="edge")
    m.check("Pad", x, [1, 0, 0, 1], m.op("ReduceMax", x, keepdims=0))
    m.check("CenterCropPad", x, [5, 6])


@case(19)
def resize_nearest(m):
    x = m.input(1, 1, "H", "W")
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "half_pixel_symmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    for mode, rounding in itertools.product(modes, roundings):
        how = {"coordinate_transformation_mode": mode, "nearest_mode": rounding}
        m.check("Resize", x, None, [1, 1, 2.0, 0.5], **how)
    m.check("Resize", x, None, [1, 1, 1.3, 0.7])
    m.check("Resize", x, None, None, [1, 1, 5, 2], coordinate_transformation_mode="align_corners")


@case(19)
def resize_smooth(m):
    x = m.input(1, 1, "H", "W")
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    for kind, mode in itertools.product(["linear", "cubic"], modes):
        how = {"coordinate_transformation_mode": mode, "mode": kind}
        m.check("Resize", x, None, None, [1, 1, 8, 2], **how)
        m.check("Resize", x, None, [2.0], axes=[2], **how)
    for kind in ["linear", "cubic"]:
        m.check("Resize", x, None, None, [1, 1, 3, 2], mode=kind, antialias=1, exclude_outside=1)
        m.check("Resize", x, None, [1, 1, 0.7, 1.6], mode=kind)
    m.check("Resize", x, None, None, [1, 1, 6, 5], mode="cubic", exclude_outside=1)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 2.0}
    m.check(
        "Resize", x, [0, 0, -0.25, 0.2, 1, 1, 0.9, 1.3], None, [1, 1, 9, 2], mode="linear", **crop
    )


@case(13)
def resize_aligned(m):
    x, how = m.input(1, 1, "H", "W"), {"coordinate_transformation_mode": "align_corners"}
    m.check("Resize", x, None, [1, 1, 1.5, 1.5], mode="linear", **how)
    m.check("Resize", m.op("Concat", x, x, axis=3), None, [1, 1, 1, 0.5], mode="linear", **how)


@case(9)
def opset_9(m):
    x = m.input("N", 2, "H", "W")
    for mode in ["nearest", "linear"]:
        m.check("Upsample", x, [1, 1, 1.5, 1], mode=mode)
    y = m.op("Slice", x, starts=[1, -3], ends=[1000, -1], axes=[2, 3])
    m.check("Pad", y, pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5)
    m.check("Clip", y, min=-0.25)
    m.check("LogSoftmax", y, axis=2)
    m.check("Hardmax", y)
    m.check("Split", y, outputs=2, axis=1)
    m.check("Unsqueeze", m.op("ReduceSum", y, axes=[1, 3], keepdims=0), axes=[0, 3])
    m.check("Gemm", m.op("Flatten", y, axis=3), m.weight(3, 2), m.weight(1), transB=1, beta=0.5)


@case(18)
def slices(m):
    x = m.input("W")
    bounds = [INT64.min, -5, -1, 0, 2, 8]
    for start, end, step in itertools.product(bounds, bounds, [1, 3, -2]):
        if start != end:
            m.check("Slice", x, [start], [end], [0], [step])
    m.check("Slice", x, [INT64.max], [INT64.min], [0], [INT64.min])
    m.check("Slice", x, m.op("Sub", m.extent(x, 0), [5]), [INT64.max])
    m.check("Split", m.op("Concat", x, x, x, [1.0], axis=0), outputs=3, num_outputs=3)


@case(18)
def computed_shapes(m):
    x = m.input("H", "W")
    sizes = m.op("Cast", m.op("Shape", x), to=TensorProto.FLOAT)
    for kind, number in [("Mul", 0.7), ("Mul", 1.5), ("Div", 3.0), ("Div", -2.0), ("Mul", 0.1)]:
        for rounding in ["Floor", "Ceil", "Identity"]:
            real = m.op(rounding, m.op(kind, sizes, np.float32(number)))
            m.check("ConstantOfShape", m.op("Abs", m.op("Cast", real, to=TensorProto.INT64)))
    halves = m.op("Round", m.op("Div", sizes, np.float32(2)))
    m.check("ConstantOfShape", m.op("Pow", m.op("Cast", halves, to=TensorProto.INT64), np.int64(2)))
    height = m.op("Gather", sizes, np.int64(0))
    m.check("Range", np.float32(0.5), height, np.float32(1.5))
    m.check("Range", m.op("Size", x), np.int64(-3), np.int64(-40))
    m.check("Tile", x, m.op("Concat", [1], m.op("Div", m.extent(x, 0), [4]), axis=0))
    m.check("Trilu", x, m.op("Squeeze", m.op("Sub", m.extent(x, 1), m.extent(x, 0))), upper=0)
    m.check("EyeLike", x, k=-1)


@case(18)
def einsum(m):
    a, b = m.input("N", "H", "W"), m.input("N", "W", "H")
    for equation in ["bij,bjk->bik", "...ij,...ji->...", "bij,cjk->kcb", "bij,bji->jb", "bij,cki"]:
        m.check("Einsum", a, b, equation=equation)
    m.check("Einsum", m.op("MatMul", a, b), equation="b i i -> i b")
    m.check("Einsum", a, b, m.weight(2), equation="bij,bjk,Z->Zk")
    m.check("Einsum", a, m.weight(1, 1, 2), equation="...i,...k->...k")


@case(20)
def sampling(m):
    x, grid = m.input("N", 1, "H", "W"), m.input("N", 2, 3, 2, low=-2.5, high=2.5)
    for mode, border, corners in itertools.product(
        ["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]
    ):
        m.check("GridSample", x, grid, mode=mode, padding_mode=border, align_corners=corners)
    m.check("GridSample", x, grid, mode="cubic")
    m.check("AffineGrid", m.input("N", 2, 3), m.op("Shape", x))
    boxes = [[0, 0, 2.5, 3], [-0.5, 1, 3.2, 4.4], [1, 1, 1.2, 1.1], [2, 3, 5, 7]]
    for samples, mode in itertools.product([0, 2], ["half_pixel", "output_half_pixel"]):
        how = {"sampling_ratio": samples, "coordinate_transformation_mode": mode}
        m.check("RoiAlign", x, boxes, [0] * 4, output_height=2, output_width=3, **how)


@case(20)
def signals(m):
    x = m.input("N", "W", 2)
    m.check("DFT", x)
    m.check("DFT", x, np.int64(4), inverse=1)
    real = m.op("Slice", x, [0], [1], [2])
    m.check("DFT", real, None, np.int64(1), onesided=1)
    m.check("STFT", real, np.int64(2), m.op("HannWindow", np.int64(3)))


@case(20)
def windows(m):
    x = m.input("W")
    for kind, periodic in itertools.product(["Hann", "Hamming", "Blackman"], [0, 1]):
        m.check("Mul", x, m.op(f"{kind}Window", m.op("Size", x), periodic=periodic))


@case(21)
def normalizations(m):
    x = m.input("N", 4, "W")
    channels = [m.weight(4), m.weight(4)]
    m.check("GroupNormalization", x, *channels, num_groups=2)
    m.check("InstanceNormalization", x, *channels)
    m.check("BatchNormalization", x, *channels, m.weight(4), m.weight(4) + 2)
    m.check("LayerNormalization", m.op("Transpose", x, perm=[0, 2, 1]), *channels, outputs=3)
    m.check("LRN", m.op("Unsqueeze", x, [3]), size=3, alpha=0.5)
    m.check("LpNormalization", x, p=1)
    m.check("ReduceLogSumExp", x, [0, -1])
    m.check("ArgMin", m.op("Round", x), axis=-1, select_last_index=1)


@case(21)
def integers(m):
    a = m.input("H", 4, dtype=np.int64, low=-9, high=9)
    for divisor in [np.int64(4), [-3, 2, -1, 5]]:
        m.check("Mod", a, divisor)
        m.check("Div", a, divisor)
    m.check("OneHot", a, np.int64(3), [0.5, 2], axis=1)
    q = m.input("H", 4, dtype=np.uint8, low=0, high=255)
    w = m.random.integers(-99, 99, (4, 3), np.int8)
    product = m.op("Cast", m.op("MatMulInteger", q, w, np.uint8(120)), to=TensorProto.FLOAT)
    m.check("Div", product, np.float32(1000))
    blocks = np.abs(m.weight(2, 3)) / 50
    m.check("DequantizeLinear", w, blocks, axis=0, block_size=3)


@case(23)
def attention(m):
    q, k, v = m.input("N", "H", 8), m.input("N", "W", 4), m.input("N", "W", 6)
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    m.check("Attention", q, k, v, m.input("H", "W"), scale=0.3, **heads)
    m.check("Attention", q, q, q, is_causal=1, q_num_heads=2, kv_num_heads=2)
    positions = m.input("N", "H", dtype=np.int64, low=0, high=9)
    tables = [m.weight(16, 2), m.weight(16, 2)]
    m.check("RotaryEmbedding", q, *tables, positions, num_heads=2, interleaved=1)
    m.check("RotaryEmbedding", q, *tables, positions, num_heads=1, rotary_embedding_dim=4)


@case(17)
def fused(m):
    fused = {"domain": MICROSOFT}
    ids = m.input("N", "H", dtype=np.int32, low=0, high=2)
    lengths = m.input("N", dtype=np.int32, low=1, high=4)
    mask = m.op("Max", ids, m.op("Sub", np.int32(1), m.op("ReduceMax", ids, axes=[1])))
    norm, tables = [m.weight(4), m.weight(4)], [m.weight(2, 4), m.weight(8, 4), m.weight(2, 4)]
    x, count = m.op("EmbedLayerNormalization", ids, ids, *tables, *norm, mask, outputs=2, **fused)
    m.results += [x, count]
    packed, heads = [m.weight(4, 12), m.weight(12)], {"num_heads": 2, **fused}
    m.check("Attention", x, *packed, lengths, **heads)
    m.check("Attention", x, *packed, mask, None, m.input("N", 2, "H", "H"), **heads)
    past = m.input(2, "N", 2, "W", 2)
    m.check("Attention", x, *packed, None, past, unidirectional=1, outputs=2, **heads)
    m.check("Attention", x, m.weight(4, 10), m.weight(10), qkv_hidden_sizes=[2, 2, 6], **heads)
    memory = m.input("N", "W", 4)
    m.check("MultiHeadAttention", x, memory, memory, m.weight(12), **heads)
    m.check("MultiHeadAttention", x, x, x, None, mask, scale=0.7, **heads)
    m.check("SkipLayerNormalization", x, m.op("Tanh", x), *norm, m.weight(4), **fused)
    m.check("SkipSimplifiedLayerNormalization", x, x, norm[0], **fused)
    for kind in ["BiasGelu", "FastGelu"]:
        m.check(kind, x, m.weight(4), **fused)
    for kind in ["Gelu", "QuickGelu"]:
        m.check(kind, x, **fused)
    m.check("FusedMatMul", x, x, transB=1, alpha=0.5, **fused)
    clip = {"activation": "Clip", "activation_params": [-0.5, 1.0], **fused}
    m.check("FusedConv", m.op("Unsqueeze", x, [1]), m.weight(2, 1, 2, 2), **clip)


@case(18)
def fused_integers(m):
    fused = {"domain": MICROSOFT}

    def codes(dtype, *shape):
        """Of 7 bits, since ONNX Runtime's products saturate on some CPUs."""
        low = -64 if dtype == np.int8 else 0
        return m.random.integers(low, low + 128, shape).astype(dtype)

    def scales(*shape):
        return m.random.uniform(0.005, 0.01, shape)

    x, a = m.input("N", "H", 4), m.input("N", "H", 4, dtype=np.uint8, low=0, high=255)
    ids = m.input("N", "H", dtype=np.int32, low=0, high=2)
    lengths, past = m.input("N", dtype=np.int32, low=1, high=4), m.input(2, "N", 2, "W", 2)
    for dtype, each in [(np.int8, ()), (np.uint8, (12,))]:
        w, scale, zero, bias = codes(dtype, 4, 12), scales(*each), codes(dtype, *each), m.weight(12)
        own, own_zero, heads = scales(), codes(np.uint8), {"num_heads": 2, **fused}
        m.check("DynamicQuantizeMatMul", x, w, scale, **fused)
        m.check("DynamicQuantizeMatMul", x, w, scale, zero, bias, **fused)
        m.check("MatMulIntegerToFloat", a, w, own, scale, own_zero, zero, bias, **fused)
        m.check("MatMulIntegerToFloat", a, w, scale, own, None, zero, **fused)
        m.check("QAttention", a, w, bias, own, scale, lengths, own_zero, zero, **heads)
        causal = {"unidirectional": 1, "outputs": 2, **heads}
        m.check("QAttention", a, w, bias, own, scale, None, own_zero, zero, past, **causal)
        parts = [codes(dtype, *shape) for shape in [(2, 4), (8, 4), (2, 4), (4,), (4,)]]
        further = [ids, *(scales() for _ in parts), *(codes(dtype) for _ in parts)]
        operands = [ids, ids, *parts, *further]
        for position in [1, 4, 10, 15] if each else []:
            operands[position] = None
        m.check("QEmbedLayerNormalization", *operands, outputs=2, **fused)


@case(18)
def functions(m):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    for text in [
        """Leak <slope: float = 0.5> (x, low) => (y) {
            t = LeakyRelu <alpha: float = @slope> (x)
            y = Clip (t, low) }""",
        """Twice <amount> (x) => (y, t) {
            t = local.Leak <slope: float = @amount> (x)
            y = local.Leak (t) }""",
    ]:
        m.functions.append(onnx.parser.parse_function(header + text))
    x = m.input("H", "W")
    m.check("Twice", x, amount=0.25, outputs=2, domain="local")
    m.check("Leak", x, np.float32(-0.1), slope=2.0, domain="local")


@case(18)
def selection(m):
    x = m.input("H", "W")
    m.check("Compress", x, m.op("Greater", m.op("Gather", x, 0), np.float32(0)), axis=-1)
    m.check("Unique", m.op("Round", x), outputs=4, sorted=0)
    m.check("TopK", x, m.op("Sub", m.extent(x, 1), [1]), outputs=2, largest=0)
    # As in a detector: a branch for no elements, which the first If never takes.
    for threshold in [-0.9, 2.0]:
        found = m.op("NonZero", m.op("Greater", x, np.float32(threshold)))
        branches = {}
        for name, kind in [("then_branch", "Shape"), ("else_branch", "NonZero")]:
            inner, result = f"{name}_inner{threshold}", f"{name}{threshold}"
            nodes = [
                helper.make_node(kind, [found], [inner]),
                helper.make_node("Flatten", [inner], [result], axis=1),
            ]
            output = helper.make_tensor_value_info(result, TensorProto.INT64, None)
            branches[name] = helper.make_graph(nodes, name, [], [output])
        m.check("If", m.op("Equal", m.op("Size", found), 0), **branches)


def write(function, opset, folder, separate):
    m = Model(opset)
    function(m)
    proto = m.proto(separate)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    del proto.graph.output[:]
    for output in session.get_outputs():
        element = TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
        proto.graph.output.append(helper.make_tensor_value_info(output.name, element, None))
    shutil.rmtree(folder, ignore_errors=True)
    for index, sizes in enumerate(SIZES):
        data, feed = folder / f"test_data_set_{index}", m.feed(sizes)
        data.mkdir(parents=True)
        for kind, arrays in [("input", feed.values()), ("output", session.run(None, feed))]:
            for k, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{k}.pb")
    onnx.save(proto, folder / "model.onnx")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "variants")
    parser.add_argument("--separate", action="store_true")
    arguments = parser.parse_args()
    for function, opset in CASES:
        write(function, opset, arguments.folder / function.__name__, arguments.separate)


if __name__ == "__main__":
    main()
