"""Weights for ResNet-18 and pictures that are the same on every machine, from Python alone."""

import json
import math
import random
import struct
import zlib
from array import array

# Width, height, and 1, 3 or 4 channels: one shrinks, one grows, and one has its odd pixel to crop.
PICTURES = {"wide.png": (611, 300, 3), "small.png": (40, 57, 1), "clear.png": (235, 237, 4)}


def resnet18_shapes():
    shapes = {"fc.weight": [1000, 512], "fc.bias": [1000]}

    def convolution(layer, norm, maps, channels, window):
        shapes[f"{layer}.weight"] = [maps, channels, window, window]
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{part}"] = [maps]

    convolution("conv1", "bn1", 64, 3, 7)
    channels = 64
    for index in range(8):
        block, maps = f"layer{index // 2 + 1}.{index % 2}", 64 << index // 2
        convolution(f"{block}.conv1", f"{block}.bn1", maps, channels, 3)
        convolution(f"{block}.conv2", f"{block}.bn2", maps, maps, 3)
        if maps != channels:
            convolution(f"{block}.downsample.0", f"{block}.downsample.1", maps, channels, 1)
        channels = maps
    return shapes


def tensor(name, shape, generator):
    """Its values repeat with a prime period, which makes millions of them quickly."""
    count = math.prod(shape)
    limit = 0.2 if len(shape) == 1 else math.sqrt(4 * shape[0] / count)
    middle = len(shape) == 1 and name.endswith(("weight", "var"))
    values = (middle + limit * (2 * generator.random() - 1) for _ in range(min(count, 10007)))
    period = array("f", values)
    return (period * (count // len(period) + 1))[:count].tobytes()


def weights():
    """The header and the data of a safetensors file."""
    generator, header, data = random.Random(1), {}, bytearray()
    for name, shape in resnet18_shapes().items():
        start = len(data)
        data += tensor(name, shape, generator)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    return header, data


def safetensors(header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)  # so that no float is aligned
    return struct.pack("<Q", len(text)) + text + data


def png(width, height, channels):
    """Rings that get finer outward, which a resize that does not antialias gets wrong."""
    rows = bytearray()
    for y in range(height):
        rows.append(0)
        rows += bytes(
            (x * x + y * y) // (3 + 20 * c) % 256 for x in range(width) for c in range(channels)
        )
    color = {1: 0, 3: 2, 4: 6}[channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, color, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
