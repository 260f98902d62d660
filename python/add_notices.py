"""add_notices.py UNPACKED_WHEEL CMAKE_CACHE

Adds the notice of every library that a repaired wheel holds, from Debian's or Ubuntu's packages and
from the CUDA toolkit. It fails if one is not found.
"""

import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON = Path("/usr/share/common-licenses")


def packaged_notice(file: str) -> Path:
    owner = subprocess.run(["dpkg-query", "--search", f"*/{file}"], capture_output=True, text=True)
    notice = Path("/usr/share/doc", owner.stdout.partition(":")[0], "copyright")
    if owner.returncode or not notice.exists():
        sys.exit(f"add_notices.py: the wheel holds {file}, and no package has a notice for that")
    return notice


def cuda_notice(runtime: Path) -> Path:
    for folder in runtime.resolve().parents:
        for pattern in ("EULA.txt", "dist-info/nvidia_cuda_runtime*/**/License.txt"):
            if found := next(folder.glob(pattern), None):
                return found
    return packaged_notice(runtime.name)


def notices(wheel: Path, cache: str) -> Iterator[tuple[str, Path]]:
    for library in sorted(wheel.glob("netbuild.libs/*")):
        file = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)  # auditwheel's addition
        yield (
            file.partition(".so")[0],
            packaged_notice(f"lib/{platform.machine()}-linux-gnu/{file}"),
        )
    # These two are compiled in.
    yield "xxhash", packaged_notice("include/xxhash.h")
    if runtime := re.search(r"^CUDA_cudart_static_LIBRARY:FILEPATH=(/.*)", cache, re.M):
        yield "cuda-runtime", cuda_notice(Path(runtime[1]))


def main(wheel: Path, cache: Path) -> None:
    folder = next(wheel.glob("*.dist-info")) / "licenses/bundled"
    folder.mkdir(parents=True)
    for name, notice in notices(wheel, cache.read_text(encoding="utf-8")):
        text = notice.read_text(encoding="utf-8", errors="replace")
        shutil.copyfile(notice, folder / f"{name}.txt")
        for cited in re.findall(rf"{COMMON}/([\w.-]*\w)", text):
            shutil.copyfile(COMMON / cited, folder / cited)
        print(f"{name}: {notice}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
