"""Li et al.: FedProx, which keeps the partial work of stragglers and adds a proximal term."""

from fedreplay.analysis.paper import Paper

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
    figure="fedprox_synthetic_curves",
    oddities=[
        "In the synthetic data, alpha is meant to set how far the clients' rules differ. It adds "
        "the same number to every class's score, so it changes no label.",
        "At 90% stragglers, FedAvg learns from one client a round, and FedProx from ten.",
        "The paper splits each client's data 80/20, and the authors' code 90/10. We follow the "
        "code.",
    ],
)
