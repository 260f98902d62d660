"""A definition of graphs.py as a PyTorch module, with the calls that its users would write."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from graphs import Definition, Net
from onnx import helper, numpy_helper
from torch import Tensor, nn

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Composites(Net):
    """Keeps whole what PyTorch has one call for. It draws the same weights as Net."""

    def dense(self, x: str, depth: int, columns: int) -> str:
        return self.op(
            "Dense", x, self.weights(depth, columns, fan_in=depth), self.weights(columns)
        )

    def silu(self, x: str) -> str:
        return self.op("Silu", x)

    def upsample(self, x: str, factor: int = 2, mode: str = "nearest") -> str:
        return self.op("Upsample", x, factor=factor, is_linear=int(mode == "linear"))

    def group_norm(self, x: str, c: int) -> str:
        return self.op("GroupNorm", x, self.weights(c), self.weights(c))

    def attend(self, q: str, k: str, v: str, depth: int, mask: str = "") -> str:
        return self.op("Attention", q, k, v, *([mask] if mask else []))


def conv(kind: str, x: Tensor, w: Tensor, bias: Tensor | None = None, **window: Any) -> Tensor:  # noqa: ANN401
    axes = x.dim() - 2
    options = {"stride": window.get("strides", 1), "padding": window.get("pads", [0] * axes)[:axes]}
    return getattr(F, f"{kind}{axes}d")(x, w, bias, **options, groups=window.get("group", 1))


def split(x: Tensor, sizes: list[int] | None = None, *, axis: int, num_outputs: int = 0) -> object:
    return x.split(sizes, axis) if sizes else x.chunk(num_outputs, axis)


def nms(boxes: Tensor, scores: Tensor, most: list[int], overlap: Tensor, least: Tensor) -> Tensor:
    from torchvision.ops import batched_nms

    corners = torch.cat(boxes[0].view(-1, 2, 2).aminmax(dim=1), dim=1)
    labels, rows = (scores[0] > least.item()).nonzero(as_tuple=True)
    kept = batched_nms(corners[rows], scores[0, labels, rows], labels, overlap.item())
    labels, order = labels[kept].sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(labels, labels)
    return torch.stack([0 * labels, labels, rows[kept[order]]], dim=1)[ranks < most[0]]


# Each takes its node's inputs and attributes. It does only what the benchmark's graphs ask of it.
CALLS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "ArgMax": lambda x, axis: x.argmax(axis, keepdim=True),
    "Attention": F.scaled_dot_product_attention,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": partial(conv, "conv"),
    "ConvTranspose": partial(conv, "conv_transpose"),
    "CumSum": lambda x, axis: x.cumsum(axis, dtype=torch.float32),
    "Dense": lambda x, w, bias: F.linear(x, w.t(), bias),
    "Div": torch.div,
    "Expand": lambda x, shape: x.expand(shape),
    "Gelu": F.gelu,
    "GlobalAveragePool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "GridSample": lambda x, grid: F.grid_sample(x.float(), grid, align_corners=False).to(x.dtype),
    "GroupNorm": lambda x, scale, shift: F.group_norm(x, 32, scale, shift),
    "InstanceNormalization": lambda x, scale, shift: F.instance_norm(x, weight=scale, bias=shift),
    "LayerNormalization": lambda x, scale, shift: F.layer_norm(x, scale.shape, scale, shift),
    "LeakyRelu": F.leaky_relu,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides=1, pads=(0, 0): F.max_pool2d(
        x, kernel_shape, strides, pads[:2]
    ),
    "Mul": torch.mul,
    "NonMaxSuppression": nms,
    "NonZero": lambda x: x.nonzero().t(),
    "ReduceSum": lambda x, axes=(0, 1): x.sum(axes, keepdim=True, dtype=torch.float32),
    "Relu": F.relu,
    "Reshape": lambda x, shape: x.reshape([size or x.shape[i] for i, size in enumerate(shape)]),
    "ScatterElements": lambda x, rows, updates, reduction: x.scatter_add(0, rows, updates),
    "ScatterND": lambda x, places, updates: x.index_put(places.unbind(1), updates),
    "Sigmoid": torch.sigmoid,
    "Silu": F.silu,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": split,
    "Sub": torch.sub,
    "TopK": lambda x, count: tuple(x.topk(count[0])),
    "Transpose": lambda x, perm=(1, 0): x.permute(perm),
    "Upsample": lambda x, factor, is_linear: F.interpolate(
        x, scale_factor=factor, mode="bilinear" if is_linear else "nearest"
    ),
}


class Lstm(nn.Module):
    """Bidirectional, from ONNX's weights, whose gates are in another order."""

    def __init__(self, w: np.ndarray, r: np.ndarray, biases: np.ndarray) -> None:
        super().__init__()
        self.lstm = nn.LSTM(w.shape[2], r.shape[2], bidirectional=True)
        sources = [x for side in (0, 1) for x in (w[side], r[side], *np.split(biases[side], 2))]
        for parameter, source in zip(self.lstm.parameters(), sources, strict=True):
            entry, output, forget, cell = np.split(source, 4)
            parameter.data = torch.tensor(np.concatenate([entry, forget, cell, output]))

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0].unflatten(2, (2, -1)).transpose(1, 2)


