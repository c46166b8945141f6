"""The code, libraries and hardware that a run had."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from fedreplay.reading import PACKAGE

LIBRARIES = ("fedreplay", "torch", "numpy", "numba", "hydra-core", "mlflow-skinny", "spade")


@cache
def environment(on_gpu: bool) -> dict[str, str]:
    tags = {"version.python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(ModuleNotFoundError):
            tags[f"version.{name}"] = version(name)
    if (PACKAGE.parents[1] / ".git").exists():
        describe = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
        with suppress(OSError, subprocess.CalledProcessError):
            tags["version.commit"] = subprocess.check_output(
                describe, text=True, stderr=subprocess.DEVNULL
            ).strip()
    tags["hardware"] = hardware(on_gpu)
    return tags


def hardware(on_gpu: bool) -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    gpu = f", {torch.cuda.get_device_name()}" if on_gpu else ""
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}{gpu}"
