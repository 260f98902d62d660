"""PaddlePaddle models, through paddle2onnx. See converter_cases.py."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import paddle
import paddle2onnx
from converter_cases import Exported, Feeds, main, model, noise, noises, tokens, varying_axes
from paddle import Tensor, nn
from paddle.nn import functional
from paddle.vision import models, ops

IMAGES = ((2, 3, 64, 48), (1, 3, 37, 75))


class Network(nn.Layer):
    def __init__(self, function: Callable[..., Any], parts: list[Any]) -> None:
        super().__init__()
        self.function, self.parts = function, nn.LayerList(parts)

    def forward(self, x: Tensor) -> object:
        return self.function(x)


def convert(function: Callable[..., Any], parts: list[Any], feeds: Feeds) -> Exported:
    """`parts` are the layers that the function calls."""
    network = Network(function, parts)
    network.eval()
    spec = paddle.static.InputSpec(varying_axes(feeds)[0], str(feeds[0][0].dtype), "x")
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(network, f"{folder}/model", [spec])
        files = [f"{folder}/model.{ending}" for ending in ("json", "pdiparams", "onnx")]
        paddle2onnx.export(*files, opset_version=16, optimize_tool="None")
        return onnx.load(files[2]), feeds


@model
def paddle_mobilenet_v3() -> Exported:
    network = models.MobileNetV3Small(0.35, num_classes=10)
    return convert(network, [network], noises(*IMAGES))


@model
def paddle_text_recognizer() -> Exported:
    stem = nn.Sequential(
        nn.Conv2D(3, 8, 3, (2, 1), "SAME"), nn.BatchNorm2D(8), nn.Hardswish(), nn.MaxPool2D(2)
    )
    lstm, gru = nn.LSTM(8, 6, 2, direction="bidirect"), nn.GRU(12, 7)

    def forward(images: Tensor) -> tuple[Tensor, Tensor]:
        x = functional.adaptive_avg_pool2d(stem(images), 1) + stem(images).mean(2, keepdim=True)
        scores = functional.softmax(gru(lstm(x.squeeze(2).transpose([0, 2, 1]))[0])[0])
        return scores, scores.argmax(-1)

    return convert(forward, [stem, lstm, gru], noises((2, 3, 8, 20), (1, 3, 8, 33)))


@model
def paddle_ernie() -> Exported:
    words, places = nn.Embedding(50, 16, padding_idx=0), nn.Embedding(32, 16)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu"), 2)

    def forward(ids: Tensor) -> Tensor:
        ones = paddle.ones_like(ids)
        mask = (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        return encoder(words(ids) + places(ones.cumsum(1) - ones), mask)[:, 0].tanh()

    feeds = [[tokens(2, 7, np.int64)], [tokens(3, 12, np.int64)]]
    return convert(forward, [words, places, encoder], feeds)


@model
def paddle_flow_segmenter() -> Exported:
    down, flow = nn.Conv2D(3, 8, 3, 2, 1), nn.Conv2D(8, 2, 3, padding=1)
    norm, up = nn.InstanceNorm2D(8), nn.Conv2DTranspose(8, 8, 2, 2)

    def forward(images: Tensor) -> Tensor:
        x = norm(down(images))
        height, width = paddle.shape(x)[2], paddle.shape(x)[3]
        rows, columns = ((paddle.arange(n) / n * 2 - 1).astype("float32") for n in (height, width))
        rows, columns = rows.unsqueeze(1).tile([1, width]), columns.expand([height, width])
        grid = paddle.stack([columns, rows], -1) + flow(x).transpose([0, 2, 3, 1]) / 9
        x = functional.pixel_shuffle(up(functional.grid_sample(x, grid)), 2)
        return functional.interpolate(x, paddle.shape(images)[2:], mode="bilinear")

    return convert(forward, [down, flow, norm, up], noises(*IMAGES))


@model
def paddle_yolo() -> Exported:
    trunk = nn.Conv2D(3, 14, 8, 8)

    def forward(images: Tensor) -> tuple[Tensor, Tensor]:
        size = paddle.shape(images)[2:].astype("int32").unsqueeze(0)
        boxes, scores = ops.yolo_box(trunk(images), size, [10, 13, 16, 30], 2, 0.1, 8)
        scores = scores.transpose([0, 2, 1])
        found = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.5, 40, 12, 0.4, False, 1.0, -1)
        return found[0], found[2]

    return convert(forward, [trunk], [[noise(1, 3, 64, 64)], [noise(1, 3, 40, 40)]])


if __name__ == "__main__":
    paddle.seed(0)
    main()
