"""The partition in which one hospital trains alone, and is still scored on all test rows."""

import numpy as np

from fedreplay.data.dataset import Rows
from fedreplay.errors import FedreplayError


def only(owners: Rows | None, hospital: int) -> list[Rows]:
    if owners is None:
        raise FedreplayError("a hospital alone needs data that names them, as data=heart_disease")
    return [np.flatnonzero(owners == hospital)]
