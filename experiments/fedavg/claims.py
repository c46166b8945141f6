"""Each count of the two tables, and the orders that they are meant to show."""

from fedreplay.analysis.claims import Band, Claim, Order, percent_above, relative

from .cells import ALL, CELLS, TABLE_1, TABLE_4, Cell

FACTOR = 1.5
ASSUMED = [
    "Pixels go from 0 to 1, and the first weights are PyTorch's.",
    "Each cell's rate is the one that first reaches the target on validation data, on one tuning "
    "seed. The grid has steps of 10^(1/3), and both neighbours of that rate were tried.",
    "Of the 10,000 test images, 4,000 are our validation data, and 6,000 score a run after each "
    "round.",
]
BAND = f"A count's band is a factor of {FACTOR} either way."
# The paper has the first of each pair as the slower.
MORE_WORK = [
    (TABLE_4[1, ALL], TABLE_4[1, 50]),
    (TABLE_4[1, 50], TABLE_4[1, 10]),
    *((TABLE_4[1, batch], TABLE_4[10, batch]) for batch in (ALL, 50, 10)),
]
MORE_CLIENTS = [(TABLE_1[1], TABLE_1[10]), (TABLE_1[10], TABLE_1[100])]


def claims(experiment: str) -> list[Claim]:
    return [
        *(count(experiment, cell) for cell in CELLS),
        *(order(experiment, "more local work needs", *pair) for pair in MORE_WORK),
        *(order(experiment, "more clients need", *pair) for pair in MORE_CLIENTS),
    ]


def count(experiment: str, cell: Cell) -> Claim:
    reported = cell.reported(experiment)
    return Claim(
        f"Table {cell.table}, {cell.label}: rounds to 97%",
        reported,
        cell.rounds,
        Band(reported / FACTOR, reported * FACTOR),
        [*ASSUMED, BAND],
        optional=cell.is_optional(experiment),
    )


def order(experiment: str, what: str, slower: Cell, faster: Cell) -> Claim:
    more, fewer = slower.reported(experiment), faster.reported(experiment)
    return Claim(
        f"{what} fewer rounds: {slower.label} over {faster.label}, %",
        f"{more} against {fewer}",
        relative(slower.rounds, faster.rounds),
        Order(percent_above(float(more), float(fewer))),
        ASSUMED,
        optional=faster.is_optional(experiment),
    )
