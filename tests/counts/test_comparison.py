"""How bench/counts.py judges counts."""

import tempfile
import unittest
from pathlib import Path

import counts

COMMITTED = {"a": (5, 1000, 0), "b": (1, 8, 1)}


class Comparison(unittest.TestCase):
    def test_equal_counts_pass(self):
        self.assertEqual(counts.verdict(COMMITTED, dict(COMMITTED)), "")

    def test_any_rise_fails_though_another_count_fell(self):
        for key, row in zip(counts.KEYS, [(6, 9, 0), (4, 1001, 0), (4, 9, 1)], strict=True):
            message = counts.verdict(COMMITTED, COMMITTED | {"a": row})
            self.assertIn(f"a: {key} rose", message)
            self.assertNotIn("--write", message)

    def test_a_fall_says_how_to_keep_it(self):
        message = counts.verdict(COMMITTED, COMMITTED | {"a": (5, 999, 0)})
        self.assertIn("a: bytes fell from 1,000 to 999", message)
        self.assertIn("scripts/counts --write", message)

    def test_a_new_or_missing_model_shows(self):
        message = counts.verdict(COMMITTED, {"a": COMMITTED["a"], "c": (1, 1, 0)})
        self.assertIn("b: is gone", message)
        self.assertIn("c: is new", message)

    def test_the_file_keeps_the_counts(self):
        with tempfile.TemporaryDirectory() as folder:
            counts.write(Path(folder, "counts.tsv"), COMMITTED)
            self.assertEqual(counts.read(Path(folder, "counts.tsv")), COMMITTED)


if __name__ == "__main__":
    unittest.main()
