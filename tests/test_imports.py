import subprocess
import sys

PROGRAM = """
from fedreplay.imports import uncollected
with uncollected():
    import torchvision
"""


def test_a_program_that_imported_torchvision_ends_in_silence():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    assert not ended.stderr
