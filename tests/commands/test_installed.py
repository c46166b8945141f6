"""The built wheel, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.processes import BIN, ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user whose fedreplay is the wheel. Its libraries are the tests' own."""
    folder = tmp_path_factory.mktemp("wheel")
    for part in ("src", "conf", "experiments", "results/reference"):
        shutil.copytree(
            ROOT / part,
            folder / "source" / part,
            ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, folder / "source")
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *offline, "--no-build-isolation", "-w", folder, folder / "source"],
        check=True,
    )
    subprocess.run(
        [*pip, "install", *offline, "--target", folder / "site", *folder.glob("*.whl")], check=True
    )
    # Numba checks them against the source. Each worker would compile them for half a minute.
    kernels = "fedreplay/learning/stacked/__pycache__"
    for file in (ROOT / "src" / kernels).glob("*.nb[ic]"):
        shutil.copy(file, folder / "site" / kernels)
    return {
        "PYTHONPATH": str(folder / "site"),
        "PATH": os.pathsep.join([str(folder / "site/bin"), str(BIN), os.environ["PATH"]]),
    }


@pytest.mark.parametrize(
    ("kind", "methods"),
    [
        ("selector", ["my_file.LossPerSecond", "oort"]),
        ("algorithm", ["my_file.Balanced", "fedprox", "scaffold"]),
    ],
)
def test_the_manuals_examples_run_from_the_wheel(kind, methods, installed, here, started):
    page = (ROOT / f"docs/your-own-{kind}.md").read_text()
    (here / "my_file.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    script = re.search(r"```sh\n(fedreplay -m.*?)```", page, re.S)[1]
    where = "python -c 'from fedreplay import conf, reference; print(conf, reference)'"
    output = started("bash", "-ec", f"{where}\n{script}", env=installed).ends()
    assert output.splitlines()[0].count(installed["PYTHONPATH"]) == 2
    for method in methods:
        assert re.search(
            rf"^{method} +5 +[\d.]+ ± [\d.]+ +-?[\d.]+ ± [\d.]+ +5 +[\d.e-]+ ", output, re.M
        ), output
    assert list(here.glob("results/report/figures/*.png"))
    assert list(here.glob("results/report/tables/*.tex"))


def test_the_wheel_replays_an_experiment_over_xmpp(installed, started):
    output = started(
        "bash", "-c", "fedreplay-replay exp4 data=mnist5k local_epochs=1 rounds=3", env=installed
    ).ends()
    assert "late agents catch up" in output
