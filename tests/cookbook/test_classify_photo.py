"""classify_photo gives PyTorch's top five, and explains what is wrong with a bad file.

    test_classify_photo.py PROGRAM MadeUp|Photographs

Photographs needs requirements.txt, and exits with 77, which counts as skipped, if the weights
cannot be downloaded.
"""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

import made_up

PROGRAM = sys.argv.pop(1)
PYTORCH = json.loads(Path(__file__).with_name("top_five.json").read_text())


class Case(unittest.TestCase):
    def assert_top_five(self, files, expected, share):
        text = subprocess.run(
            [PROGRAM, *files], check=True, stdout=subprocess.PIPE, text=True
        ).stdout
        print(text)
        got = {index: float(p) / 100 for p, index in re.findall(r"([\d.]+)%  class +(\d+)", text)}
        self.assertEqual(list(got), list(expected))
        for index, probability in expected.items():
            self.assertAlmostEqual(got[index], probability, delta=share * probability + 2e-6)
        return text

    def assert_refused(self, files, message):
        result = subprocess.run([PROGRAM, *files], capture_output=True, text=True)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn(message, result.stderr)


class MadeUp(Case):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        cls.header, cls.data = made_up.weights()
        cls.weights = cls.write("weights", made_up.safetensors(cls.header, cls.data))
        cls.picture = cls.write("a picturé.png", made_up.png(8, 8, 3))

    @classmethod
    def write(cls, name, contents):
        (cls.folder / name).write_bytes(contents)
        return cls.folder / name

    def test_pictures_get_pytorchs_top_five_by_name(self):
        labels = {"id2label": {i: f"thing {i}" for i in range(1000)}}
        names = self.write("names", json.dumps(labels).encode())
        for name, size in made_up.PICTURES.items():
            with self.subTest(name):
                expected = PYTORCH["made_up"][name]
                files = [self.weights, self.write(name, made_up.png(*size)), names]
                text = self.assert_top_five(files, expected, 5e-3)
                self.assertEqual(re.findall(r"thing (\d+)", text), list(expected))

    def test_bad_pictures_and_names_are_refused(self):
        for contents, message in [
            (b"", "bad: it is not a JPEG or PNG"),
            (b"GIF89a" + bytes(40), "bad: it is not a JPEG or PNG"),
            (made_up.png(50, 50, 3)[:200], "bad: it is damaged"),
            (b"\xff\xd8\xff\xe0\x00\x10JFIF", "bad: it is damaged"),
            (made_up.png(1, 5000, 1), "bad: it is too narrow"),
        ]:
            self.assert_refused([self.weights, self.write("bad", contents)], message)
        self.assert_refused([self.weights, self.folder / "absent"], "absent: No such file")
        self.assert_refused([self.weights, self.folder], "not a plain file")
        for contents in [b"", b"tench\ngoldfish\n", b'{"id2label": {"0": "cat"}}']:
            self.assert_refused([self.weights, self.picture, self.write("bad", contents)], "id2l")

    def test_bad_weights_are_refused(self):
        def first_layer(**changes):
            header = {"conv1.weight": self.header["conv1.weight"] | changes}
            return made_up.safetensors(header, b"")

        for contents, message in [
            (b"", "bad: it is not a safetensors file"),
            (b"\xff" * 64, "bad: it is not a safetensors file"),
            (first_layer()[:30], "cut short"),
            (first_layer(), '"conv1.weight" ends after the file does'),
            (made_up.safetensors({}, b""), '"conv1.weight" is missing'),
            (first_layer(dtype="F16"), "is not float32"),
            (first_layer(shape=[64, 3, 3, 3]), "has the wrong shape"),
            (first_layer(data_offsets=[0, 4]), "offsets that do not fit"),
            (first_layer(data_offsets=[-37632, 0]), "offsets that do not fit"),
            (first_layer(data_offsets="none"), "offsets that do not fit"),
            (made_up.safetensors(self.header, b"\xff" * 4 + self.data[4:]), "not finite"),
        ]:
            self.assert_refused([self.write("bad", contents), self.picture], message)


class Photographs(Case):
    def test_photographs_get_pytorchs_top_five(self):
        folder = Path(find_spec("skimage").origin).parent / "data"
        for name, expected in PYTORCH["photographs"].items():
            with self.subTest(name):
                # JPEG decoders may differ by a step or two in a pixel.
                share = 0.1 if name.endswith(".jpg") else 0.01
                self.assert_top_five([WEIGHTS, folder / name, NAMES], expected, share)


def download(repository, name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, name)
    except OSError as error:
        print(f"skipped: cannot download {repository}: {error}")
        sys.exit(77)


if __name__ == "__main__":
    if "Photographs" in sys.argv:
        WEIGHTS = download("timm/resnet18.a1_in1k", "model.safetensors")
        NAMES = download("microsoft/resnet-50", "config.json")
    unittest.main()
