"""The layers of workloads.py at full size, with no need of PyTorch.

Batch norms are folded, as the exporter folds them. Layers that repeat share their weights, which
keeps the files small and changes no step.
"""

from collections.abc import Callable

import numpy as np
from graphs import Net

Activation = Callable[[str], str]


def relu(n: Net) -> Activation:
    return lambda x: n.op("Relu", x)


def relu6(n: Net) -> Activation:
    return lambda x: n.op("Clip", x, n.real(0), n.real(6))


def classify(n: Net, x: str, c: int) -> str:
    return n.narrow(n.dense(n.op("Flatten", n.op("GlobalAveragePool", x)), c, 1000))


def repeat(n: Net, count: int, x: str, block: Callable[[str], str]) -> str:
    """The copies of a block after the first read its constants."""
    first = len(n.graph.node)
    start, x = x, block(x)
    nodes, end = list(n.graph.node[first:]), x
    for _ in range(count - 1):
        names = {start: x}
        for node in nodes:
            copy = n.graph.node.add()
            copy.CopyFrom(node)
            copy.name = f"{node.op_type}{len(n.graph.node) - 1}"
            copy.input[:] = [names.get(name, name) for name in node.input]
            copy.output[0] = names[node.output[0]] = f"{copy.name}_0"
        x = names[end]
    return x


def resnet(n: Net, batch: int, counts: tuple[int, ...], has_bottlenecks: bool) -> str:
    act = relu(n)
    x, c = act(n.conv(n.image(batch, 3, 224, 224), 3, 64, 7, 2)), 64
    x = n.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(counts):
        width = 64 << stage
        maps = 4 * width if has_bottlenecks else width
        for block in range(count):
            s = 2 if stage and not block else 1
            if has_bottlenecks:
                y = act(n.conv(act(n.conv(x, c, width, 1)), width, width, 3, s))
                y = n.conv(y, width, maps, 1)
            else:
                y = n.conv(act(n.conv(x, c, width, 3, s)), width, width, 3)
            x, c = act(n.op("Add", y, x if c == maps else n.conv(x, c, maps, 1, s))), maps
    return classify(n, x, c)


def mobilenet_v1(n: Net, batch: int) -> str:
    act = relu6(n)
    x, c = act(n.conv(n.image(batch, 3, 224, 224), 3, 32, 3, 2)), 32
    for maps in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        s = 2 if 64 < maps != c else 1
        x, c = act(n.conv(act(n.conv(x, c, c, 3, s, c)), c, maps, 1)), maps
    return classify(n, x, c)


# Each stage's maps, blocks and first stride, and its window in EfficientNet.
STAGES = ((16, 1, 1, 3), (24, 2, 2, 3), (32, 3, 2, 3), (64, 4, 2, 3), (96, 3, 1, 3), (160, 3, 2, 3))
EFFICIENT_STAGES = (*STAGES[:2], (40, 2, 2, 5), (80, 3, 2, 3), (112, 3, 1, 5), (192, 4, 2, 5))


def inverted_residuals(n: Net, batch: int, is_efficientnet: bool) -> str:
    act = n.silu if is_efficientnet else relu6(n)
    x, c = act(n.conv(n.image(batch, 3, 224, 224), 3, 32, 3, 2)), 32
    for maps, count, stride, k in (
        *(EFFICIENT_STAGES if is_efficientnet else STAGES),
        (320, 1, 1, 3),
    ):
        for block in range(count):
            wide = c if maps == 16 else 6 * c
            y = x if wide == c else act(n.conv(x, c, wide, 1))
            y = act(n.conv(y, wide, wide, k, 1 if block else stride, wide))
            if is_efficientnet:
                means = n.op("ReduceMean", y, n.constant([2, 3]))
                gate = n.conv(act(n.conv(means, wide, c // 4, 1)), c // 4, wide, 1)
                y = n.op("Mul", y, n.op("Sigmoid", gate))
            y = n.conv(y, wide, maps, 1)
            x, c = n.op("Add", y, x) if block else y, maps
    return classify(n, act(n.conv(x, c, 1280, 1)), 1280)


def feed_forward(n: Net, x: str) -> str:
    return n.dense(n.op("Gelu", n.dense(x, 768, 3072)), 3072, 768)


def vit_b16(n: Net, batch: int) -> str:
    def block(x: str) -> str:
        y = n.layer_norm(x, 768)
        x = n.op("Add", x, n.attention(y, y, 768, 768, 12))
        return n.op("Add", x, feed_forward(n, n.layer_norm(x, 768)))

    image, w = n.image(batch, 3, 224, 224), n.weights(768, 3, 16, 16)
    x = n.reshape(n.op("Conv", image, w, n.weights(768), strides=[16, 16]), batch, 768, 196)
    token = n.op("Expand", n.weights(1, 1, 768), n.constant([batch, 1, 768]))
    x = n.op("Concat", token, n.op("Transpose", x, perm=[0, 2, 1]), axis=1)
    x = n.layer_norm(repeat(n, 12, n.op("Add", x, n.weights(1, 197, 768)), block), 768)
    return n.narrow(n.dense(n.op("Gather", x, n.constant(0), axis=1), 768, 1000))


def bert_base(n: Net, batch: int) -> str:
    def block(x: str) -> str:
        x = n.layer_norm(n.op("Add", n.attention(x, x, 768, 768, 12, mask), x), 768)
        return n.layer_norm(n.op("Add", feed_forward(n, x), x), 768)

    ids, is_kept = (n.given(np.ones((batch, 128), np.int64)) for _ in range(2))
    is_kept = n.op("Cast", n.reshape(is_kept, batch, 1, 1, 128), to=9)
    mask = n.op("Where", is_kept, n.real(0), n.real(np.finfo(np.float32).min))
    x = n.op("Add", n.op("Gather", n.weights(30522, 768), ids), n.weights(768))
    x = n.layer_norm(n.op("Add", x, n.weights(128, 768)), 768)
    return n.narrow(repeat(n, 12, x, block))


def mlp(n: Net, batch: int) -> str:
    return n.narrow(
        repeat(n, 20, n.input(batch, 1024), lambda x: n.op("Relu", n.dense(x, 1024, 1024)))
    )


def matmul_chain(n: Net, batch: int) -> str:
    def block(x: str) -> str:
        return n.op("Relu", n.op("MatMul", x, n.weights(2048, 2048)))

    return n.narrow(repeat(n, 400, n.input(batch, 2048), block))


def conv_relu(n: Net, batch: int, size: int, maps: int, k: int) -> str:
    """It takes and gives NCHW float32, as in the benchmark."""
    return n.op("Relu", n.conv(n.input(batch, 64, size, size, form=""), 64, maps, k))


STAND_INS: dict[str, Callable[[Net, int], str]] = {
    "resnet18": lambda n, batch: resnet(n, batch, (2, 2, 2, 2), False),
    "resnet50": lambda n, batch: resnet(n, batch, (3, 4, 6, 3), True),
    "mobilenet_v1": mobilenet_v1,
    "mobilenet_v2": lambda n, batch: inverted_residuals(n, batch, False),
    "efficientnet_b0": lambda n, batch: inverted_residuals(n, batch, True),
    "vit_b16": vit_b16,
    "bert_base": bert_base,
    "mlp": mlp,
    "matmul_chain": matmul_chain,
    "conv_upload_bound": lambda n, batch: conv_relu(n, batch, 256, 1, 3),
    "conv_compute_bound": lambda n, batch: conv_relu(n, batch, 128, 64, 9),
    "conv_download_bound": lambda n, batch: conv_relu(n, batch, 128, 256, 3),
}
