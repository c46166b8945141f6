"""Li et al.: FedProx, which keeps the partial work of stragglers and adds a proximal term."""

from fedreplay.analysis.claims import REPRODUCED, UNDECIDED
from fedreplay.analysis.paper import Finding, Paper

from .stragglers import experiment

DIGITS = f"{__name__}.digits.load"
SYNTHETIC = experiment(
    "fedprox_synthetic",
    "stragglers on synthetic data",
    "synthetic",
    "Each of 30 clients draws its inputs, and the rule that labels them, in a way of its own.",
)
MNIST = experiment(
    "fedprox_mnist",
    "stragglers on MNIST",
    DIGITS,
    "Each of 1,000 clients holds two digits, in very unequal amounts.",
)
FINDINGS = [
    Finding(
        REPRODUCED,
        [*SYNTHETIC.claims_on("mu = 1 beats"), *MNIST.claims_on("mu = 1 beats")],
        "The pull helps at every share of stragglers. With none, it is worth {0:.1f} points on "
        "synthetic data, and {3:.1f} on handwritten digits.",
    ),
    Finding(
        REPRODUCED,
        MNIST.claims_on("dropping it, at 90%"),
        "On the digits, with 90% stragglers, keeping their work is worth {0:.1f} points.",
    ),
    Finding(
        UNDECIDED,
        [*SYNTHETIC.claims_on("dropping it, at 50%"), *MNIST.claims_on("dropping it, at 50%")],
        "With 50% stragglers, it is still open whether keeping their work helps.",
    ),
]
PAPER = Paper(
    "fedprox",
    "FedProx: federated optimization in heterogeneous networks (Li et al., 2020)",
    datasets=["synthetic", DIGITS],
    experiments=[SYNTHETIC, MNIST],
    about="Some clients finish only a part of their work. The paper finds it better to keep that "
    "part than to drop it, and better still to pull each client toward the server's model.",
    terms={
        "straggler": "a client that finishes only some of its epochs in a round",
        "FedAvg": "the server averages the weights of the clients that finish",
        "FedProx": "it averages the stragglers' too",
        "mu": "the strength of FedProx's pull toward the weights that the round began with",
        "MNIST": "a set of handwritten digits",
    },
    findings=FINDINGS,
    figure="fedprox_synthetic_curves",
    oddities=[
        "In the synthetic data, alpha is meant to set how far the clients' rules differ. It adds "
        "the same number to every class's score, so it changes no label.",
        "At 90% stragglers, FedAvg learns from one client a round, and FedProx from ten.",
        "The paper splits each client's data 80/20, and the authors' code 90/10. We follow the "
        "code.",
    ],
)