def dequantized(
    codes: np.ndarray, scales: np.ndarray, axis: int, block_size: int = 1
) -> np.ndarray:
    return codes.astype(np.float32) * np.repeat(scales, block_size, axis if scales.ndim > 1 else 0)


class Graph(nn.Module):
    """Quantized weights are widened beforehand. Integer constants are Python's numbers."""

    def __init__(self, define: Definition, device: str, may_narrow: bool = True) -> None:
        super().__init__()
        net = Composites()
        outputs = define(net)
        self.outputs = [outputs] if isinstance(outputs, str) else outputs
        self.is_strict = "--no-tf32" in net.flags
        self.waits = any(node.op_type.startswith("Non") for node in net.graph.node)
        narrow = torch.float16 if may_narrow and "--fp16" in net.flags else torch.float32

        def placed(values: np.ndarray, narrows: bool, is_image: bool) -> Tensor:
            tensor = torch.tensor(values, device=device, dtype=narrow if narrows else None)
            return tensor.to(memory_format=FORMATS[values.ndim]) if is_image else tensor

        self.feed = {}
        for name, values in net.feed.items():
            is_image = f"{name}:fp16:nhwc" in net.flags
            self.feed[name] = placed(values, is_image or f"{name}:fp16" in net.flags, is_image)
        self.names = list(self.feed)
        constants = {each.name: numpy_helper.to_array(each) for each in net.graph.initializer}
        self.steps: list[tuple[Callable[..., Any], list[str], list[str]]] = []
        for node in net.graph.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            inputs, results = list(node.input), list(node.output)
            if node.op_type == "DequantizeLinear":
                constants[results[0]] = dequantized(*map(constants.pop, inputs), **attributes)
            elif node.op_type == "LSTM":
                self.lstm = Lstm(*map(constants.pop, inputs[1:])).to(device, narrow)
                self.steps.append((self.lstm, inputs[:1], results))
            else:
                self.steps.append((partial(CALLS[node.op_type], **attributes), inputs, results))
        self.numbers = {k: v.tolist() for k, v in constants.items() if v.dtype == np.int64}
        self.weights = [name for name in constants if name not in self.numbers]
        for name in self.weights:
            weights = placed(constants[name], True, constants[name].ndim in FORMATS)
            self.register_parameter(name, nn.Parameter(weights, requires_grad=False))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        values = {name: getattr(self, name) for name in self.weights}
        values.update(self.numbers)
        values.update(zip(self.names, inputs, strict=True))
        for call, operands, results in self.steps:
            found = call(*[values[name] for name in operands])
            values.update(zip(results, found if len(results) > 1 else [found], strict=True))
        return [values[name] for name in self.outputs]
