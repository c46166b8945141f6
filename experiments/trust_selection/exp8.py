"""Trust-augmented selection, Figure 6: rewards."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fedreplay.analysis import plots
from fedreplay.analysis.claims import Claim, Order, percent_above, relative
from fedreplay.analysis.measures import per_round
from fedreplay.analysis.paper import Experiment
from fedreplay.analysis.study import Study

from .methods import (
    IN_WORDS,
    MISBEHAVIOUR,
    SELECTION_CONTROLS,
    WITHOUT_TRANSFER,
    along,
    control_table,
    mean_of,
    ranked_pairs,
)

REWARDS = {
    50: (143, 131, 67, 61),
    75: (137, 130, 70, 64),
    100: (134, 122, 66, 62),
    125: (133, 125, 67, 63),
    150: (134, 128, 65, 60),
}
CONTROL_DEVICES = 100
RIVALS = {
    **dict.fromkeys(WITHOUT_TRANSFER),
    "random_without_trust": "rs",
    **dict.fromkeys(("untrained", *SELECTION_CONTROLS), "tdrf"),
}
ARMS = {
    **IN_WORDS,
    "random_without_trust": "at random, among all devices",
    "untrained": "the DQN before it has learned",
    **SELECTION_CONTROLS,
}
REWARD = (
    "A picked device earns 1 if it is honest and on time, less half its time as a share of the "
    "deadline, and half its energy as a share of the maximum. A method learns with its trust in "
    "place of honesty."
)
reward = partial(mean_of, "reward")


def reward_claim(devices: int, ahead: str, behind: str) -> Claim:
    reported = dict(zip(WITHOUT_TRANSFER, REWARDS[devices], strict=True))
    rewards = (partial(reward, arm, clients_per_edge=devices) for arm in (ahead, behind))
    return Claim(
        f"{ahead.upper()} earns more reward than {behind.upper()} at {devices} devices, %",
        f"{reported[ahead]} against {reported[behind]}",
        relative(*rewards),
        Order(percent_above(reported[ahead], reported[behind])),
        (MISBEHAVIOUR, REWARD),
        headline=devices in (50, 150),
    )


def controls(study: Study) -> pd.DataFrame:
    """Our controls, at 100 devices. Each changes one thing in the arm that it is measured
    against."""
    score = partial(per_round, metric="reward")
    return control_table(study, RIVALS, ARMS, "reward", score, clients_per_edge=CONTROL_DEVICES)


def figure_6(study: Study) -> Figure:
    """Our version of the paper's Figure 6: mean reward a round. On the left, all methods are
    scored alike. In the middle, each is scored by the trust that it has."""
    figure, axes = plots.panels(3, width=11, share=False)
    titles = {"reward": "ours, by true honesty", "own_reward": "ours, by each method's own trust"}
    for ax, (metric, title) in zip(axes, titles.items(), strict=False):
        series = along(study, WITHOUT_TRANSFER, "clients_per_edge", partial(mean_of, metric))
        plots.bands(ax, series, "devices", "reward a round", legend=False)
        ax.set_title(title)
    axes[1].sharey(axes[0])
    axes[0].autoscale(axis="y")
    reported = pd.DataFrame(REWARDS, index=[arm.upper() for arm in WITHOUT_TRANSFER]).T
    plots.bands(axes[2], {arm: reported[[arm]] for arm in reported}, "devices", "reward")
    axes[2].set_title("the paper's, on its own scale")
    return figure


EXPERIMENT = Experiment(
    "exp8",
    "rewards",
    claims=[
        reward_claim(devices, *pair)
        for devices in REWARDS
        for pair in ranked_pairs(WITHOUT_TRANSFER)
    ],
    figures={"trust_figure_6": figure_6},
    controls={"exp8_controls": controls},
    about="One edge picks 10 of 50 to 150 devices, for 10,000 rounds. No images are trained. The "
    "paper's rewards have no stated scale, so we judge by how many percent one method earns "
    "more than another.",
    remark=lambda _: "The paper's rewards have no stated scale: only their ratios are judged.",
)
