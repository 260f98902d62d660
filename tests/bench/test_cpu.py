"""bench/cpu.py, on the cases that need no PyTorch. No time is judged."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


class Detectors(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)
        for name in ("docs/performance.md", "README.md", "bench/results/unrecorded.csv"):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.root / name)
        self.results = self.root / "bench/results/cpu.json"

    def measure(self, *cases):
        line = [sys.executable, "-B", ROOT / "bench/cpu.py", "--netbuild", os.environ["NETBUILD"]]
        line += ["--rounds=1", "--seconds=0.01", "--keep", self.root / "models"]
        line += ["--write", "--root", self.root, *cases]
        return subprocess.run(line, capture_output=True, text=True)

    def test_the_cases_find_something_are_right_and_reach_the_manual(self):
        done = self.measure("yolo_nms", "nms", "roi_align", "roi_align_adaptive")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        cases = json.loads(self.results.read_text())["cases"]
        self.assertTrue(100 < cases["yolo_nms"]["rows"] < 300)
        self.assertTrue(500 < cases["nms"]["rows"] < 8000)
        manual = (self.root / "docs/performance.md").read_text(encoding="utf-8")
        ratio = cases["nms"]["ms"] / cases["nms"]["peer_ms"]
        self.assertRegex(manual, rf"\| nms \|.* \| {ratio:.2f}(, missed)? \|\n")
        self.assertRegex(manual, r"\| rt_detr \|.* \| not measured \|\n")

    def test_detections_may_swap_but_not_differ(self):
        self.assertEqual(self.measure("nms").returncode, 0)
        path = self.root / "models/nms/expected.npz"
        rows = np.load(path)["arr_0"]
        np.savez(path, rows[::-1])
        self.assertEqual(self.measure("nms").returncode, 0)
        self.results.unlink()
        rows[0] = rows[1]
        np.savez(path, rows)
        done = self.measure("nms")
        self.assertEqual((done.returncode, self.results.exists()), (1, False))
        self.assertIn("WRONG", done.stdout)

    def test_no_output_passes_against_a_nan(self):
        self.assertEqual(self.measure("roi_align").returncode, 0)
        path = self.root / "models/roi_align/expected.npz"
        np.savez(path, np.full_like(np.load(path)["arr_0"], np.nan))
        done = self.measure("roi_align")
        self.assertEqual(done.returncode, 1)
        self.assertIn("WRONG", done.stdout)


if __name__ == "__main__":
    unittest.main()
