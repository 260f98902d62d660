"""The bundle's measure.py, with reduced models, on an emulated Hopper card."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import cases
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
NETWORKS = "resnet50", "mobilenet_v2", "bert_base"


def lay_out_bundle(bundle):
    """As scripts/gpu-bundle does, with the emulator's programs."""
    emulated = Path(os.environ["EMULATED_PROGRAMS"])
    (bundle / "bin").mkdir(parents=True)
    for name in ("copy_rate", "first_calls", "run_on_stream", "netbuild_default_carveout"):
        (bundle / "bin" / name).symlink_to(emulated / name)
    (bundle / "bin/netbuild").symlink_to(emulated / "netbuild_on_emulator")
    (bundle / "bin/test_conformance").symlink_to(os.environ["EMULATED_CONFORMANCE"])
    (bundle / "cookbook").mkdir()
    (bundle / "cookbook/generate_tokens").symlink_to(os.environ["EMULATED_RECIPE"])
    shutil.copytree(ROOT / "bench", bundle / "bench")
    shutil.copy(ROOT / "tests/gpu_bundle/run.sh", bundle)
    (bundle / "commit").write_text("abc1234\n")


class Rehearsal(unittest.TestCase):
    @classmethod
    def measure(cls, folder, *words, work="work", **variables):
        """The exit status, and each part's first line and records."""
        out = cls.scratch / folder
        line = [sys.executable, cls.scratch / "bundle/bench/measure.py", out, *words, "--reduced"]
        line += ["--level", "1", "--seconds", "900", "--work", cls.scratch / work]
        # NVIDIA's tools cannot watch the emulator, so any that this machine has are hidden.
        hidden = {"PATH": "/usr/bin:/bin", "CUDA_HOME": str(cls.scratch)}
        variables = os.environ | hidden | {"NETBUILD_EMULATED_CAPABILITY": "9.0"} | variables
        status = subprocess.run(line, env=variables).returncode
        parts = {}
        for path in out.glob("*.jsonl"):
            header, *records = map(json.loads, path.read_text().splitlines())
            parts[header["part"]] = header, {record["item"]: record for record in records}
        return status, parts

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.scratch = Path(scratch.name)
        lay_out_bundle(cls.scratch / "bundle")
        cls.status, cls.parts = cls.measure("out")

    def figures(self, part, name):
        return self.parts[part][1][name]["figures"]

    def test_all_passes_but_what_needs_pytorch_or_nvidias_tools(self):
        lacks = {"peer": "PyTorch", "ncu": "ncu is neither", "racecheck": "compute-sanitizer is"}
        for _, records in self.parts.values():
            for name, record in records.items():
                lack = lacks.get(name.split()[0])
                self.assertEqual(record["status"], "skipped" if lack else "passed", record)
                self.assertIn(lack or "", record.get("reason", ""))
        self.assertEqual(self.status, 0)

    def test_the_items_come_in_their_order(self):
        orders = {
            1: "machine test case profile",
            2: "machine untuned timed tuned carveout shapes startup",
            3: "machine peer again test ncu racecheck",
            **dict.fromkeys((4, 5, 6), "machine peer again"),
            7: "machine bandwidth untuned tuned",
        }
        for part, order in orders.items():
            kinds = dict.fromkeys(name.split()[0] for name in self.parts[part][1])
            self.assertEqual([kind for kind in kinds if kind != "export"], order.split())
        cases = [name for name in self.parts[1][1] if name.startswith("case")]
        self.assertEqual(cases[:2], ["case resnet50:32:int8", "case bert_base:32:fp8"])

    def test_each_part_says_what_it_ran_on(self):
        for part in range(1, 8):
            self.assertEqual(self.parts[part][0]["commit"], "abc1234")
            machine = self.figures(part, "machine")
            self.assertEqual(machine["card"]["compute_capability"], 9)
            self.assertEqual(machine["packages"]["numpy"], np.__version__)
        files = sorted(path.name for path in (self.scratch / "out").iterdir())
        self.assertEqual(files, [f"part{n}.{kind}" for n in "1234567" for kind in ("jsonl", "log")])

    def test_the_networks_are_tuned_timed_checked_and_profiled(self):
        for network in NETWORKS:
            got = self.figures(1, f"case {network}:1:fp16")
            self.assertGreater(got["ms"], 0)
            self.assertTrue(0 < got["error"] < 5e-3, got["error"])
            self.assertTrue(got["timing_cache"]["sections"][0]["problems"])
            profile = self.figures(1, f"profile {network}:1:fp16")["step_times"]
            self.assertEqual(len(profile["steps"]), len(got["plan"]["steps"]))
        int8, fp16 = (self.figures(1, f"case resnet50:32:{t}")["error"] for t in ("int8", "fp16"))
        self.assertGreater(int8, 2 * fp16)
        self.assertIn(" build ", (self.scratch / "out/part1.log").read_text())

    def test_the_second_part_has_its_figures(self):
        self.assertEqual(self.figures(2, "untuned unet")["level"], 0)
        self.assertGreater(self.figures(2, "timed unet")["ms"], 0)
        self.assertTrue(self.figures(2, "tuned unet")["bench"]["step_times"]["steps"])
        self.assertEqual(len(self.figures(2, "carveout mobilenet_v2:32:fp16")["default_ms"]), 2)
        self.assertGreater(len(self.figures(2, "shapes bert_base:1:fp16")["new_shapes"]), 3)
        steps = self.figures(1, "case bert_base:32:fp16")["plan"]["steps"]
        nodes = self.figures(2, "startup bert_base:32:fp16")["graph_nodes"]
        self.assertGreaterEqual(nodes["kernel"], len(steps))

    def test_networks_and_layers_are_tuned_and_checked_beside_the_peer(self):
        for part, name in ((4, "unet"), (5, "group_norm_unet"), (6, "dynamic_softmax")):
            got = self.figures(part, f"again {name}")
            self.assertTrue(got["level"] == 1 and got["ms"] > 0 and got["is_right"], got)
            self.assertIn(f"peer {name}", self.parts[part][1])

    def test_the_decoders_are_checked_timed_and_generate(self):
        bandwidth = self.figures(7, "bandwidth")["bytes_per_second"]
        for name in ("untuned llama_1b_fp16", "tuned llama_1b_int4"):
            got = self.figures(7, name)
            self.assertTrue(0 < got["error"] < 5e-3, got["error"])
            self.assertAlmostEqual(got["share"], got["bytes_per_second"] / bandwidth)
            self.assertGreater(got["tokens_per_second"], 0)
            self.assertEqual(len(got["bench"]["step_times"]["steps"]), len(got["plan"]["steps"]))

    def test_ncu_would_watch_netbuilds_own_kernels(self):
        for kernel in ("gemm", "depthwise"):
            [step] = self.figures(3, f"ncu {kernel}")["plan"]["steps"]
            self.assertIn(step["tactics"][0].split()[0], (kernel, "generated"))

    def test_a_part_reuses_what_is_there_and_works_alone_too(self):
        name, export = "again mobilenet_v2:1:fp16", "export mobilenet_v2-1-fp16"
        self.assertTrue(self.figures(3, export)["is_reused"])
        self.assertNotIn("build_s", self.figures(3, name))
        status, parts = self.measure("alone", "3", "--only", name, work="bare")
        self.assertEqual(status, 0)
        self.assertEqual(set(parts[3][1]), {"machine", export, name})
        self.assertFalse(parts[3][1][export]["figures"]["is_reused"])
        self.assertIn("build_s", parts[3][1][name]["figures"])

    def test_a_wrong_output_fails_its_item(self):
        def measure(folder):
            return self.measure(folder, "2", "--only", "untuned top_50_words", work="spoilt")

        self.assertEqual(measure("right")[0], 0)
        [path] = self.scratch.glob("spoilt/*/top_50_words/expected.npz")
        with np.load(path) as expected:
            values, indices = expected.values()
        for folder, outputs in {"a": (values * 1.05, indices), "b": (values, indices + 1)}.items():
            np.savez(path, *outputs)
            status, parts = measure(folder)
            record = parts[2][1]["untuned top_50_words"]
            self.assertEqual((status, record["status"]), (1, "failed"))
            self.assertIn("the output is wrong", record["reason"])

    def test_a_missing_library_stops_the_part_at_once(self):
        status, parts = self.measure("lacking", "1", NETBUILD_EMULATED_MISSING="cudnn")
        self.assertEqual(status, 1)
        self.assertIn("netbuild finds no cuDNN", parts[1][1]["machine"]["reason"])
        self.assertEqual(parts[1][1]["case resnet50:1:fp16"]["status"], "skipped")

    def test_the_full_plan_names_real_tests_and_cases(self):
        line = [sys.executable, self.scratch / "bundle/bench/measure.py", "unused", "--list"]
        listed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
        names = {line.split(" s  ")[1] for line in listed.splitlines()}
        races = [name.split()[1] for name in names if name.startswith("racecheck")]
        self.assertLessEqual({f"test {name}" for name in races}, names)
        self.assertLessEqual({"case vit_b16:32:fp16", "untuned lstm", "tuned yolo_32"}, names)
        floats = [case.name for case in cases.GPU_CASES if not case.is_quantized]
        for name in (*floats, *cases.PEER_SHARES, *cases.COMPETENT_US, "conv_255_maps"):
            self.assertLessEqual({f"peer {name}", f"again {name}"}, names)

    def test_the_manual_reads_such_results_but_not_the_emulators(self):
        tree = self.scratch / "tree"
        shutil.copytree(ROOT / "docs", tree / "docs")
        shutil.copy(ROOT / "README.md", tree)
        (tree / "bench/results").mkdir(parents=True)
        shutil.copy(ROOT / "bench/results/unrecorded.csv", tree / "bench/results")

        def table(text):
            (tree / "bench/results/part1.jsonl").write_text(text)
            line = [sys.executable, "-B", ROOT / "bench/table.py", "--root", tree]
            return subprocess.run(line, capture_output=True, text=True)

        text = (self.scratch / "out/part1.jsonl").read_text()
        text = text.replace('"is_reduced": true', '"is_reduced": false')
        self.assertIn("of the emulator", table(text).stderr)
        card = self.figures(1, "machine")["card"]["name"]
        self.assertEqual(table(text.replace(card, "NVIDIA X1")).stderr, "")
        ms = self.figures(1, "case resnet50:1:fp16")["ms"]
        self.assertIn(f"| X1 | 1 | abc1234 | {ms:.3f} |", (tree / "README.md").read_text("utf-8"))


if __name__ == "__main__":
    unittest.main()
