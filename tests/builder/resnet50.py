"""timm's ResNet-50 as an ONNX model, from its weights alone, and photographs prepared for it."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

BLOCKS = (3, 4, 6, 3)
SIZE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def make_model(weights):
    nodes = []

    def add(kind, name, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def normed(x, conv, norm, stride=1):
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def bottleneck(x, name, stride):
        y = add("Relu", f"{name}.act1", normed(x, f"{name}.conv1", f"{name}.bn1"))
        y = add("Relu", f"{name}.act2", normed(y, f"{name}.conv2", f"{name}.bn2", stride))
        y = normed(y, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in weights:
            x = normed(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add("Relu", f"{name}.act3", add("Add", f"{name}.sum", y, x))

    x = add("Relu", "act1", normed("input", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(BLOCKS, 1):
        for block in range(count):
            x = bottleneck(x, f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1)
    x = add("Flatten", "flatten", add("GlobalAveragePool", "pool", x))
    add("Gemm", "fc", x, "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("fc", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if value.ndim],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def photograph(name):
    """The middle of one of scikit-image's photographs, cropped as timm does for this model."""
    image = Image.open(Path(find_spec("skimage").origin).parent / "data" / name).convert("RGB")
    side = 0.95 * min(image.size)
    left, top = ((extent - side) / 2 for extent in image.size)
    image = image.resize((SIZE, SIZE), Image.BICUBIC, (left, top, left + side, top + side))
    pixels = (np.asarray(image) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)
