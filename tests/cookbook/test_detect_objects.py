"""test_detect_objects.py PROGRAM cpu|cuda: the recipe, on a detector and frames made here.

The detector looks at cells of 8x8 pixels. Class 0 is a red one, and class 1 a blue one. Each cell
proposes its own box, and a worse, smaller one that suppression has to take away.
"""

import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, TARGET = sys.argv[1:]
HEIGHT, WIDTH, CELL = 48, 64, 8
RED, BLUE = b"\xff\0\0", b"\0\0\xff"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def message(*fields):
    """Protocol buffers' encoding of pairs of a field's number and its value."""
    out = b""
    for number, value in fields:
        if isinstance(value, int):
            out += varint(number * 8) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            out += varint(number * 8 + 2) + varint(len(data)) + data
    return out


def node(operator, inputs, output, **attributes):
    fields = [*((1, name) for name in inputs), (2, output), (4, operator)]
    for name, value in attributes.items():
        values = [(3, value), (20, 2)] if isinstance(value, int) else [(8, v) for v in value]
        kind = [] if isinstance(value, int) else [(20, 7)]
        fields.append((5, message((1, name), *values, *kind)))
    return 1, message(*fields)


def weights(name, shape, values, code="f"):
    data = struct.pack(f"<{len(values)}{code}", *values)
    return 5, message(*((1, d) for d in shape), (2, {"f": 1, "q": 7}[code]), (8, name), (9, data))


def detector(shape):
    cells = [(x, y) for y in range(0, HEIGHT, CELL) for x in range(0, WIDTH, CELL)]
    boxes = [(x + CELL / 2, y + CELL / 2, w, CELL) for w in (CELL, CELL - 2) for x, y in cells]
    colors = [(1, -1, 0), (0, -1, 1), (0.9, -0.9, 0), (0, -0.9, 0.9)]
    kernel = [v / CELL**2 for i in (0, 2, 1, 3) for v in colors[i] for _ in range(CELL**2)]
    extents = [(1, message((2 if isinstance(d, str) else 1, d))) for d in shape]
    kind = message((1, message((1, 1), (2, message(*extents)))))
    graph = message(
        node("Conv", ["images", "kernel"], "maps", strides=[CELL, CELL]),
        node("Reshape", ["maps", "shape"], "scores"),
        node("Concat", ["boxes", "scores"], "output0", axis=1),
        weights("kernel", [4, 3, CELL, CELL], kernel),
        weights("shape", [3], [1, 2, -1], "q"),
        weights("boxes", [1, 4, len(boxes)], [box[i] for i in range(4) for box in boxes]),
        (11, message((1, "images"), (2, kind))),
        (12, message((1, "output0"))),
    )
    return message((1, 8), (7, graph), (8, message((2, 17))))


def frame(height, width, objects):
    pixels = bytearray(3 * height * width)
    for color, (left, top, right, bottom) in objects:
        for y in range(top, bottom):
            pixels[3 * (y * width + left) : 3 * (y * width + right)] = color * (right - left)
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({height}, {width}, 3), }}"
    return b"\x93NUMPY\1\0" + struct.pack("<H", 118) + f"{header:117}\n".encode() + pixels


# Each object covers one cell, once its frame is scaled and centered.
FRAMES = [
    (128, 256, [(RED, (32, 0, 64, 32)), (BLUE, (224, 96, 256, 128))]),  # a quarter, 8 from the top
    (144, 48, [(BLUE, (24, 48, 48, 72))]),  # a third, 24 from the left
    (24, 32, [(RED, (12, 8, 16, 12))]),  # twice the size, with no margin
    (38, 64, [(RED, (0, 0, 8, 3))]),  # 5 from the top, so the cell's box is cut
    (1, 300, []),
]
LINE = re.compile(r"class (\d), score ([\d.]+), from \((.*), (.*)\) to \((.*), (.*)\)")


class DetectObjects(unittest.TestCase):
    def detect(self, shape, frames, *flags):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "detector.onnx").write_bytes(detector(shape))
        paths = [folder / f"{i}.npy" for i in range(len(frames))]
        for path, description in zip(paths, frames, strict=True):
            path.write_bytes(frame(*description))
        command = [PROGRAM, "--level", "0", *flags, folder / "detector.onnx", *paths]
        return subprocess.run(command, capture_output=True, text=True)

    def test_boxes_are_in_each_frames_own_pixels(self):
        done = self.detect(["batch", 3, HEIGHT, WIDTH], FRAMES, "--largest", "300")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertTrue(TARGET == "cpu" or "on the GPU" in done.stdout, done.stdout)
        for text, (_, _, objects) in zip(done.stdout.split(" found\n")[1:], FRAMES, strict=True):
            found = sorted((int(m[0]), tuple(map(float, m[2:]))) for m in LINE.findall(text))
            self.assertEqual(found, [([RED, BLUE].index(c), box) for c, box in objects], text)
        self.assertEqual([m[1] for m in LINE.findall(done.stdout)[:3]], ["1.00"] * 3)

    def test_what_does_not_fit_is_refused(self):
        for shape, flags, words in [
            ([1, 1, HEIGHT, WIDTH], [], 'input "images" has the shape [1,1,48,64]'),
            ([3, HEIGHT, WIDTH], [], "of rank 4"),
            ([1, 3, HEIGHT, WIDTH], ["--largest", "255"], "raise --largest"),
        ]:
            done = self.detect(shape, FRAMES[:1], *flags)
            self.assertEqual((done.returncode, words in done.stderr), (1, True), done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
