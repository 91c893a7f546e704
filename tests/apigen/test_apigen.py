"""The generator refuses a faulty table by name, and the committed coverage page is current. Run through ctest."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GENERATOR = ROOT / "tools/apigen"


class Table(unittest.TestCase):
    def refusal(self, pattern: str, replacement: str) -> str:
        """What the generator says of the real table with one edit. It must fail, and write nothing."""
        text, edits = re.subn(pattern, replacement, (GENERATOR / "cuda.table").read_text(), flags=re.MULTILINE)
        self.assertEqual(edits, 1, pattern)
        with tempfile.TemporaryDirectory() as folder:
            table, out = Path(folder, "cuda.table"), Path(folder, "out")
            table.write_text(text)
            command = [sys.executable, "-B", str(GENERATOR / "generate.py"), f"--table={table}", f"--out={out}"]
            command += [f"--compiler={os.environ['CXX']}", f"--include={os.environ['CUDA_INCLUDE']}"]
            command += [f"--nvml-include={os.environ['NVML_INCLUDE']}"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            self.assertFalse(out.exists())
        self.assertEqual(done.returncode, 1)
        self.assertNotIn("Traceback", done.stderr)
        return done.stderr

    def test_an_unclassified_function_is_named(self) -> None:
        last = (GENERATOR / "cuda.table").read_text().splitlines()[-1]
        self.assertIn(f"not classified: {last.split()[1]}", self.refusal(re.escape(last), ""))

    def test_a_reused_id_is_named(self) -> None:
        self.assertRegex(self.refusal(r"^\d+(?= +cuCtxGetLimit )", "1"), r"cuCtxGetLimit .*\bid\b")

    def test_a_pointer_with_no_note_is_named(self) -> None:
        self.assertRegex(self.refusal(r"( cuCtxGetLimit +sync).*", r"\1"), r"cuCtxGetLimit.*pvalue")

    def test_an_unknown_mode_is_named(self) -> None:
        self.assertRegex(self.refusal(r"( cuCtxGetLimit +)sync", r"\1hasty"), r"cuCtxGetLimit.*mode hasty")

    def test_a_note_for_no_parameter_is_named(self) -> None:
        self.assertRegex(self.refusal(r"( cuCtxGetLimit .*)", r"\1 typo=out"), r"cuCtxGetLimit.*typo")


class CoveragePage(unittest.TestCase):
    def test_the_committed_page_is_the_generated_one(self) -> None:
        generated, committed = Path(os.environ["GENERATED_API"], "coverage.md"), ROOT / "docs/coverage.md"
        self.assertTrue(
            committed.exists() and committed.read_text() == generated.read_text(),
            f"the coverage page is out of date; refresh it with: cp {generated} {committed}",
        )


if __name__ == "__main__":
    unittest.main()
