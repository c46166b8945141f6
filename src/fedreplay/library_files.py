"""Which files belong to Python, its libraries or the system, and not to the user."""

import os
import site
from pathlib import Path

LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages())
)
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")


def is_library(path: str) -> bool:
    folders = {"site-packages", "dist-packages"}
    return f"{path}{os.sep}".startswith((*LIBRARIES, *SYSTEM)) or not folders.isdisjoint(
        Path(path).parts
    )
