"""Rjoub et al.: client selection by trust and a deep Q-network, on chest X-rays."""

from fedreplay.analysis.claims import NOT_REPRODUCED, REPRODUCED, UNDECIDED
from fedreplay.analysis.paper import Finding, Paper

from . import exp5, exp6, exp7, exp8, exp9

FINDINGS = [
    Finding(
        REPRODUCED,
        exp5.EXPERIMENT.claims_on("TDRF is more accurate than DRFT"),
        "Trust is worth {0:.1f} points of accuracy, where the paper has 2.4.",
    ),
    Finding(
        REPRODUCED,
        exp6.EXPERIMENT.claims_on("TDRFT is more accurate than TDRF"),
        "Over 5 to 50 edge servers, transfer is worth {0:.1f} points, where the paper has 0.75.",
    ),
    Finding(
        REPRODUCED,
        exp7.EXPERIMENT.claims_on("TDRFT is more accurate than RS"),
        "After 1,000 rounds, the full method leads random picks among trusted devices by "
        "{0:.1f} points.",
    ),
    Finding(
        REPRODUCED,
        exp9.EXPERIMENT.claims_on("TDRF's rounds are shorter than RS's"),
        "With trust, the learned rule's rounds are shorter than those of random picks.",
    ),
    Finding(
        NOT_REPRODUCED,
        exp5.EXPERIMENT.claims_on("TDRFT accuracy"),
        "The full method reaches {0:.1f}%, not 97.2 to 99.1%.",
        exp5.why_it_falls_short,
    ),
    Finding(
        NOT_REPRODUCED,
        exp5.EXPERIMENT.claims_on("DRFT is more accurate than RR"),
        "Without trust, the learned rule's gap to picking trusted devices in turn is {0:+.1f} "
        "points, not +2.45.",
        exp5.why_trust_counts,
    ),
    Finding(
        NOT_REPRODUCED,
        exp9.EXPERIMENT.claims_on("TDRF's rounds are shorter than DRF's"),
        "Trust does not shorten rounds: it rules out some fast devices.",
    ),
    Finding(
        NOT_REPRODUCED,
        [
            *exp8.EXPERIMENT.claims_on("RR earns more reward than RS"),
            *exp9.EXPERIMENT.claims_on("RR's rounds are shorter than RS's"),
        ],
        "Picking in turn is no better than picking at random, in reward or in time.",
    ),
    Finding(
        UNDECIDED,
        exp5.EXPERIMENT.claims_on("TDRFT is more accurate than TDRF"),
        "It is still open whether transfer helps five edge servers.",
    ),
]
PAPER = Paper(
    "trust_selection",
    "Trust-augmented client selection (Rjoub, Wahab, Bentahar, Cohen and Bataineh, 2022)",
    datasets=["covid_xray"],
    axes=["edges", "clients_per_edge"],
    experiments=[each.EXPERIMENT for each in (exp5, exp6, exp7, exp8, exp9)],
    about="Edge servers train a classifier of chest X-rays, each on devices that it picks. They "
    "learn whom to pick, from a reward for speed, low cost and trust, a score of how normally a "
    "device behaves. In a transfer, all take over the best server's model. The paper does not say "
    "how devices misbehave, so the verdicts rest on our model of that.",
    terms={
        "edge": "an edge server, with its devices; a device is a client",
        "round": "each edge picks devices, they train, and it averages their weights",
        "DQN": "deep Q-network: the neural network that learns which devices to pick",
        "TDRFT": "the paper's full method: the DQN, with trust and transfer",
        "TDRF": "the DQN with trust, but no transfer",
        "DRFT": "the DQN with transfer, but no trust",
        "DRF": "the DQN with neither",
        "RR": "round robin: the trusted devices in turn",
        "RS": "random selection among the trusted devices",
        "COVID-19": "coronavirus disease; the other two classes are normal and viral pneumonia",
        "precision, recall": "the share of alarms that are right, and of cases that raise one",
        "F1": "the harmonic mean of precision and recall",
        "detector": "what lowers trust: it flags a task whose use of resources is abnormal",
        "own reward": "the reward as a method sees it, with its trust in place of true honesty",
        "fairness": "Jain's index of how often each device was picked: 1 is even",
        "arm": "the name of one setting of an experiment, by which it is run",
        "ms": "milliseconds",
    },
    findings=FINDINGS,
    figure="trust_figure_2",
    oddities=[
        "TDRFT's precision and recall give an F1 of 0.940, not its 0.958.",
        "2,905 images over 1,000 devices is under three each, against a batch of 128.",
        'The "top 50" of 50 devices is no selection, and ten outputs serve three classes.',
        "It swaps the definitions of false positives and negatives. Our Table 1 gives both ways.",
        "Figures 4 and 5 give different accuracies for the same numbers of edge servers.",
        "It describes no misbehaving device, split, seed or learning rate.",
    ],
)
