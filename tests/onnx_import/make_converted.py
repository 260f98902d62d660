"""Writes to converted/: what ONNX Runtime's tools, old converters and skl2onnx leave in a model.

    python make_converted.py [--separate] [FOLDER]

Needs onnx and onnxruntime, which gives the expected values. See make_variants.py.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from make_variants import MICROSOFT, write
from onnx import TensorProto, numpy_helper

ML = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
CASES = []


def case(opset):
    return lambda function: CASES.append((function, opset))


def checker(m, domain, version=1):
    m.domains[domain] = version
    return lambda *arguments, **attributes: m.check(*arguments, domain=domain, **attributes)


def floats(m, *shape):
    return m.weight(*shape).ravel().tolist()


def codes(m, dtype, *shape):
    return m.random.integers(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, shape, dtype)


def steps(m, dtype, scale):
    """A scale near this one, and a zero point."""
    middle = 128 if dtype == np.uint8 else 0
    return np.float32(scale * m.random.uniform(1, 1.3)), dtype(middle + m.random.integers(-9, 9))


def byte_input(m, dtype, *shape):
    x = m.input(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)
    return x, *steps(m, dtype, 0.02)


@case(17)
def fused_products(m):
    x, check = m.input("H", 4), checker(m, MICROSOFT)
    one, two = {"activation_alpha": 0.3}, {"activation_alpha": 0.3, "activation_beta": 0.6}
    activations = {name: {} for name in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"]}
    activations |= dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], one)
    activations |= dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], two)
    activations["Selu"] = one | {"activation_gamma": 1.5}
    for name, parameters in activations.items():
        operands = x, m.weight(3, 4), m.weight(3)
        check("FusedGemm", *operands, activation=name, transB=1, alpha=2.0, beta=0.5, **parameters)
    check("FusedGemm", x, x, m.weight(4), activation="Relu", transA=1, beta=0.0)
    y = m.input("H", 2, "N", 3)
    check("FusedMatMul", y, y, transBatchA=1, transBatchB=1, transB=1)
    check("FusedMatMul", y, m.op("Transpose", y, perm=[1, 2, 3, 0]), transBatchA=1)


@case(9)
def retired_operators(m):
    x = m.input("N", 2, "H", "W")
    for kind in ["Affine", "ScaledTanh", "ParametricSoftplus"]:
        m.check(kind, x, alpha=0.7, beta=-1.5)
    m.check("ImageScaler", x, scale=0.5, bias=[1.0, -2.0])
    m.check("Scale", x, scale=3.0)
    m.check("Crop", x, border=[1, 2, 0, 1])
    m.check("Crop", x, border=[1, 0, 0, 0], scale=[3, 2])
    m.check("DynamicSlice", x, [1, -2], [9, -1], [3, 2])


@case(17)
def qlinear_elements(m):
    check = checker(m, MICROSOFT)
    for dtype in [np.uint8, np.int8]:
        x, row = byte_input(m, dtype, "N", 3, "H", 3), byte_input(m, dtype, 3)
        check("QLinearAdd", *x, *row, *steps(m, dtype, 0.03))
        check("QLinearMul", *row, *x, *steps(m, dtype, 0.05))
        check("QLinearLeakyRelu", *x, *steps(m, dtype, 0.02), alpha=0.2)
        check("QLinearSigmoid", *x[:2], None, steps(m, dtype, 0.01)[0], None)
        check("QLinearWhere", [True, False, True], *x, *row, *steps(m, dtype, 0.02))
        check("QLinearConcat", *steps(m, dtype, 0.02), *x, x[0], *steps(m, dtype, 0.01), axis=-2)
        for last in [0, 1]:
            check("QLinearGlobalAveragePool", *x, *steps(m, dtype, 0.01), channels_last=last)
            window = {"kernel_shape": [2, 3], "pads": [1, 1, 1, 1], "count_include_pad": last}
            check("QLinearAveragePool", *x, *steps(m, dtype, 0.01), channels_last=last, **window)
        check("NhwcMaxPool", x[0], kernel_shape=[2, 2], strides=[1, 2])


@case(17)
def qlinear_softmax(m):
    x = byte_input(m, np.uint8, "N", 3, "W")
    for opset, axis in [(13, 1), (13, -1), (11, 1)]:
        result = np.float32(1 / 256), np.uint8(0)
        m.check("QLinearSoftmax", *x, *result, opset=opset, axis=axis, domain=MICROSOFT)


@case(17)
def qlinear_products(m):
    check = checker(m, MICROSOFT)
    for dtype in [np.uint8, np.int8]:
        x, rows = byte_input(m, dtype, "N", 8, "H", 8), byte_input(m, dtype, "H", 8)
        each = m.random.uniform(0.01, 0.02, 4).astype("f"), np.zeros(4, np.int8)
        bias, result = m.random.integers(-9999, 9999, 4, np.int32), steps(m, dtype, 0.1)
        kernel, weights = codes(m, np.int8, 4, 8, 2, 2), codes(m, np.int8, 8, 4)
        m.check("QLinearConv", *x, kernel, *each, *result, bias, pads=[1, 0, 0, 1], strides=[2, 2])
        check("QLinearConv", *x, kernel, *steps(m, np.int8, 0.01), *result, channels_last=1)
        m.check("QLinearMatMul", *rows, weights, *each, *result)
        check("QGemm", *rows, weights.T, *each, bias, *result, transB=1, alpha=0.7)
        check("QGemm", *rows, weights, *each, bias)
        check("QGemm", *rows, *rows, None, *result, transA=1)


@case(17)
def quantized_lstm(m):
    x, lengths = m.input("H", 2, 6), np.array([4, 2], np.int32)
    for direction, shape in [("reverse", [1]), ("bidirectional", [2, 12])]:
        count = shape[0]
        scales = [m.random.uniform(0.005, 0.01, shape).astype("f") for _ in range(2)]
        zero = np.full(shape, 3 if count == 1 else 0, np.int8)
        weights = codes(m, np.int8, count, 6, 12), codes(m, np.int8, count, 3, 12)
        states = m.weight(count, 2, 3), m.weight(count, 2, 3)
        operands = [x, *weights, m.weight(count, 24), lengths, *states, m.weight(count, 9)]
        operands += [scales[0], zero, scales[1], zero]
        attributes = {"direction": direction, "hidden_size": 3, "domain": MICROSOFT}
        m.check("DynamicQuantizeLSTM", *operands, outputs=3, **attributes)


@case(17)
def attention_masks(m):
    x = m.input("N", "H", 4)
    ends = m.input("N", dtype=np.int32, low=3, high=5)
    starts = m.input("N", dtype=np.int32, low=1, high=3)
    offsets = m.op("Concat", starts, np.array([9], np.int32), axis=0)
    both = m.op("Concat", ends, starts, axis=0)
    single = m.input("N", 1, dtype=np.int32, low=1, high=2)
    for mask in [ends, both, m.op("Concat", ends, offsets, offsets, axis=0), single]:
        m.check("Attention", x, m.weight(4, 12), m.weight(12), mask, num_heads=2, domain=MICROSOFT)


def coarse(m, *shape):
    """Whole numbers from -2 to 2, so that they meet thresholds and keys, and NaNs."""
    x = m.op("Round", m.input(*shape, low=-2.5, high=3.4))
    return m.op("Where", m.op("Greater", x, np.float32(2)), np.float32("nan"), x)


@case(17)
def ml_features(m):
    check, x, holes = checker(m, ML, 4), m.input("H", 3), coarse(m, "H", 3)
    whole = m.input("H", 3, dtype=np.int64, low=-3, high=4)
    filled = m.op(
        "Imputer", holes, imputed_value_floats=[0.0], replaced_value_float=np.nan, domain=ML
    )
    check("Scaler", x, offset=floats(m, 3), scale=floats(m, 3))
    check("Scaler", whole, offset=[0.5], scale=[2.0])
    for norm in ["MAX", "L1", "L2"]:
        check("Normalizer", m.op("Concat", filled, np.zeros((1, 3), "f"), axis=0), norm=norm)
    check("Imputer", holes, imputed_value_floats=floats(m, 3), replaced_value_float=np.nan)
    check("Imputer", whole, imputed_value_int64s=[7], replaced_value_int64=1)
    check("Binarizer", filled, threshold=1.0)
    check("OneHotEncoder", whole, cats_int64s=[2, -1, 0])
    check("OneHotEncoder", filled, cats_int64s=[2, 1, 0, -1, -2], zeros=0)
    check("LabelEncoder", whole, keys_int64s=[2, -1], values_floats=[0.5, 3.0], default_float=9.0)
    check("LabelEncoder", holes, keys_floats=[np.nan, 1.0], values_int64s=[5, 6])
    arrays = {"keys_tensor": [1, 0], "values_tensor": [4.0, 8.0], "default_tensor": [2.0]}
    tensors = {name: numpy_helper.from_array(np.array(v)) for name, v in arrays.items()}
    check("LabelEncoder", whole, **tensors)
    check("ArrayFeatureExtractor", x, [[2, 0]])
    check("ArrayFeatureExtractor", [4, 5, 6], m.op("Mod", whole, 3))
    check("FeatureVectorizer", x, filled, x, inputdimensions=[2, 3, 5])


@case(17)
def ml_linear(m):
    check, x = checker(m, ML), m.input("H", 4)
    for transform in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]:
        weights = {"coefficients": floats(m, 3, 4), "intercepts": floats(m, 3)}
        weights["post_transform"] = transform
        check("LinearClassifier", x, outputs=2, classlabels_ints=[3, 1, 2], **weights)
        check("LinearRegressor", x, targets=3, **weights)
    weights = {"coefficients": floats(m, 4), "intercepts": [0.1]}
    check("LinearClassifier", x, outputs=2, classlabels_ints=[4, 2], multi_class=1, **weights)
    check("LinearRegressor", m.input(4, dtype=np.float32), **weights)
    small = (m.weight(4) / 10).tolist()
    check("LinearRegressor", x, coefficients=small, intercepts=[0.5], post_transform="PROBIT")


def machine(m, kernel, vectors):
    parameters = {"kernel_type": kernel, "kernel_params": [0.7, 0.2, 3.0]}
    return parameters | {"support_vectors": floats(m, vectors, 3)}


def classifier(m, sizes, has_probabilities):
    pairs = len(sizes) * (len(sizes) - 1) // 2
    made = {"vectors_per_class": sizes, "classlabels_ints": [5, 2, 7, 1][: len(sizes)]}
    made |= {"coefficients": floats(m, len(sizes) - 1, sum(sizes)), "rho": floats(m, pairs)}
    scaling = {"prob_a": (m.weight(pairs) - 2).tolist(), "prob_b": floats(m, pairs)}
    return made | (scaling if has_probabilities else {}) | {"outputs": 2}


@case(17)
def ml_machines(m):
    check, x = checker(m, ML), m.input("H", 3)
    for kernel, one_class in [("LINEAR", 0), ("POLY", 0), ("RBF", 1), ("SIGMOID", 0)]:
        weights = {"coefficients": floats(m, 5), "rho": [0.1], "n_supports": 5}
        check("SVMRegressor", x, one_class=one_class, **weights, **machine(m, kernel, 5))
    plain = {"kernel_params": [0.0] * 3}
    check("SVMRegressor", x, coefficients=floats(m, 3), rho=[0.3], n_supports=0, **plain)
    for sizes, has_probabilities in itertools.product([[2, 3], [2, 1, 3, 2]], [False, True]):
        kernel = machine(m, "RBF", sum(sizes))
        check("SVMClassifier", x, **classifier(m, sizes, has_probabilities), **kernel)
    weights = {"coefficients": floats(m, 3, 3), "rho": [0.1], "classlabels_ints": [3, 1, 2]}
    check("SVMClassifier", x, outputs=2, post_transform="SOFTMAX", **weights, **plain)


def trees(m, group, targets, modes=MODES, depth=3, low=-1, most_leaves=6):
    """Three trees. Past `most_leaves`, only one side of a branch goes on."""
    nodes, votes = [], []

    def grow(tree, level, leaves):
        at = len(nodes)
        nodes.append([tree, at, "LEAF", 0, 0.0, 0, 0, 0])
        if level == depth or not leaves:
            votes.extend((tree, at, t, m.random.uniform(low, 1) / 3) for t in targets(tree))
            return at
        feature, threshold, nan_is_true = m.random.integers([0, -2, 0], [3, 3, 2]).tolist()
        sides = grow(tree, level + 1, leaves // 3), grow(tree, level + 1, leaves)
        nodes[at][2:] = str(m.random.choice(modes)), feature, float(threshold), *sides, nan_is_true
        return at

    for tree in range(3):
        grow(tree, 0, most_leaves if tree or depth == 1 else 1)
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in [*names, "missing_value_tracks_true"]]
    names += [f"{group}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


@case(17)
def ml_tree_regressors(m):
    check, x = checker(m, ML, 3), coarse(m, "W", 3)
    for function, modes in [("SUM", [0]), ("AVERAGE", [1]), ("MIN", [2, 3]), ("MAX", [4, 5])]:
        forest = trees(m, "target", lambda tree: [0, 2][: tree + 1], [MODES[k] for k in modes])
        forest |= {"aggregate_function": function}
        check("TreeEnsembleRegressor", x, n_targets=3, **forest)
    deep = trees(m, "target", lambda _: [0], ["BRANCH_EQ"], depth=17, most_leaves=1)
    deep["nodes_values"] = [v if i % 35 > 27 else 9.0 for i, v in enumerate(deep["nodes_values"])]
    del deep["nodes_missing_value_tracks_true"]
    check("TreeEnsembleRegressor", x, n_targets=1, base_values=[0.5], **deep)
    wide = trees(m, "target", lambda _: [0])
    for name in ["nodes_values", "target_weights"]:
        wide[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(wide.pop(name)) - 1e-12)
    check("TreeEnsembleRegressor", m.op("Cast", x, to=TensorProto.DOUBLE), n_targets=1, **wide)


@case(17)
def ml_tree_classifiers(m):
    check, x = checker(m, ML, 3), coarse(m, "W", 3)
    for labels, targets, low, further in [
        ([4, 2], lambda _: [0], 0, {}),
        ([4, 2], lambda _: [0], -1, {}),
        ([4, 2], lambda _: [0], -1, {"post_transform": "LOGISTIC", "base_values": [0.1]}),
        ([4, 2, 3], lambda _: [0, 1, 2], 0, {}),
        ([4, 2, 3], lambda tree: [tree % 2], -3, {"post_transform": "SOFTMAX_ZERO"}),
        (
            [4, 2, 3],
            lambda tree: [tree],
            -1,
            {"post_transform": "SOFTMAX", "base_values": [0.1] * 3},
        ),
    ]:
        forest = trees(m, "class", targets, depth=2, low=low) | further
        check("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=labels, **forest)


@case(17)
def ml_tied_votes(m):
    """Each tree of a random forest has one vote, and each row shares them out evenly."""
    count = 70
    halves = np.array([m.random.permutation(count) % 2 for _ in range(16)], "f")
    x = m.op("Add", halves, m.input("N", 1, 1, low=0, high=0.4))
    stump = {"nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"]}
    stump |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
    stump |= {"nodes_values": [0.5] * 3, "class_nodeids": [1, 2], "class_ids": [0, 1]}
    stump |= {"class_weights": [1 / count] * 2}
    forest = {name: values * count for name, values in stump.items()}
    for name, repeats in [("nodes_treeids", 3), ("nodes_featureids", 3), ("class_treeids", 2)]:
        forest[name] = np.repeat(range(count), repeats).tolist()
    x, check = m.op("Flatten", x, axis=2), checker(m, ML, 3)
    check("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 2, 3], **forest)


@case(17)
def ml_tree_ensemble(m):
    check, x = checker(m, ML, 5), coarse(m, "W", 3)
    members = [2, -2, 0, 7, 1, np.nan, -1, np.nan]
    for function, transform in [(0, 0), (1, 0), (2, 3), (3, 0)]:
        forest = {
            "nodes_modes": np.array([6, function, function + 2, 6], np.uint8),
            "nodes_splits": np.array([0, 1, 0, 0], "f"),
            "membership_values": np.array(members, "f"),
            "leaf_weights": m.weight(6) + 2,
        }
        forest = {name: numpy_helper.from_array(values) for name, values in forest.items()}
        forest |= {"tree_roots": [0, 3], "nodes_featureids": [0, 1, 2, 1], "n_targets": 2}
        forest |= {"nodes_truenodeids": [1, 0, 2, 4], "nodes_trueleafs": [0, 1, 1, 1]}
        forest |= {"nodes_falsenodeids": [2, 1, 3, 5], "nodes_falseleafs": [0, 1, 1, 1]}
        forest |= {"leaf_targetids": [0, 1, 0, 1, 1, 0]}
        forest |= {"nodes_missing_value_tracks_true": [1, 0, 1, 0]}
        check("TreeEnsemble", x, aggregate_function=function, post_transform=transform, **forest)


# ONNX Runtime rounds an LSTM's input and states to 8 bits.
TOLERANCES = {"quantized_lstm": 0.01}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "converted")
    parser.add_argument("--separate", action="store_true")
    arguments = parser.parse_args()
    for function, opset in CASES:
        folder = arguments.folder / function.__name__
        write(function, opset, folder, arguments.separate)
        if folder.name in TOLERANCES:
            (folder / "tolerance.txt").write_text(f"{TOLERANCES[folder.name]}\n")


if __name__ == "__main__":
    main()
