"""What scripts/demo and scripts/test install, on made-up machines.

The PATH holds only plain utilities and stand-ins, so nothing is really installed or built.
"""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UTILITIES = "bash cat cp dirname env grep ln mkdir mv nproc realpath rm sed tail touch tr"
FOR_BUILDING = {"build-essential", "cmake", "ninja-build", "pkg-config", "protobuf-c-compiler"}
FOR_BUILDING |= {"libprotobuf-c-dev", "libcjson-dev", "libutf8proc-dev", "libxxhash-dev"}
FOR_BUILDING |= {"libdnnl-dev"}
FOR_TESTS = {"g++", "libcmocka-dev", "file", "git", "libstb-dev", "python3", "python3-venv"}
# The scripts look for these at fixed paths, which a made-up machine cannot hide.
ALWAYS_THERE = {"ca-certificates", "locales"}
BUILDING_TOOLS = "cc make cmake pkg-config protoc-c"
PIP = """echo "$*" >>"$MACHINE/pip.log"
while [[ $1 != --target ]]; do shift; done
mkdir -p "$2"/nvidia/cu13/{include,lib} && cd "$2"/nvidia/cu13
touch lib/libnvrtc.so.13 include/cudnn_graph.h
echo '#define CUDART_VERSION 13000' >include/cuda_runtime_api.h"""


