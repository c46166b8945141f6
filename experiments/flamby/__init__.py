"""Ogier du Terrail et al.: FLamby's benchmark of federated methods, on heart disease."""

from fedreplay.analysis.claims import REPRODUCED, UNDECIDED
from fedreplay.analysis.paper import Finding, Paper

from . import heart

on = heart.EXPERIMENT.claims_on
FINDINGS = [
    Finding(
        REPRODUCED,
        [*on("centralized"), *on("FedAvg"), *on("FedAdam")],
        "Pooled data gives {0:.1f}%, FedAvg {1:.1f}% and FedAdam {2:.1f}%.",
        heart.at_equal_rates,
    ),
    Finding(UNDECIDED, on("SCAFFOLD"), "SCAFFOLD reaches {0:.1f}%.", heart.with_weights),
]
PAPER = Paper(
    "flamby",
    "FLamby's heart disease benchmark (Ogier du Terrail et al., 2022)",
    datasets=["heart_disease"],
    experiments=[heart.EXPERIMENT],
    about="Four hospitals predict heart disease: alone, with their data pooled, or by one of six "
    "federated methods.",
    terms={
        "round": "the hospitals train, and the server combines their weights",
        "FedAvg": "the server averages the weights",
        "FedProx, SCAFFOLD": "likewise, but each step is corrected for the hospital's drift",
        "FedAdam, FedYogi, FedAdagrad": "the server takes an adaptive step toward that average",
        "UCI": "the University of California, Irvine, which publishes the data",
        "CC BY": "Creative Commons Attribution, its licence",
        "arm": "the name of one setting of an experiment, by which it is run",
    },
    findings=FINDINGS,
    figure="flamby_results",
    oddities=[
        "FedAvg, FedProx and SCAFFOLD have the same mean and deviation, and so do the three "
        "adaptive servers.",
        "The adaptive servers' hospitals train at three to ten times FedAvg's rate, so the gap "
        "between the two groups may be the rate's.",
        "A federated model is trained on rows that each hospital standardizes by itself, and "
        "tested on rows that are standardized by all hospitals together.",
    ],
)
