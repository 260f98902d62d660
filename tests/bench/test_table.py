"""The manual's GPU tables say what the results say. The figures in here are made up."""

import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MANUAL, README = "docs/performance.md", "README.md"


def table(root, *flags):
    line = [sys.executable, "-B", ROOT / "bench/table.py", "--root", root, *flags]
    return subprocess.run(line, capture_output=True, text=True)


def timed(ms, level=3, is_right=True):
    return {"level": level, "ms": ms, "is_right": is_right}


class Tables(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)
        for name in (MANUAL, README, "bench/results/unrecorded.csv"):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.root / name)

    def add_run(self, items, day=1, commit="abc1234", card="NVIDIA H200", is_reduced=False):
        machine = {"driver": "580.1", "packages": {"torch": "2.11.0"}}
        machine["card"] = {"name": card, "libraries": "cuDNN 9.14.0"}
        started = f"2027-01-0{day}T00:00:00+00:00"
        records = [{"part": 1, "started": started, "commit": commit, "is_reduced": is_reduced}]
        records += [{"item": k, "figures": v} for k, v in ({"machine": machine} | items).items()]
        with (self.root / "bench/results/part1.jsonl").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def written(self, page=MANUAL):
        done = table(self.root)
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.root / page).read_text(encoding="utf-8")

    def test_the_committed_pages_are_current(self):
        done = table(ROOT, "--check")
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_a_page_that_lacks_a_result_fails_the_check_until_it_is_written(self):
        self.add_run({"case mlp:128:fp16": timed(0.05)})
        self.assertIn(f"{MANUAL} is not current", table(self.root, "--check").stderr)
        self.written()
        self.assertEqual(table(self.root, "--check").returncode, 0)

    def test_a_row_has_its_card_level_and_commit_and_replaces_the_unrecorded_one(self):
        self.add_run({"case resnet50:1:fp16": timed(0.1234, level=4)})
        manual = self.written()
        self.assertIn("| resnet50 | 1 | FP16 | H200 | 4 | abc1234 | 0.123 | | |\n", manual)
        self.assertEqual(manual.count("| resnet50 | 1 |"), 1)
        self.assertIn("abc1234 on the H200: driver 580.1, cuDNN 9.14.0, PyTorch 2.11.0.", manual)
        self.assertIn("| H200 | 5 | before 92595d4 † | 0.065 | 0.112 | 0.068 |\n", manual)
        self.assertIn("| ResNet-50 | 1 | H200 | 4 | abc1234 | 0.123 | |\n", self.written(README))

    def test_a_peer_stands_only_beside_the_figure_of_its_own_run(self):
        name = "resnet50:1:fp16"
        self.add_run({f"peer {name}": {"ms": 0.345}, f"again {name}": timed(0.3)}, day=1)
        self.add_run({f"case {name}": timed(0.2)}, day=2)
        self.assertIn("| abc1234 | 0.300 | 0.345 | 0.140, missed |", self.written())
        self.add_run({f"case {name}": timed(0.1)}, day=3, commit="def5678")
        self.assertIn("| def5678 | 0.100 | | |", self.written())

    def test_a_quantized_case_has_its_goal_from_fp16(self):
        self.add_run({"case resnet50:32:int8": timed(0.5), "case resnet50:32:fp16": timed(1.3)})
        self.assertIn("| INT8 | H200 | 3 | abc1234 | 0.500 | | 0.809 |", self.written())

    def test_a_network_or_layer_has_its_goal_from_the_peer_and_a_good_kernel(self):
        def pair(name, ms, peer, is_right=True):
            return {f"again {name}": timed(ms), f"peer {name}": {"ms": peer, "is_right": is_right}}

        self.assertIn("and all of `bench/networks.py`", self.written())
        items = pair("yolo_1", 0.3, 0.5) | pair("sum_of_all", 0.02, 0.1) | pair("lstm", 0.5, 0.4)
        items |= pair("unet", 1, 2, is_right=False)
        self.add_run(items, card="NVIDIA H100")
        manual = self.written()
        self.assertIn("| yolo_1 | H100 | 3 | abc1234 | 0.3000 | 0.5000 | 0.2500, missed |", manual)
        self.assertIn("| 0.0200 | 0.1000 | 0.0260 |", manual)
        self.assertIn("| 0.5000 | 0.4000 | 0.4000, missed |", manual)
        self.assertIn("| unet | H100 | 3 | abc1234 | 1.0000 | | |", manual)
        self.add_run(items, day=2)
        self.assertIn("| H200 | 3 | abc1234 | 0.0200 | 0.1000 | 0.1000 |", self.written())

    def test_an_untuned_layer_has_a_row_if_it_is_right_and_until_it_is_tuned(self):
        items = {"untuned lstm": {"level": 0, "is_right": True}, "timed lstm": {"ms": 0.9}}
        items |= {"untuned unet": {"level": 0, "is_right": False}, "timed unet": {"ms": 1}}
        self.add_run(items, day=2, card="NVIDIA H100")
        self.assertIn("| lstm | H100 | 0 | abc1234 | 0.9000 | | 0.8000, missed |", self.written())
        self.assertNotIn("| unet |", self.written())
        self.add_run({"tuned lstm": timed(0.7)}, day=1, card="NVIDIA H100")
        self.assertIn("| lstm | H100 | 3 | abc1234 | 0.7000 | | 0.8000 |", self.written())

    def test_the_decoders_have_a_table_of_their_own_with_their_goals(self):
        def token(ms, share, rate, **facts):
            rates = {"bytes_per_second": 1, "share": share, "tokens_per_second": rate}
            return timed(ms, **facts) | rates

        self.assertIn("No decoder has been measured", self.written())
        self.add_run({"tuned llama_1b_fp16": token(1, 0.75, 900)}, day=2)
        self.assertIn("| 3 | abc1234 | 1.000 | 75% | 900 | 70% |", self.written())
        items = {
            "tuned llama_1b_fp16": token(3, 0.2, 300),
            "untuned llama_1b_fp16": token(2, 0.4, 500, level=0),
            "untuned llama_1b_int4": token(1.2, 0.3, 800, level=0),
            "tuned smollm2_fp16": token(0.1, 0.9, 9000, is_right=False),
        }
        self.add_run(items, day=1)
        page = self.written()
        self.assertIn("| 3 | abc1234 | 1.000 |", page)
        self.assertIn("| 0 | abc1234 | 2.000 | 40% | 500 | 70%, missed |", page)
        self.assertIn("| 0 | abc1234 | 1.200 | 30% | 800 | 900 a second, missed |", page)
        self.assertNotIn("| smollm2_fp16 |", page)
        self.assertNotIn("llama_1b", page.partition("the decoders' table")[0])

    def test_wrong_unchecked_and_untuned_engines_give_no_row(self):
        wrong, unchecked = timed(0.01, is_right=False), {"level": 3, "ms": 0.01}
        self.add_run({"case mlp:128:fp16": wrong, "case vit_b16:1:fp16": unchecked})
        self.add_run({"untuned resnet50:1:fp16": timed(0.01, level=0)})
        self.assertNotIn("abc1234", self.written())

    def test_the_caveats_go_with_the_last_unrecorded_row(self):
        lines = (self.root / "bench/results/unrecorded.csv").read_text().splitlines()[1:]
        self.assertIn("no raw record", self.written())
        self.add_run({f"case {line.split(',')[0]}": timed(1) for line in lines})
        self.assertNotIn("†", self.written() + self.written(README))

    def test_published_results_are_small_have_no_paths_and_fill_the_tables(self):
        def publish():
            line = [sys.executable, "-B", ROOT / "bench/publish.py", self.root, "new"]
            return subprocess.run([*line, "--root", self.root], capture_output=True, text=True)

        step = {"tactic": "cublaslt algorithm=1,2", "operation": "matmul", "layers": ["/a/b"]}
        steps = [step | {"microseconds": 2}, step | {"microseconds": 3}]
        case = timed(0.05) | {"plan": "bulky", "warnings": ["/tmp/x/model.onnx: 1/2 is odd"]}
        self.add_run({"case mlp:128:fp16": case, "profile": {"step_times": {"steps": steps}}})
        (self.root / "bench/results/part1.jsonl").rename(self.root / "part1.jsonl")
        self.assertEqual(publish().stderr, "")
        lines = (self.root / "bench/results/new/part1.jsonl").read_text().splitlines()
        case, profile = (json.loads(line)["figures"] for line in lines[2:])
        self.assertEqual(case, timed(0.05) | {"warnings": ["model.onnx: 1/2 is odd"]})
        self.assertEqual(profile, {"step_times": [[2, 2.5, "cublaslt", "matmul"]]})
        self.assertIn("| abc1234 | 0.050 |", (self.root / MANUAL).read_text(encoding="utf-8"))
        self.assertIn("exists already", publish().stderr)

    def test_the_emulator_and_reduced_models_are_refused(self):
        for fault in ({"card": "Emulated Hopper GPU"}, {"is_reduced": True}):
            (self.root / "bench/results/part1.jsonl").unlink(missing_ok=True)
            self.add_run({"case mlp:128:fp16": timed(0.05)}, **fault)
            done = table(self.root)
            self.assertEqual(done.returncode, 1)
            self.assertIn("part1.jsonl: these results are of the emulator", done.stderr)
            self.assertNotIn("abc1234", (self.root / MANUAL).read_text(encoding="utf-8"))


if __name__ == "__main__":
    unittest.main()
