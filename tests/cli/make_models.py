"""Writes the models of the command's tests into models/. Needs the onnx package."""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
node = helper.make_node


def save(name, nodes, inputs, outputs, domains=(), weights=()):
    ports = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
    graph = helper.make_graph(nodes, name, *ports, initializer=weights)
    opsets = [helper.make_opsetid(*domain) for domain in [("", 17), *domains]]
    model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
    onnx.save(model, Path(__file__).parent / "models" / f"{name}.onnx")


save(
    "pair",
    [node("Sub", ["a", "b:0"], ["difference"], "minus"), node("Mul", ["a", "b:0"], ["product"])],
    [("a", FLOAT, ["batch", 2]), ("b:0", FLOAT, ["batch", 2])],
    [("difference", FLOAT, ["batch", 2]), ("product", FLOAT, ["batch", 2])],
)
save(
    "image",
    [node("Relu", ["pixels"], ["positive"]), node("Neg", ["ids"], ["negated"])],
    [("pixels", FLOAT, [1, 2, 1, 2]), ("ids", INT32, [2])],
    [("positive", FLOAT, [1, 2, 1, 2]), ("negated", INT32, [2])],
)
save(
    "reshape",
    [node("Reshape", ["data", "size"], ["reshaped"])],
    [("data", FLOAT, [6]), ("size", INT64, [2])],
    [("reshaped", FLOAT, [None, None])],
)
save(
    "sum",
    [node("ReduceSum", ["data", "axes"], ["total"], keepdims=0)],
    [("data", FLOAT, [2, 2]), ("axes", INT64, [1])],
    [("total", FLOAT, [2])],
)
save(
    "nonzero",
    [node("NonZero", ["x"], ["places"])],
    [("x", FLOAT, [4])],
    [("places", INT64, [1, None])],
)
save("rankless", [node("Neg", ["x"], ["y"])], [("x", FLOAT, None)], [("y", FLOAT, None)])
save(
    "names",
    [node("Neg", ['é "a",b=c'], ["back\\slash"], "line\nbreak\x1b[2J")],
    [('é "a",b=c', FLOAT, [None])],
    [("back\\slash", FLOAT, [None])],
)
attributes = {
    "scale": 0.5,
    "count": 7,
    "mode": "plain",
    "gains": [2.0, 0.25],
    "sizes": [8, 9],
    "words": ["a", "bc"],
    "offsets": helper.make_tensor("offsets", INT32, [2], [10, 20]),
}
save(
    "custom",
    [node("Affine", ["x", ""], ["y", "told"], domain="test", **attributes)],
    [("x", FLOAT, ["batch", 2])],
    [("y", FLOAT, ["batch", 2]), ("told", FLOAT, [4])],
    [("test", 3)],
)
save(
    "affine",
    [
        node("Gemm", ["x", "fc.weight", "fc.bias"], ["rows"]),
        node("Reshape", ["rows", "size"], ["y"]),
    ],
    [("x", FLOAT, ["batch", 2])],
    [("y", FLOAT, [None])],
    weights=[
        helper.make_tensor("fc.weight", FLOAT, [2, 2], [1, 0, 0, 1]),
        helper.make_tensor("fc.bias", FLOAT, [2], [0, 0]),
        helper.make_tensor("size", INT64, [1], [-1]),
    ],
)
