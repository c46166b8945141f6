"""Every setting of a run, with its default and its valid values. A part's own are beside it.

Hydra takes these classes as its schema. The library takes them as they are.
"""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from fedreplay.algorithms.ditto import DittoSettings
from fedreplay.algorithms.fedprox import FedproxSettings
from fedreplay.algorithms.moon import MoonSettings
from fedreplay.data.dataset import DataSettings
from fedreplay.data.functions import node_of
from fedreplay.data.partitions import PartitionSettings
from fedreplay.fleet.hardware import FleetSettings
from fedreplay.fleet.population import AttackSettings
from fedreplay.learning.aggregation import (
    FedadagradSettings,
    FedadamSettings,
    FedavgmSettings,
    RobustSettings,
)
from fedreplay.learning.local import PATHS
from fedreplay.learning.optimizer import OPTIMIZERS, cosine_rate
from fedreplay.ranges import fraction, is_function, one_of, positive, within
from fedreplay.selection.dqn import DqnSettings
from fedreplay.selection.fedcs import FedcsSettings
from fedreplay.selection.oort import OortSettings
from fedreplay.selection.power_of_choice import PowerOfChoiceSettings
from fedreplay.starting import StartSettings
from fedreplay.trust_selection.detector import TrustSettings
from fedreplay.trust_selection.reward import RewardSettings
from fedreplay.trust_selection.transfer import TransferSettings

MAX_CLIENTS = 1_000_000
MAX_LOCAL_AGENTS = 200
PARTS = ("model", "algorithm", "selector", "aggregator")
FUNCTIONS = ("data", "partition")  # which are parts too, where a user's function stands for them


@dataclass
class PretrainingSettings:
    epochs: int = within(0, 0)
    batch_size: int = within(16, 1)
    lr: float = positive(0.01)
    momentum: float = fraction(0.9)


@dataclass
class ChurnSettings:
    join: list[int] = within([], 1)
    leave: list[int] = within([], 0)


@dataclass
class AgentSettings:
    round_deadline: float = positive(3600.0)
    heartbeat: float = positive(1.0)
    silence: float = positive(6.0)
    role: str | None = one_of(None, "server", "client")
    jid: str | None = None
    server: str | None = None
    host: str | None = None
    port: int = within(5222, 1, 65535)
    ca_file: str | None = None
    register: bool = False
    allowed: list[str] = field(default_factory=list)
    min_clients: int | None = within(None, 1)
    share: int | None = within(None, 0)


def _part(target: str) -> Any:
    return field(default_factory=lambda: {"_target_": f"fedreplay.{target}"})


@dataclass
class Problem:
    """What is to be solved. Methods are compared only on the same problem."""

    experiment: str | None = None
    scaled_down: bool = False
    runtime: str = one_of("simulation", "simulation", "agents")
    data: DataSettings = field(default_factory=DataSettings)
    partition: PartitionSettings = field(default_factory=PartitionSettings)
    model: dict[str, Any] = _part("models.flamas_cnn")
    clients: int | None = within(None, 1, MAX_CLIENTS)
    edges: int = within(1, 1, 1000)
    clients_per_edge: int | None = within(None, 1)
    rounds: int = within(10, 1)
    stop_at: float | None = positive(None)  # an accuracy from 0 to 1, or an error, that ends it
    train: bool = True
    fleet: FleetSettings = field(default_factory=FleetSettings)
    attack: AttackSettings = field(default_factory=AttackSettings)
    churn: ChurnSettings = field(default_factory=ChurnSettings)
    stragglers: float = within(0.0, 0, 1)  # their share of a round's clients


@dataclass
class Method:
    """How it is solved."""

    algorithm: dict[str, Any] = _part("algorithms.FedAvg")
    selector: dict[str, Any] = _part("selection.Random")
    aggregator: dict[str, Any] = _part("learning.aggregation.FedAvg")
    clients_per_round: int | None = within(None, 1)
    share_per_round: float = within(1.0, 1e-6, 1)
    local_epochs: int = within(1, 1)
    local_steps: int | None = within(None, 1)  # in place of epochs
    keep_stragglers: bool = True
    batch_size: int = within(32, 1)
    optimizer: str = one_of("sgd", *OPTIMIZERS)
    lr: float = positive(0.05)
    lr_decay: float = within(1.0, 0.01, 1)  # a factor for each round
    lr_schedule: str = one_of("constant", "constant", "cosine")
    momentum: float = fraction(0.0)
    weight_decay: float = within(0.0, 0)
    clip_norm: float | None = positive(None)
    augment: bool = False
    augment_padding: int = within(4, 0, 128)
    augment_flip: bool = True
    freeze_norm: bool = False
    precision: str = one_of("float32", "float32", "bfloat16")
    pretraining: PretrainingSettings = field(default_factory=PretrainingSettings)
    start: StartSettings = field(default_factory=StartSettings)
    trust: TrustSettings = field(default_factory=TrustSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)
    transfer: TransferSettings = field(default_factory=TransferSettings)


