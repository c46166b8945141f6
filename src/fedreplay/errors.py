"""Failures that are reported as one message, without a traceback."""


class FedreplayError(Exception):
    """Something the user can put right. The message names the cause and the way out."""


class DivergedError(FedreplayError):
    """Training left the finite numbers, or is well on its way."""

    OPENING = "training diverged"

    def __init__(self, round: int, sign: str = "weights are not finite") -> None:
        super().__init__(f"{self.OPENING} in round {round}: {sign}; lower lr")
