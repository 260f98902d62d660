"""scripts/abi.py fails for each kind of break, and passes each kind of addition."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/abi.py"

HEADER = """
#include <stddef.h>
#define NB_VERSION_MINOR 1
#define NB_MAX_RANK 8
typedef enum nb_mode { NB_FAST = 0, NB_EXACT = 1 } nb_mode;
typedef void (*nb_callback)(void *user);
typedef struct nb_pair { long first; int second; } nb_pair;
typedef struct nb_options { int low, high; char flag; long reserved[4]; } nb_options;
int nb_run(const nb_options *options, int count);
"""

# What to replace, by what, and the fact that the complaint has to name.
BREAKS = [
    ("int nb_run(", "int nb_start(", "function nb_run"),
    ("int count", "long count", "function nb_run"),
    ("void *user", "void *user, int more", "typedef nb_callback"),
    ("NB_EXACT = 1", "NB_EXACT = 2", "enumerator NB_EXACT"),
    (", NB_EXACT = 1", "", "enumerator NB_EXACT"),
    ("NB_EXACT = 1", "NB_EXACT = 1, NB_HUGE = 1L << 40", "enum nb_mode"),
    ("RANK 8", "RANK 9", "macro NB_MAX_RANK"),
    ("low, high", "high, low", "member nb_options.low"),
    ("int second", "float second", "member nb_pair.second"),
    ("int second;", "int second, in_padding;", "member nb_pair.in_padding"),
    ("char flag;", "char flag, in_padding;", "member nb_options.in_padding"),
    ("long reserved[4]", "long added, reserved[4]", "struct nb_options"),
    ("long reserved[4]", "long reserved[3]", "struct nb_options"),
    ("long reserved[4]", "char reserved[39]", "reserved nb_options"),
]
ADDITIONS = [
    ("int nb_run(", "void nb_stop(void); int nb_run("),
    ("int nb_run(", "typedef struct nb_new { int a; } nb_new; int nb_run("),
    ("int count", "int renamed"),
    ("NB_EXACT = 1", "NB_EXACT = 1, NB_SMALL = 2"),
    ("MINOR 1", "MINOR 2"),
    ("long reserved[4]", "void *a; int b; char c; long reserved[2]"),
    ("long reserved[4]", "long all[4]"),
    ("long reserved[4]", "union { long reserved[4]; struct { int a, b; }; }"),
]


class Check(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.baseline = self.folder / "baseline.txt"
        self.assertEqual(self.check(HEADER, "--write", "--force").returncode, 0)

    def check(self, header, *options):
        (self.folder / "netbuild.h").write_text(header)
        command = [SCRIPT, "--include", self.folder, "--baseline", self.baseline, *options]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True)

    def test_a_break_fails_by_name(self):
        for old, new, fact in BREAKS:
            with self.subTest(new):
                result = self.check(HEADER.replace(old, new))
                self.assertEqual(result.returncode, 1)
                self.assertIn(f"  {fact}:", result.stdout)

    def test_an_addition_passes(self):
        for old, new in ADDITIONS:
            with self.subTest(new):
                self.assertIn(old, HEADER)
                result = self.check(HEADER.replace(old, new))
                self.assertEqual(result.returncode, 0, result.stdout)

    def test_writing_keeps_an_addition_and_refuses_a_break(self):
        extended = HEADER + "void nb_stop(void);"
        self.assertEqual(self.check(extended, "--write").returncode, 0)
        recorded = self.baseline.read_text()
        self.assertEqual(self.check(HEADER, "--write").returncode, 1)
        self.assertEqual(self.baseline.read_text(), recorded)


if __name__ == "__main__":
    if not (shutil.which("clang") or shutil.which("clang-14")):
        print("skipped: reading the headers needs clang; see scripts/setup --ci")
        sys.exit(77)
    unittest.main()
