"""How bench/rules.py judges a step."""

import unittest

import rules


def faults(name="net", kind="conv", tactic="gemm", operations=0, size=0, blocks=(132,)):
    step = {"kind": kind, "tactics": [tactic, "generated"], "operations": operations, "bytes": size}
    return list(rules.broken(name, step | {"launches": [{"blocks": n} for n in blocks]}))


class Rules(unittest.TestCase):
    def test_a_large_product_needs_a_tuned_kernel(self):
        for kind in ("conv", "matmul", "attention"):
            plain = {"kind": kind, "tactic": "generated"}
            self.assertEqual(faults(**plain, operations=1e8 + 1), ["has no tuned kernel"])
            self.assertEqual(faults(**plain, operations=1e8), [])
            self.assertEqual(faults(kind=kind, operations=1e9), [])
        self.assertEqual(faults(kind="region", tactic="generated", operations=1e9), [])

    def test_a_large_step_needs_one_wide_launch(self):
        self.assertEqual(faults(size=5e6, blocks=(2, 63)), ["moves 5 MB with 63 blocks"])
        self.assertEqual(faults(size=4e6, blocks=(2,)), [])
        for blocks in ((2, 64), (2, None), ()):
            self.assertEqual(faults(size=5e6, blocks=blocks), [])

    def test_an_exception_is_from_one_rule_only(self):
        both = {"tactic": "generated", "operations": 1e9, "size": 5e6, "blocks": (2,)}
        self.assertEqual(faults("lstm", **both), ["has no tuned kernel"])
        self.assertEqual(faults("attention_strict", **both), ["moves 5 MB with 2 blocks"])


if __name__ == "__main__":
    unittest.main()
