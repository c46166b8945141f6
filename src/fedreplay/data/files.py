"""Which files in a folder are images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedreplay.errors import FedreplayError

READABLE = {
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".webp", ".avif"),
    *(".tif", ".tiff", ".bmp", ".dib", ".gif", ".tga", ".pcx", ".qoi"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
}
# These count as images, so that each is refused by name when it is decoded.
UNREADABLE = {
    *(".heic", ".heif", ".jxl", ".exr", ".svg", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".mha", ".nrrd", ".svs", ".czi", ".nd2"),
}


def entries(folder: Path) -> list[Path]:
    """In an order that is the same on every file system."""
    try:
        return sorted(folder.iterdir(), key=lambda entry: (entry.name.casefold(), entry.name))
    except OSError as error:
        raise FedreplayError(
            f"{folder} cannot be read ({error.strerror}); allow that, or move it away"
        ) from error


def is_hidden(path: Path) -> bool:
    """As what archivers, editors and file browsers leave is."""
    return path.name.startswith((".", "__"))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir() and not is_hidden(path)]


def image_files(folder: Path) -> list[Path]:
    return images_among([path for path in entries(folder) if not path.is_dir()])


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below the folder, through links. A hidden folder is given, and not entered."""
    target = folder.resolve()
    if any(earlier.is_relative_to(target) for earlier in above):
        raise FedreplayError(f"{folder} links to a folder that holds it; remove the link")
    for path in entries(folder):
        if is_hidden(path) or path.is_file():
            yield path
        elif path.is_dir():
            yield from walk(path, (*above, target))
        elif path.is_symlink():
            raise FedreplayError(
                f"{path} links to {path.readlink()}, which is not there; mend or remove the link"
            )


def images_among(files: Sequence[Path]) -> list[Path]:
    """An unreadable image does not count if a converted copy lies beside it."""
    visible = [path for path in files if not is_hidden(path)]
    readable = {_stem(path) for path in visible if suffix(path) in READABLE}
    return [
        path
        for path in visible
        if suffix(path) in READABLE or (suffix(path) in UNREADABLE and _stem(path) not in readable)
    ]


def suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def _stem(path: Path) -> str:
    return str(path)[: -len(suffix(path))]
