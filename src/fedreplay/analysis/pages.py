"""Pages of Markdown. The files of their tables and figures are written on the way."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from matplotlib.figure import Figure

from fedreplay.analysis import figure_files
from fedreplay.analysis.exhibits import Block
from fedreplay.analysis.figure_files import Save
from fedreplay.analysis.tables import markdown, markdown_text, write_table


def paragraphs(blocks: Iterable[Block], folder: Path, save: Save) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, str):
            yield block
        elif isinstance(block.content, Figure):
            yield from figure_paragraphs([(block.name, block.caption, block.content)], folder, save)
        else:
            write_table(block.content, folder / "tables", block.name, block.note)
            links = f"([CSV](tables/{block.name}.csv), [LaTeX](tables/{block.name}.tex))"
            yield f"{markdown_text(block.caption)} {links}"
            yield markdown(block.content)


def write_page(path: Path, lines: Iterable[str]) -> None:
    text = "\n\n".join(filter(None, map(str.strip, lines)))
    path.write_text(f"{text}\n", encoding="utf-8")


def figure_paragraphs(
    figures: Iterable[tuple[str, str, Figure]], folder: Path, save: Save = figure_files.save
) -> Iterator[str]:
    for name, caption, figure in figures:
        save(figure, folder / "figures", name)
        yield f"![{name}](figures/{name}.png)"
        yield f"{markdown_text(caption)} ([PDF](figures/{name}.pdf))"
