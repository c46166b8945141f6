"""Compiled kernels are kept on disk, and must not outlive the code that they were made of."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import fedreplay
from fedreplay.learning.stacked import kernels

FOLDER = Path(kernels.__file__).parent
SCRIPT = """
import numpy as np
from fedreplay.learning.stacked.kernels import kernel, marks_of

@kernel
def mark(values):
    values[0] = marks_of(0.0, values)[1]

values = np.zeros(1)
mark(values)
print(values[0], "loaded" if mark.stats.cache_hits else "compiled")
"""


def test_a_kernel_is_compiled_anew_when_a_helper_in_another_file_changes(tmp_path):
    package = tmp_path / "fedreplay"
    shutil.copytree(fedreplay.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "script.py").write_text(SCRIPT)

    def run():
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).strip()

    assert [run(), run()] == ["1.0 compiled", "1.0 loaded"]
    helpers = package / "learning/stacked/kernels.py"
    helpers.write_text(helpers.read_text().replace("marks[corner] = corner", "marks[corner] = 7"))
    assert run() == "7.0 compiled"


def test_kernels_take_code_only_from_the_files_that_their_names_cover():
    sources = {file.stem: file.read_text() for file in FOLDER.glob("*.py")}
    imported = {
        node.module.rpartition(".")[2]
        for name, source in sources.items()
        if "\n@kernel" in source or name in kernels.SHARED
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fedreplay")
    }
    assert imported == set(kernels.SHARED)
