"""The version of everything that is stored: runs, checkpoints and exported tables."""

from fedreplay.errors import FedreplayError

FORMAT = 2


def checked_format(version: object, what: object) -> int:
    """`migration` reads every earlier one."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise FedreplayError(
            f"{what} has format {version}, and this fedreplay reads up to {FORMAT}; upgrade it"
        )
    return int(str(version))
