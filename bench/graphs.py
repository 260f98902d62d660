"""Writes ONNX models with seeded noise for weights, and ONNX Runtime's outputs for them."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from cases import TOLERANCES
from engines import Model, save_expected
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

Shape = Sequence[int | str]


class Net:
    """A graph under way. A tensor is its name. `c` counts a layer's input channels, `k` is its
    kernel's size, `s` its stride and `g` its groups."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="net")
        self.flags = ["--fp16"]  # of its build
        self.feed: dict[str, np.ndarray] = {}
        self.extents: dict[str, int] = {}  # of the named axes, in that feed
        self.random = np.random.default_rng(0)
        self.gain = 1.0  # of each convolution

    def given(self, values: np.ndarray, shape: Shape = (), name: str = "") -> str:
        """An input, and the values that it is run on."""
        name = name or f"x{len(self.graph.input)}"
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, kind, shape or values.shape))
        self.feed[name] = values
        return name

    def noise(self, extents: Sequence[int]) -> np.ndarray:
        values = self.random.standard_normal(extents, np.float32)
        return values.astype(np.float16).astype(np.float32)

    def input(self, *shape: int | str, form: str = "fp16", name: str = "") -> str:
        """By default it is float16, as a tensor inside a network would be. Float16 holds its values
        exactly, so that a sort or an argmax has one right answer."""
        extents = [self.extents[axis] if isinstance(axis, str) else axis for axis in shape]
        name = self.given(self.noise(extents), shape, name)
        if form:
            self.flags += ["--input-formats", f"{name}:{form}"]
        return name

    def image(self, *shape: int | str) -> str:
        return self.input(*shape, form="fp16:nhwc")

    def constant(self, values: ArrayLike, dtype: type = np.int64) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def real(self, values: ArrayLike) -> str:
        return self.constant(values, np.float32)

    def weights(self, *shape: int, fan_in: float = 100) -> str:
        return self.real(self.random.standard_normal(shape, np.float32) / math.sqrt(fan_in))

    def many(self, count: int, kind: str, *inputs: str, **attributes: object) -> list[str]:
        name = f"{kind}{len(self.graph.node)}"
        outputs = [f"{name}_{i}" for i in range(count)]
        self.graph.node.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        return self.many(1, kind, *inputs, **attributes)[0]

    def narrow(self, x: str, layout: str = "") -> str:
        """Has an output be float16."""
        self.flags += ["--output-formats", f"{x}:fp16{layout}"]
        return x

    def nhwc(self, x: str) -> str:
        return self.narrow(x, ":nhwc")

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape))

    def conv(self, x: str, c: int, maps: int, k: int, s: int = 1, g: int = 1, axes: int = 2) -> str:
        w = self.weights(maps, c // g, *[k] * axes, fan_in=c // g * k**axes / self.gain**2)
        window = {"strides": [s] * axes, "pads": [k // 2] * 2 * axes, "group": g}
        return self.op("Conv", x, w, self.weights(maps), **window)

    def deconv(self, x: str, c: int, maps: int, k: int, s: int, g: int = 1, axes: int = 2) -> str:
        w = self.weights(c, maps // g, *[k] * axes, fan_in=c // g)
        window = {"strides": [s] * axes, "pads": [(k - s) // 2] * 2 * axes, "group": g}
        return self.op("ConvTranspose", x, w, self.weights(maps), **window)

    def dense(self, x: str, depth: int, columns: int) -> str:
        product = self.op("MatMul", x, self.weights(depth, columns, fan_in=depth))
        return self.op("Add", product, self.weights(columns))

    def silu(self, x: str) -> str:
        return self.op("Mul", x, self.op("Sigmoid", x))

    def upsample(self, x: str, factor: int = 2, mode: str = "nearest") -> str:
        scales = self.real([1, 1, factor, factor])
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, "", scales, mode=mode, **nearest if mode == "nearest" else {})

    def group_norm(self, x: str, c: int) -> str:
        """In 32 groups, as PyTorch exports it."""
        ones, zeros = self.real(np.ones(32)), self.real(np.zeros(32))
        y = self.op("InstanceNormalization", self.reshape(x, 0, 32, -1), ones, zeros)
        y = self.op("Mul", self.op("Reshape", y, self.op("Shape", x)), self.weights(c, 1, 1))
        return self.op("Add", y, self.weights(c, 1, 1))

    def layer_norm(self, x: str, c: int) -> str:
        return self.op("LayerNormalization", x, self.weights(c), self.weights(c))

    def attend(self, q: str, k: str, v: str, depth: int, mask: str = "") -> str:
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", scores, self.real(depth**-0.5))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=-1)
        return self.op("MatMul", weights, v)

    def attention(
        self, x: str, context: str, c: int, other: int, heads: int, mask: str = ""
    ) -> str:
        def split(source: str, depth: int) -> str:
            parts = self.reshape(self.dense(source, depth, c), 0, 0, heads, c // heads)
            return self.op("Transpose", parts, perm=[0, 2, 1, 3])

        q, k, v = split(x, c), split(context, other), split(context, other)
        y = self.attend(q, k, v, c // heads, mask)
        return self.dense(self.reshape(self.op("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, c), c, c)


Definition = Callable[[Net], str | list[str]]  # it adds the layers, and gives the outputs


def model_of(net: Net, define: Definition) -> onnx.ModelProto:
    outputs = define(net)
    for output in [outputs] if isinstance(outputs, str) else outputs:
        net.graph.output.add(name=output)
    return helper.make_model(net.graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def write_data(folder: Path, feed: dict[str, np.ndarray], flags: list[str]) -> None:
    """Completes a folder that has model.onnx, with flags.json for the flags of its build."""
    import onnxruntime

    (folder / "flags.json").write_text(json.dumps(flags))
    for name, values in feed.items():
        np.save(folder / f"in_{name}.npy", values)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    save_expected(folder, session.run(None, feed))


def write(define: Definition, folder: Path) -> None:
    """A model's folder, as engines.py reads it."""
    net = Net()
    model = model_of(net, define)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    write_data(folder, net.feed, net.flags)


def read(folder: Path) -> Model:
    flags = json.loads((folder / "flags.json").read_text())
    return Model(folder, flags, TOLERANCES["fp16" if "--fp16" in flags else "fp32"])
