"""McMahan et al.: FedAvg, and the rounds that it needs on MNIST."""

from fedreplay.analysis.claims import NOT_REPRODUCED, REPRODUCED
from fedreplay.analysis.paper import Experiment, Finding, Paper, Tables

from . import exhibits
from .cells import IID, SHARDS
from .claims import claims


def experiment(name: str, title: str, about: str, controls: Tables) -> Experiment:
    return Experiment(
        name,
        title,
        claims(name),
        figures={f"{name}_rounds": exhibits.beside_the_papers, f"{name}_curves": exhibits.curves},
        tables={f"{name}_counts": exhibits.counts, f"{name}_tuning": exhibits.tuning},
        controls=controls,
        about=f"{about} A run ends at 97%, or after three times the paper's rounds.",
        remark=exhibits.remark,
    )


ON_IID = experiment(
    IID,
    "clients that are alike",
    "Each of 100 clients holds 600 images, drawn at random.",
    {"fedavg_controls": exhibits.controls},
)
ON_SHARDS = experiment(
    SHARDS,
    "clients of two digits",
    "Each of 100 clients holds two shards of 300 images, cut from the images in order of their "
    "digit. Cells with E above 1 or C above 0.1 are no claims until PROFILE=paper has run them.",
    {},
)
FINDINGS = [
    Finding(
        REPRODUCED,
        ON_IID.claims_on("fewer rounds"),
        "On clients that are alike, more local work and more clients need fewer rounds.",
    ),
    Finding(
        NOT_REPRODUCED,
        [*ON_IID.claims_on("E = 1, B = all: rounds"), *ON_IID.claims_on("E = 20, B = 10: rounds")],
        "On clients that are alike, one step a round needs {0:.0f} rounds, not 1,468, and the most "
        "local work {1:.0f}, not 32.",
    ),
    Finding(
        NOT_REPRODUCED,
        ON_SHARDS.claims_on("E = 1, B = 10: rounds"),
        "On clients of two digits, one pass in batches of ten needs {0:.0f} rounds, not 831.",
    ),
]
PAPER = Paper(
    "fedavg",
    "FedAvg: communication-efficient learning of deep networks (McMahan et al., 2017)",
    datasets=["mnist"],
    experiments=[ON_IID, ON_SHARDS],
    about="A hundred clients train a small network on handwritten digits. The paper counts the "
    "rounds to 97% accuracy, and finds that more local work and more clients need fewer.",
    terms={
        "round": "some clients train, and the server averages their weights",
        "E": "a client's passes over its images in a round",
        "B": "the images in one step of training",
        "C": "the share of clients that train in a round; 0 means one client",
        "rate": "the learning rate, which the paper tunes and does not give",
        "PROFILE": "the size at which an experiment is run",
    },
    findings=FINDINGS,
    figure="fedavg_iid_rounds",
    oddities=[
        "Its two tables disagree on the same setting (E = 1, B = 10, C = 0.1): 87 against 92 "
        "rounds, and on shards 664 against 831. We hold the same runs to both.",
        "It gives neither its rates nor the scale of its inputs, and the counts depend on both.",
    ],
)
