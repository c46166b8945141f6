"""Figures as files. This imports little, since other processes do the work for a long report."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure
from matplotlib.text import Text

Save = Callable[[Figure, Path, str], object]
SAVED_HERE = 6  # figures; for so few, starting a process costs more than it saves
MOST_PROCESSES = 3  # which keep up with the one that draws


def save(figure: Figure, folder: Path, name: str, kinds: Sequence[str] = ("png", "pdf")) -> Path:
    """Returns the first file."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with _laid_out(figure):
            for kind in kinds:
                undated = {"CreationDate": None} if kind == "pdf" else None
                figure.savefig(folder / f"{name}.{kind}", metadata=undated)
    return folder / f"{name}.{kinds[0]}"


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Once for all its files. With a layout engine, each would be laid out, and drawn twice."""
    engine = figure.get_layout_engine()
    if engine:
        engine.execute(figure)
    figure.set_layout_engine(None)
    try:
        yield
    finally:
        figure.set_layout_engine(engine)


@contextmanager
def saving_on_other_cores() -> Iterator[Save]:
    """A `save` that need not wait. At the end, all files are there."""
    cores, count = int(joblib.cpu_count()), 0
    sent: list[tuple[Future[Path], Callable[[], Path]]] = []
    style = {key: value for key, value in dict.items(rcParams) if key != "backend"}

    def save_soon(figure: Figure, folder: Path, name: str) -> None:
        nonlocal count
        count += 1
        work = partial(save, figure, folder, name)
        if count <= SAVED_HERE or cores == 1:
            work()
        else:
            sent.append((pool.submit(_in_style, style, work), work))

    with ProcessPoolExecutor(max(1, min(cores - 1, MOST_PROCESSES))) as pool:
        yield save_soon
        for future, work in reversed(sent):
            if future.cancel():  # this core is free now
                work()
        for future, work in sent:
            # A user's figure may hold what cannot travel. A real fault shows again here.
            if not future.cancelled() and future.exception():
                work()


def _in_style(style: dict[Any, Any], work: Callable[[], Path]) -> Path:
    with rc_context(style):
        return work()
