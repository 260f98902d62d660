"""The manual's code works against the installed package.

docs/internals/testing.md has the conventions.
PREFIX, LIBDIR and DOCDIR say where that is. CC is the compiler, INTERNAL_INCLUDES the folders that
the library's own sources see, and CUDA_INCLUDE, if it is set, that of the CUDA runtime's header.
"""

import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

from pages import ROOT, blocks, links, target_of, written_pages

PREFIX = Path(os.environ["PREFIX"])
MANUAL = (PREFIX / os.environ["DOCDIR"]).resolve()
CUDA_INCLUDE = os.environ.get("CUDA_INCLUDE")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
FILE_NAME = re.compile(r"/\* (\w+\.c)\b")
# What cannot stand inside a function: a directive, or a definition with its body.
DEFINITION = re.compile(
    r"^(?:#.*|CONFORMS.*|(?:static|nb_\w+) [^=;{]*\) \{(?:.*\}|(?s:\n.*?\n)\}))$", re.M
)


def as_source(page, block):
    """A fragment as a file: its definitions, then its statements in a function."""
    headers = re.findall(r"[\w/]+\.h", block.note) or ["manual/surroundings.h"]
    lines = [f'#include "{header}"' for header in headers]
    for match in DEFINITION.finditer(block.text):
        line = block.line + block.text.count("\n", 0, match.start())
        lines += [f'#line {line} "{page}"', match[0]]
    statements = DEFINITION.sub(lambda match: "\n" * match[0].count("\n"), block.text)
    return "\n".join(
        [*lines, "int fragment(void) {", f'#line {block.line} "{page}"', statements, "}"]
    )


class Code(unittest.TestCase):
    def run_command(self, command, **options):
        result = subprocess.run(command, capture_output=True, text=True, **options)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def compile_fragment(self, page, block):
        folders = [PREFIX / "include", ROOT / "tests"]
        if block.note:
            folders += os.environ["INTERNAL_INCLUDES"].split(":")
        flags = [f"-I{folder}" for folder in folders]
        if CUDA_INCLUDE:
            flags += ["-DWITH_CUDA", "-isystem", CUDA_INCLUDE]
        elif re.search(r"\bcuda[A-Z]", block.text):
            self.skipTest("this fragment needs CUDA's headers")
        command = [os.environ["CC"], "-fsyntax-only", *WARNINGS, "-Wno-unused", "-Wno-return-type"]
        command += ["-Wno-unused-parameter", "-D_GNU_SOURCE", *flags, "-xc", "-"]
        self.run_command(command, input=as_source(page, block))

    def follow(self, page, folder):
        """Does what the page tells its reader to, beside the installed cookbook. The README's
        reader starts in an empty folder."""
        if page != ROOT / "README.md":
            (folder / "cookbook").symlink_to(MANUAL / "cookbook")
        environment = os.environ | {
            "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{PREFIX}/{os.environ['LIBDIR']}/pkgconfig",
        }
        compiler = f'cc() {{ command {shlex.join([os.environ["CC"], *WARNINGS])} "$@"; }}\n'
        printed, unbuilt = "", set()
        for block in blocks(page):
            if block.language == "c" and "int main(" in block.text:
                name = FILE_NAME.match(block.text)
                self.assertTrue(name, f"line {block.line}: a program starts with /* NAME.c")
                (folder / name[1]).write_text(block.text)
                unbuilt.add(name[1])
            elif block.note == "run":
                command = ["bash", "-euo", "pipefail", "-c", compiler + block.text]
                printed = self.run_command(command, cwd=folder, env=environment)
                unbuilt -= set(block.text.split())
            elif block.note == "printed":
                self.assertIn(block.text, printed)
        self.assertEqual(unbuilt, set(), "no commands that are run build these programs")

    def test_programs_print_what_the_page_says(self):
        for page in written_pages():
            with self.subTest(page=page.name), tempfile.TemporaryDirectory() as folder:
                self.follow(page, Path(folder))

    def test_fragments_compile(self):
        for page in written_pages():
            for block in blocks(page):
                if block.language == "c" and "int main(" not in block.text:
                    with self.subTest(page=page.name, line=block.line):
                        self.compile_fragment(page, block)


class Installed(unittest.TestCase):
    def test_every_page_is_there_and_links_only_to_what_is(self):
        pages = {MANUAL / page.relative_to(ROOT) for page in written_pages()}
        for page in sorted(pages | set(MANUAL.rglob("*.md"))):
            with self.subTest(page=str(page.relative_to(MANUAL))):
                targets = {link: target_of(page, link) for link in links(page)}
                dead = [link for link, target in targets.items() if not target.exists()]
                self.assertEqual(dead, [])


if __name__ == "__main__":
    unittest.main()
