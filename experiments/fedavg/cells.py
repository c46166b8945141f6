"""The cells of the paper's Tables 4 and 1: rounds until the test accuracy reaches 97%."""

from dataclasses import dataclass

import pandas as pd

from fedreplay.analysis.crossing import rounds_to_reach
from fedreplay.analysis.study import Study

TARGET = 0.97
ALL = 600  # a client's images
IID, SHARDS = "fedavg_iid", "fedavg_shards"


@dataclass(frozen=True)
class Cell:
    table: int
    iid: int  # the paper's rounds
    shards: int
    epochs: int = 1
    batch: int = 10
    clients: int = 10  # of the 100, in a round

    @property
    def arm(self) -> str:
        if self.clients != 10:
            return f"clients_{self.clients}"
        return f"e{self.epochs}_b{'_all' if self.batch == ALL else self.batch}"

    @property
    def label(self) -> str:
        if self.table == 1:
            return f"C = {0 if self.clients == 1 else self.clients / 100:g}"
        return f"E = {self.epochs}, B = {'all' if self.batch == ALL else self.batch}"

    def reported(self, experiment: str) -> int:
        return self.iid if experiment == IID else self.shards

    def is_optional(self, experiment: str) -> bool:
        """Whether only the profile `paper` runs it."""
        return experiment == SHARDS and (self.epochs > 1 or self.clients > 10)

    def rounds(self, study: Study) -> pd.Series:
        return rounds(study, self.arm)


def rounds(study: Study, arm: str, target: float = TARGET) -> pd.Series:
    return study.by_seed(arm, lambda curve: rounds_to_reach(curve, "test_accuracy", target))


TABLE_4 = {
    (cell.epochs, cell.batch): cell
    for cell in (
        Cell(4, 1468, 1817, epochs=1, batch=ALL),
        Cell(4, 156, 1100, epochs=10, batch=ALL),
        Cell(4, 144, 1183, epochs=1, batch=50),
        Cell(4, 92, 957, epochs=20, batch=ALL),
        Cell(4, 92, 831, epochs=1, batch=10),
        Cell(4, 45, 881, epochs=10, batch=50),
        Cell(4, 39, 835, epochs=20, batch=50),
        Cell(4, 34, 497, epochs=10, batch=10),
        Cell(4, 32, 738, epochs=20, batch=10),
    )
}
TABLE_1 = {
    cell.clients: cell
    for cell in (
        Cell(1, 316, 3275, clients=1),
        Cell(1, 87, 664, clients=10),
        Cell(1, 77, 619, clients=20),
        Cell(1, 75, 443, clients=50),
        Cell(1, 70, 380, clients=100),
    )
}
CELLS = [*TABLE_4.values(), *TABLE_1.values()]
