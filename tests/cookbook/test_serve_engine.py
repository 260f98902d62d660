"""serve_engine answers good requests, refuses bad ones, and stops in good order.

test_serve_engine.py PROGRAM NETBUILD TARGET
"""

import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, NETBUILD, TARGET = sys.argv[1:]
DIGITS = Path(__file__).parents[2] / "cookbook/digits"


class Serving(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.engine = Path(folder.name) / "digits.engine"
        command = [NETBUILD, "build", DIGITS / "model.onnx", "-o", cls.engine, "--self-test"]
        for bound, batch in (("min", 1), ("opt", 2), ("max", 4)):
            command += [f"--{bound}-shapes", f"image:{batch}x1x8x8"]
        subprocess.run([*command, "--target", TARGET], check=True)

    def serve(self, status, *arguments):
        result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stderr if status else result.stdout

    def test_it_goes_on_after_a_batch_that_is_too_large(self):
        text = self.serve(0, "--threads", "3", "--requests", "20", self.engine)
        self.assertIn("passed its self-test", text)
        self.assertIn(f"batches of 1 to 4 on the {'GPU' if TARGET == 'cuda' else 'CPU'}", text)
        self.assertIn('Request 9 is refused: input "image"', text)
        self.assertIn("Answered 19 requests, and refused 1", text)

    def test_a_signal_stops_it_in_good_order(self):
        command = [PROGRAM, "--requests", "100000000", self.engine]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            next(line for line in server.stdout if line.startswith("Serving"))
            server.send_signal(signal.SIGTERM)
            self.assertIn("Answered", server.stdout.read())
        self.assertEqual(server.returncode, 0)

    def test_bad_files_are_named(self):
        cut = self.engine.with_name("cut.engine")
        cut.write_bytes(self.engine.read_bytes()[:-100])
        for path in (cut, cut.with_name("absent.engine"), DIGITS / "model.onnx"):
            self.assertRegex(self.serve(1, path), f"cannot serve: .*{path.name}")

    def test_wrong_usage_is_explained(self):
        self.assertIn("usage: ", self.serve(2))
        self.assertIn("--threads", self.serve(2, "--workers", "2", self.engine))
        for count in ("0", "2x", ""):
            self.assertIn("has to be 1 to 64", self.serve(2, "--threads", count, self.engine))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
