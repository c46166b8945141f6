"""FLaMAS, experiment 4: agents that join late."""

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis.claims import Claim, minus, near
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.study import Study

from .figures import agent_curves
from .table_1 import LATE, LOCAL_EPOCHS

SCHEDULE = "In exp4, the clients join at rounds 1, 2 and 3, and train for five epochs a round."


def gap_on_entry(study: Study) -> pd.Series:
    """A late agent's accuracy in its first round, less the first agent's in that round."""

    def mean_gap(curve: pd.DataFrame) -> float:
        agents = 100 * curve.filter(like="test_accuracy/client_")
        gaps = agents.iloc[:, 1:].sub(agents.iloc[:, :1].mean(axis="columns"), axis="index")
        return float(gaps.bfill().iloc[0].mean())

    return study.by_seed("paper", mean_gap)


def figure_12(study: Study) -> Figure:
    """Our version of the paper's Figure 12: each client's accuracy from its first round."""
    return agent_curves(study, LATE, "Agents that join late")


EXPERIMENT = Experiment(
    "exp4",
    "agents that join late",
    claims=[
        *LATE.claims(),
        Claim(
            "late agents catch up at once: gap to the first agent, points",
            "in words",
            gap_on_entry,
            near(0),
            SCHEDULE,
            headline=True,
        ),
        Claim(
            "late agents do no harm: gap to three from the start, points",
            "in words",
            minus(LATE.last, LOCAL_EPOCHS[5].last),
            near(0),
            SCHEDULE,
        ),
    ],
    figures={"flamas_figure_12": figure_12},
    about="Three clients join one by one, while the run is under way.",
)
