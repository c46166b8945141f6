import sys

from benchmarks.turns import Command, take_turns

TWO_ROUNDS = """
import os, pathlib, sys
from benchmarks.turns import clock
seen = [os.environ.get(name, "unset") for name in sys.argv[2:]]
pathlib.Path(sys.argv[1]).write_text(" ".join(seen))
clock().round_ended()
clock().round_ended()
"""


def test_a_contender_inherits_the_shells_variables_but_for_those_on_threads(tmp_path, monkeypatch):
    shell = {"OMP_WAIT_POLICY": "PASSIVE", "OMP_NUM_THREADS": "1", "COLOUR": "green"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    seen = tmp_path / "seen"
    command = Command([sys.executable, "-c", TWO_ROUNDS, str(seen), *shell])
    take_turns({"peer": command}, rounds=2)
    assert seen.read_text() == "unset unset green"
