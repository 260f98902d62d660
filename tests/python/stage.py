"""stage.py CMAKE BUILD FOLDER [EMULATED_LIBRARY]

Installs the package from a build as a wheel would have it, into FOLDER/plain. FOLDER/emulated gets
a copy whose CUDA target runs on the emulator.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

cmake, build, folder, *emulated = sys.argv[1:]
plain = Path(folder) / "plain"
shutil.rmtree(folder, ignore_errors=True)
subprocess.run(
    [cmake, "--install", build, "--component", "python", "--prefix", plain],
    env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
    check=True,
)
for library in emulated:
    copy = shutil.copytree(plain, Path(folder) / "emulated")
    shutil.copy(library, copy / "netbuild/libnetbuild.so.0")
