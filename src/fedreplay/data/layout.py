"""What each level of a user's folders is: as `data.layout` states it, or as their names show."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedreplay.data.findings import listed
from fedreplay.errors import FedreplayError

TEST, VALIDATION, TRAIN = range(3)
SIDE_WORDS = {
    TEST: "test|testing|tst|hold ?out|held ?out",
    VALIDATION: "val|valid|validate|validating|validation|dev",
    TRAIN: "train|training|trn",
}
ROLES = ("class", "client", "split", "group", "any")
CONTAINERS = {"images", "image", "imgs", "img", "pictures", "photos", "data", "png", "jpg", "jpeg"}
HOW = (
    "data.layout says what each level of folders is, as in data.layout={}; a level is class, "
    "client, split, group (such as a patient), any, or the name of the one folder to read"
)

Folders = tuple[str, ...]  # the names between data_dir and an image


@dataclass(frozen=True)
class Layout:
    """A role or a folder's name for each level. Deeper folders belong to the last level."""

    levels: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join(self.levels)

    def holds(self, folders: Folders) -> bool:
        return len(folders) >= len(self.levels) and all(map(_fits, self.levels, folders))

    def names(self, role: str, places: Sequence[Folders]) -> list[str]:
        """Each image's folder with that role, or nothing if no level has it."""
        if role not in self.levels:
            return []
        return [folders[self.levels.index(role)] for folders in places]

    def advice(self) -> str:
        """How to say otherwise, with the likeliest other reading as the example."""
        swapped = {"client": "class", "class": "group"}
        if "client" in self.levels and "group" not in self.levels:
            return HOW.format("/".join(swapped.get(level, level) for level in self.levels))
        return HOW.format("class/group")


def stated_layout(text: str) -> Layout:
    levels = tuple(folded(level.strip()) for level in text.strip("/").split("/"))
    if levels.count("class") != 1 or any(levels.count(r) > 1 for r in ("client", "split", "group")):
        raise FedreplayError(
            f"data.layout={text} must have class once, and client, split and group at most once; "
            + HOW.format("split/class")
        )
    return Layout(levels)


def guessed_layout(root: Path, places: Sequence[Folders]) -> Layout:
    """Refuses folders that could well be read in another way, save `client/class`."""
    below, wrappers = sorted(set(places) - {()}), 0
    while len({folders[wrappers] for folders in below}) == 1:
        deeper = [folders for folders in below if len(folders) > wrappers + 1]
        if not deeper:
            break
        below, wrappers = deeper, wrappers + 1
    if not below:
        raise FedreplayError(f"{root} has no folders of images; give each class a folder")
    shallow, deep = min(below, key=len), max(below, key=len)
    if len(shallow) != len(deep):
        examples = ("any/" * wrappers + each for each in ("class", "split/class", "client/class"))
        raise FedreplayError(
            f"{root.joinpath(*shallow)} and {root.joinpath(*deep)} hold images at different "
            f"depths. {HOW.format(' or '.join(examples))}. Deeper images then belong "
            "to the last level, and shallower ones are left out"
        )
    roles = ["any"] * wrappers + [_role(root, below, i) for i in range(wrappers, len(deep))]
    unknown = [index for index, role in enumerate(roles) if role is None]
    if len(unknown) not in (1, 2):
        raise FedreplayError(
            f"{root.joinpath(*deep)} does not show which folder is the class. "
            + HOW.format("any/" * wrappers + "client/class/group")
        )
    roles[unknown[-1]] = "class"
    return Layout(tuple(role or "client" for role in roles))


def side_of(name: str) -> int | None:
    """The side of the split that a name such as `Training`, `valSet` or `seg_test` means."""
    words = " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    sides = [
        side
        for side, spellings in SIDE_WORDS.items()
        if re.search(rf"\b({spellings})(set|data|dataset|images)?\b", words)
    ]
    return sides[0] if len(sides) == 1 else None


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _fits(level: str, name: str) -> bool:
    if level == "split":
        return side_of(name) is not None
    return level in ROLES or level == folded(name)


def _role(root: Path, places: Sequence[Folders], level: int) -> str | None:
    """`any` or `split` where the names at this level say so. Else they are classes or clients."""
    side_by_name = {folded(folders[level]): side_of(folders[level]) for folders in places}
    names, sides = set(side_by_name), set(side_by_name.values()) - {None}
    repeats_parent = all(folders[level] == folders[level - 1] for folders in places)
    if level > 0 and (repeats_parent or names <= CONTAINERS):
        return "any"
    if len(sides) == len(names) > 1:
        return "split"
    is_last = level == len(places[0]) - 1
    if len(sides) > 1 or (sides and not is_last):  # one class may well be called train or valid
        raise FedreplayError(
            f"the folders {listed(sorted(names))} in {root} are not plainly train, val and test. "
            f"Rename them, or state the layout: {HOW.format('any/' * level + 'split/class')}. "
            "At a split level, folders with other names are left out"
        )
    if level > 0 and "images" in names:
        raise FedreplayError(
            f"the folders {listed(sorted(names))} in {root} do not look like classes or clients. "
            + HOW.format("any/" * (level - 1) + "class/images")
        )
    return None