@dataclass
class PartSections:
    """Each belongs to the method of a run whose algorithm, selector or aggregator asks for it."""

    fedprox: FedproxSettings = field(default_factory=FedproxSettings)
    moon: MoonSettings = field(default_factory=MoonSettings)
    ditto: DittoSettings = field(default_factory=DittoSettings)
    dqn: DqnSettings = field(default_factory=DqnSettings)
    oort: OortSettings = field(default_factory=OortSettings)
    power_of_choice: PowerOfChoiceSettings = field(default_factory=PowerOfChoiceSettings)
    fedcs: FedcsSettings = field(default_factory=FedcsSettings)
    fedavgm: FedavgmSettings = field(default_factory=FedavgmSettings)
    fedadam: FedadamSettings = field(default_factory=FedadamSettings)
    fedyogi: FedadamSettings = field(default_factory=FedadamSettings)
    fedadagrad: FedadagradSettings = field(default_factory=FedadagradSettings)
    robust: RobustSettings = field(default_factory=RobustSettings)


@dataclass
class Recording:
    """What is measured, and by which arithmetic. It changes what a run stores."""

    eval_every: int = within(1, 1)
    log_every: int = within(1, 1)
    evaluate_clients: bool = False
    inspect_round: int | None = within(None, 1)
    tuning: bool = False
    tuned: bool = False  # marks the runs whose values an experiment's own tuning chose
    path: str = one_of("auto", "auto", *PATHS)


@dataclass
class Execution:
    """Where and how a run is carried out, and what it is called. It makes no other run."""

    arm: str | None = None
    method: str | None = None
    condition: str | None = None
    profile: str = "standard"
    force: bool = False
    pictures: bool = True
    timed: bool = False
    agents: AgentSettings = field(default_factory=AgentSettings)
    workers: int | None = within(None, 1, 1024)
    device: str = one_of("auto", "auto", "cpu", "cuda")
    data_dir: str = field(default_factory=lambda: os.environ.get("FEDREPLAY_DATA") or "data")
    results_dir: str = "results"


@dataclass
class Settings(Execution, Recording, PartSections, Method, Problem):
    seed: int = within(0, 0, 2**32 - 1)

    @property
    def part_nodes(self) -> dict[str, dict[str, Any]]:
        """Each part's target and arguments, by its kind."""
        own = [kind for kind in FUNCTIONS if is_function(getattr(self, kind).name)]
        nodes = {kind: getattr(self, kind) for kind in PARTS}
        return nodes | {kind: node_of(getattr(self, kind)) for kind in own}

    @property
    def sections(self) -> dict[str, Any]:
        """Those that a part may ask for, by name."""
        return {name: value for name, value in vars(self).items() if is_dataclass(value)}

    @property
    def smallest_edge(self) -> int:
        """Its number of clients, once `clients` is known."""
        return self.clients_per_edge or (self.clients or 0) // max(self.edges, 1)

    def cohort_size(self, clients: int) -> int:
        """How many an edge of this many clients picks in a round."""
        return self.clients_per_round or max(1, round(self.share_per_round * clients))

    def lr_in(self, round: int) -> float:
        """The clients' rate in this round, counted from 1."""
        lr = self.lr * self.lr_decay ** (round - 1)
        return cosine_rate(lr, round - 1, self.rounds) if self.lr_schedule == "cosine" else lr


def settings_from(text: str) -> Settings:
    """The inverse of `json.dumps(asdict(settings))`."""
    values, defaults = json.loads(text), vars(Settings())
    sections = {k: type(defaults[k])(**v) for k, v in values.items() if is_dataclass(defaults[k])}
    return Settings(**values | sections)


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key, with its value as text."""
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            yield f"{prefix}{name}", text
