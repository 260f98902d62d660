"""test_manual.py [gpu | torch]

Runs the Python of each page that imports netbuild, in a folder that looks like the checkout. Code
that mentions torch runs only in one mode: on the emulator if it mentions CUDA too, and else with
the real torch.
"""

import contextlib
import os
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "manual"))
from pages import ROOT, blocks, written_pages

MODE = sys.argv.pop(1) if len(sys.argv) > 1 else None


def mode_of(code):
    return None if "torch" not in code else "gpu" if "cuda" in code else "torch"


class Code(unittest.TestCase):
    def test_it_runs(self):
        if MODE == "gpu":
            import torch_double  # noqa: F401
        ran = 0
        for page in written_pages():
            own = [block for block in blocks(page) if block.language == "python"]
            if not any("import netbuild" in block.text for block in own):
                continue
            last = max((block.line for block in own if mode_of(block.text) == MODE), default=0)
            with self.subTest(page=page.name), contextlib.ExitStack() as stack:
                os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
                stack.callback(os.chdir, ROOT)
                Path("cookbook").symlink_to(ROOT / "cookbook")
                names = {}
                for block in own:
                    code = compile("\n" * (block.line - 1) + block.text, page, "exec")
                    if block.line <= last and mode_of(block.text) in (None, MODE):
                        exec(code, names)
                        ran += 1
        self.assertGreater(ran, 0)

    def test_recipes_are_short(self):
        for recipe in ROOT.glob("cookbook/python/*.py"):
            self.assertLess(len(recipe.read_text().splitlines()), 60, recipe)


if __name__ == "__main__":
    unittest.main()
