"""Networks with what the benchmark's lack: joins, resizes, deconvolutions and group norms."""

import numpy as np
from graphs import Definition, Net


def detector(n: Net, batch: int) -> str:
    """The layers of YOLOv8n at 640 by 640, with its decoding."""

    def conv(x: str, c: int, maps: int, k: int = 3, s: int = 1) -> str:
        return n.silu(n.conv(x, c, maps, k, s))

    def join(*parts: str, axis: int = 1) -> str:
        return n.op("Concat", *parts, axis=axis)

    def stage(x: str, c: int, maps: int, count: int = 1, adds: bool = False) -> str:
        half = maps // 2
        parts = n.many(2, "Split", conv(x, c, maps, 1), axis=1, num_outputs=2)
        for _ in range(count):
            y = conv(conv(parts[-1], half, half), half, half)
            parts.append(n.op("Add", parts[-1], y) if adds else y)
        return conv(join(*parts), half * len(parts), maps, 1)

    def head(x: str, c: int, maps: int) -> str:
        return n.conv(conv(conv(x, c, maps), maps, maps), maps, maps, 1)

    x, levels = conv(n.image(batch, 3, 640, 640), 3, 16, s=2), []
    for c, count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(x := stage(conv(x, c // 2, c, s=2), c, c, count, True))
    pools = [conv(x, 256, 128, 1)]
    for _ in range(3):
        pools.append(n.op("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    top = conv(join(*pools), 512, 256, 1)
    middle = stage(join(n.upsample(top), levels[2]), 384, 128)
    fine = stage(join(n.upsample(middle), levels[1]), 192, 64)
    medium = stage(join(conv(fine, 64, 64, s=2), middle), 192, 128)
    coarse = stage(join(conv(medium, 128, 128, s=2), top), 384, 256)
    scales = ((fine, 64), (medium, 128), (coarse, 256))
    rows = [n.reshape(join(head(x, c, 64), head(x, c, 80)), batch, 144, -1) for x, c in scales]
    bins, classes = n.many(2, "Split", join(*rows, axis=2), n.constant([64, 80]), axis=1)
    bins = n.op("Transpose", n.reshape(bins, batch, 4, 16, 8400), perm=[0, 2, 1, 3])
    sides = n.op("Conv", n.op("Softmax", bins, axis=1), n.real(np.arange(16).reshape(1, 16, 1, 1)))
    low, high = n.many(2, "Split", n.reshape(sides, batch, 4, 8400), axis=1, num_outputs=2)
    cells = np.hstack([np.indices((side, side))[::-1].reshape(2, -1) for side in (80, 40, 20)])
    anchors, strides = n.real([cells + 0.5]), n.real([np.repeat([8, 16, 32], [6400, 1600, 400])])
    low, high = n.op("Sub", anchors, low), n.op("Add", anchors, high)
    boxes = join(n.op("Div", n.op("Add", low, high), n.real(2)), n.op("Sub", high, low))
    return n.narrow(join(n.op("Mul", boxes, strides), n.op("Sigmoid", classes)))


def unet(n: Net) -> str:
    """The classic one, at 512 by 512."""

    def twice(x: str, c: int, maps: int) -> str:
        return n.op("Relu", n.conv(n.op("Relu", n.conv(x, c, maps, 3)), maps, maps, 3))

    x, skips = twice(n.image(1, 3, 512, 512), 3, 64), []
    for c in (64, 128, 256, 512):
        skips.append(x)
        x = twice(n.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), c, 2 * c)
    for c in (512, 256, 128, 64):
        x = twice(n.op("Concat", skips.pop(), n.deconv(x, 2 * c, c, 2, 2), axis=1), 2 * c, c)
    return n.nhwc(n.conv(x, 64, 2, 1))


def diffusion_block(n: Net) -> str:
    """A residual block and a transformer from the finest level of Stable Diffusion 1.5."""
    x, time, prompt = n.image(2, 320, 64, 64), n.input(2, 1280), n.input(2, 77, 768)
    y = n.conv(n.silu(n.group_norm(x, 320)), 320, 320, 3)
    y = n.op("Add", y, n.reshape(n.dense(n.silu(time), 1280, 320), 2, 320, 1, 1))
    x = n.op("Add", x, n.conv(n.silu(n.group_norm(y, 320)), 320, 320, 3))
    y = n.op("Transpose", n.conv(n.group_norm(x, 320), 320, 320, 1), perm=[0, 2, 3, 1])
    y = n.reshape(y, 2, 4096, 320)
    z = n.layer_norm(y, 320)
    y = n.op("Add", y, n.attention(z, z, 320, 320, 8))
    y = n.op("Add", y, n.attention(n.layer_norm(y, 320), prompt, 320, 768, 8))
    z, gate = n.many(2, "Split", n.dense(n.layer_norm(y, 320), 320, 2560), axis=2, num_outputs=2)
    y = n.op("Add", y, n.dense(n.op("Mul", z, n.op("Gelu", gate)), 1280, 320))
    y = n.op("Transpose", n.reshape(y, 2, 64, 64, 320), perm=[0, 3, 1, 2])
    return n.nhwc(n.op("Add", x, n.conv(y, 320, 320, 1)))


NETWORKS: dict[str, Definition] = {
    "diffusion_block": diffusion_block,
    "unet": unet,
    "yolo_1": lambda n: detector(n, 1),
    "yolo_32": lambda n: detector(n, 32),
}
