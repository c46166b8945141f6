"""A faster start."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """Import without the collector, which would walk each new object again and again."""
    modules, was_on = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        if was_on:
            gc.enable()


@atexit.register
def _unfreeze_for_triton() -> None:
    """torchvision imports it, and it lists whatever of its own is never collected as a leak."""
    if "triton" in sys.modules:
        gc.unfreeze()
