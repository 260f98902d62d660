"""The steps of docs/triton.md work with the package that is installed in PREFIX."""

import contextlib
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from pages import ROOT, blocks
from server import ENVIRONMENT, TRITON, Http, free_ports, running

STEPS = {block.note: block.text for block in blocks(ROOT / "docs/triton.md")}
PREFIX = os.environ["PREFIX"]
INSTALLED = ENVIRONMENT | {
    "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
    "PKG_CONFIG_PATH": f"{PREFIX}/{os.environ['LIBDIR']}/pkgconfig",
    "PYTHONPATH": str(TRITON),
    "PYTHONDONTWRITEBYTECODE": "1",
}


class Page(unittest.TestCase):
    def test_it_fetches_what_the_tests_run(self):
        pins = re.findall(r"[\w-]+==[\d.]+", STEPS["fetch"].replace("[grpc]", ""))
        self.assertEqual(len(pins), 2)
        self.assertLessEqual(set(pins), set((TRITON / "requirements.txt").read_text().split()))

    def test_the_first_model_answers(self):
        ports = free_ports()
        serve, ask = (
            re.sub(r"\b800([01])\b", lambda match: str(ports[int(match[1])]), STEPS[step])
            for step in ("serve", "ask")
        )
        for flag in ("http-address=127.0.0.1 ", "grpc-address=127.0.0.1 ", "allow-metrics=false"):
            self.assertIn(flag, serve)
        serve = serve.replace("\ntriton/", "\nexec triton/")
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "triton").symlink_to(TRITON)
            log, options = Path(folder) / "log", {"cwd": folder, "env": INSTALLED}
            with (
                running(["bash", "-ec", serve], log, **options) as process,
                contextlib.closing(Http(ports[0])) as client,
            ):
                client.wait_for(process, log)
                answer = subprocess.check_output(["bash", "-ec", ask], text=True, **options)
                self.assertEqual(answer, STEPS["answered"])
                self.assertEqual(client.call("models/digits/config")["max_batch_size"], 32)
            self.assertEqual(process.returncode, 0, log.read_text())

    def test_the_library_needs_nothing_of_cuda_or_netbuild_and_shows_only_triton_its_names(self):
        library = f"{PREFIX}/lib/triton/netbuild/libtriton_netbuild.so"
        needed = subprocess.check_output(["readelf", "--dynamic", library], text=True)
        self.assertNotRegex(needed, r"NEEDED.*lib(cu|nv|netbuild)")
        names = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
        self.assertEqual({name.partition("_")[0] for name in names.split()}, {"TRITONBACKEND"})


if __name__ == "__main__":
    unittest.main()