class Setup(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.machine = Path(folder.name)
        for name in ("bin", "scripts", "installed"):
            (self.machine / name).mkdir()
        for name in ("setup", "demo", "test"):
            shutil.copy(ROOT / "scripts" / name, self.machine / "scripts")
        for name in UTILITIES.split():
            (self.machine / "bin" / name).symlink_to(shutil.which(name))
        self.add("scripts/build", 'touch "$MACHINE/built"')
        self.add("build/netbuild")
        self.add("bin/ctest")
        self.add("bin/sudo", 'touch "$MACHINE/was_root" && "$@"')
        self.add("bin/dpkg-query", "[[ -e $MACHINE/installed/${!#} ]] && echo installed")
        self.add(
            "bin/apt-get",
            'touch "$MACHINE/was_root"\n'
            'for word in "${@:2}"; do [[ $word == -* ]] || touch "$MACHINE/installed/$word"; done',
        )
        self.add(".tools/python/bin/pip", PIP)
        self.mark_installed(ALWAYS_THERE)

    def add(self, name, body=""):
        path = self.machine / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/usr/bin/env bash\n{body}\n")
        path.chmod(0o755)

    def add_tools(self, names):
        for name in names.split():
            self.add(f"bin/{name}")

    def mark_installed(self, packages):
        for package in packages:
            (self.machine / "installed" / package).touch()

    def installed(self):
        return {path.name for path in (self.machine / "installed").iterdir()} - ALWAYS_THERE

    def take(self, name):
        """The text of a file, or None if there is none. The file is removed."""
        path = self.machine / name
        text = path.read_text() if path.exists() else None
        path.unlink(missing_ok=True)
        return text

    def run_script(self, name, *arguments, **variables):
        """What it prints before the demo's own commands."""
        environment = {"PATH": f"{self.machine}/bin", "MACHINE": str(self.machine)}
        environment |= {"CUDAToolkit_ROOT": f"{self.machine}/absent", **variables}
        command = [f"scripts/{name}", *(["model.onnx"] if name == "demo" else arguments)]
        self.take("was_root")
        result = subprocess.run(
            command, cwd=self.machine, env=environment, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(self.take("built") is not None, name != "setup")
        return result.stdout.partition("\n$ ")[0] + result.stderr

    def assert_does_nothing(self, name, **variables):
        self.assertEqual(self.run_script(name, **variables), "")
        self.assertEqual((self.take("was_root"), self.take("pip.log")), (None, None))

    def test_each_installs_what_it_lacks_once_and_says_so(self):
        self.assertIn("Installing with apt-get: build-essential cmake", self.run_script("demo"))
        self.assertEqual(self.installed(), FOR_BUILDING)
        self.assert_does_nothing("demo")
        said = self.run_script("test").removeprefix("Installing with apt-get:")
        self.assertEqual(set(said.split()), FOR_TESTS)
        self.assertEqual(self.installed(), FOR_BUILDING | FOR_TESTS)
        self.assert_does_nothing("test")

    def test_setup_alone_serves_both(self):
        self.assertIn("Done.", self.run_script("setup"))
        self.assert_does_nothing("demo")
        self.assert_does_nothing("test")

    def test_what_came_another_way_is_not_installed(self):
        self.add_tools(f"{BUILDING_TOOLS} c++ file git python3")
        self.assert_does_nothing("demo")
        self.assert_does_nothing("test")

    def test_a_system_without_apt_works_and_learns_what_it_lacks(self):
        self.take("bin/apt-get")
        self.take("bin/dpkg-query")
        self.add_tools(BUILDING_TOOLS)
        self.assert_does_nothing("demo")
        self.take("bin/protoc-c")
        self.assertIn("the counterparts of: protobuf-c-compiler\n", self.run_script("demo"))

    def test_a_failed_installation_still_tries_the_build(self):
        self.add("bin/apt-get", "exit 100")
        self.assertIn("going on", self.run_script("demo"))
        self.assertIn("going on", self.run_script("test"))

    def test_onednn_is_not_installed_if_it_is_off_or_elsewhere(self):
        self.mark_installed(FOR_BUILDING - {"libdnnl-dev"})
        self.assert_does_nothing("demo", CMAKE_FLAGS="-DA=1 -DNETBUILD_ONEDNN=off")
        self.add("mine/include/oneapi/dnnl/dnnl.h")
        self.assert_does_nothing("demo", CMAKE_PREFIX_PATH=f"/absent:{self.machine}/mine")
        self.assertEqual(self.run_script("demo"), "Installing with apt-get: libdnnl-dev\n")

    def test_a_driver_gets_the_cuda_that_it_can_run(self):
        for driver, package in [("580.65", "cublas==13.8.*"), ("535.54", "cublas-cu12==12.9.*")]:
            self.add("bin/nvidia-smi", f"echo {driver}")
            self.assertIn("Installing with pip into .tools/cuda", self.run_script("demo"))
            self.assertIn(f" nvidia-{package} ", self.take("pip.log"))
            self.assertEqual(self.installed(), FOR_BUILDING | {"python3", "python3-venv"})
            self.assert_does_nothing("demo")
            shutil.rmtree(self.machine / ".tools/cuda")
        self.add("bin/nvidia-smi", "echo 470.82")
        self.assertRegex(self.run_script("demo"), "525 or later, and this one is 470.* the CPU")
        self.assertIsNone(self.take("pip.log"))

    def test_cuda_that_was_declined_is_not_installed(self):
        self.mark_installed(FOR_BUILDING | FOR_TESTS)
        self.add("bin/nvidia-smi", "echo 580.65")
        self.assert_does_nothing("test", CMAKE_FLAGS="-DNETBUILD_CUDA=OFF")
        self.add("build/CMakeCache.txt", "NETBUILD_CUDA:BOOL=OFF")
        self.assert_does_nothing("test")
        self.take("build/CMakeCache.txt")
        self.run_script("setup", "--no-cuda")
        self.assert_does_nothing("demo")
        self.assertIn("Installing with pip", self.run_script("setup"))

    def test_the_real_tree_configures_without_cmocka(self):
        real = shutil.which("pkg-config")
        self.add("pkg-config", f'[[ " $* " != *" cmocka "* ]] && exec "{real}" "$@"')
        command = ["cmake", "-S", ROOT, "-B", self.machine / "real", "-DNETBUILD_CUDA=OFF"]
        command += [f"-DPKG_CONFIG_EXECUTABLE={self.machine}/pkg-config"]
        result = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("there is no cmocka", result.stdout)


if __name__ == "__main__":
    unittest.main()
