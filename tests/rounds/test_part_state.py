import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from fedreplay.errors import FedreplayError
from fedreplay.learning.aggregation import FedAvgM
from fedreplay.learning.weights import sha256
from fedreplay.rounds.part_state import PartState
from fedreplay.selection import Dqn, Oort, Random, RoundRobin
from fedreplay.settings import DqnSettings, OortSettings, Settings
from fedreplay.simulation import assemble, simulate
from fedreplay.tracking.states import load_state, save_state
from tests.samples import MLP, federation, toy_dataset


class Empty:
    pass


def stored(state, folder):
    save_state(folder / "state", state)
    return load_state(folder / "state")


def revived(folder, **attributes):
    part, new = Empty(), Empty()
    state = PartState(part)
    vars(part).update(attributes)
    PartState(new).load(stored(state.saved(), folder))
    return new


@pytest.mark.parametrize(
    "value",
    [
        Counter({np.int64(3): 2}),
        defaultdict(list, {(1, "a"): [Counter("aab")]}),
        OrderedDict(b=1, a=None),
        deque([1.5, {2}], maxlen=4),
        {torch.Size([2, 3]): np.arange(6, dtype=np.uint32).reshape(2, 3).T[::-1]},
        (torch.ones(2, dtype=torch.bfloat16), np.float32(0.1), np.zeros(0, bool), 2**80),
    ],
)
def test_a_value_comes_back_as_it_was(tmp_path, value):
    assert repr(revived(tmp_path, value=value).value) == repr(value)


def test_two_names_for_one_object_stay_so(tmp_path):
    row, counts = np.zeros(2), Counter()
    new = revived(tmp_path, rows=[[], row, row], counts=counts, again={"x": (counts, row)})
    assert new.rows[1] is new.rows[2] is new.again["x"][1]
    assert new.counts is new.again["x"][0]


def cycle():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    "value",
    [
        np.random.default_rng(0),
        threading.Lock(),
        lambda: 0,
        defaultdict(lambda: 1.0),
        namedtuple("Pair", "a b")(1, 2),
        np.array(["text"]),
        np.ma.masked_array([1]),
        [torch.zeros(1, requires_grad=True)],
        [table := np.zeros((2, 2)), table[1]],
        [tensor := torch.zeros(2), tensor.numpy()],
        cycle(),
    ],
)
def test_what_would_come_back_otherwise_is_not_saved(value):
    state = PartState(part := Empty())
    assert state.saved() == {}
    part.value = value
    assert state.saved() is None


def test_slots_are_state_too():
    @dataclass(slots=True, frozen=True)
    class Slotted:
        count: int

    PartState(new := Slotted(0)).load(PartState(Slotted(5)).saved())
    assert new.count == 5


@pytest.mark.parametrize(
    "change",
    [
        lambda part: setattr(part.settings, "cutoff", 0.1),
        lambda part: part.on_the_class.append(1),
        lambda part: setattr(type(part), "calls", 1),
        lambda part: delattr(part, "gains"),
    ],
)
def test_a_change_that_loading_would_not_repeat_prevents_saving(change):
    class Mine(Oort):
        on_the_class = []  # noqa: RUF012

    state = PartState(part := Mine(OortSettings()))
    assert state.saved()
    change(part)
    assert state.saved() is None


class Fair(RoundRobin):
    def __init__(self):
        super().__init__()
        self.picks = Counter()

    def select(self, view, k, rng):
        picked = super().select(view, k + 2, rng)
        picked = sorted(picked, key=lambda id: self.picks[id])[:k]
        self.picks.update(picked)
        return picked


class Wary(Dqn):
    """Its parent has a state_dict, which knows nothing of `rested`."""

    rested = 0

    def fit(self, practice):
        super().fit(practice)
        self.rested = 4

    def select(self, view, k, rng):
        self.rested += 1
        return np.roll(super().select(view, len(view.available), rng), self.rested)[:k]


class Fading(FedAvgM):
    scale = 1.0

    def aggregate(self, weights, updates):
        self.scale *= 0.5
        return super().aggregate(weights, updates)

    def step(self, name, change):
        return self.scale * super().step(name, change)


@pytest.mark.parametrize("selector", ["Fair", "Wary"])
def test_subclasses_resume_to_the_same_bits(tmp_path, selector):
    def make():
        return federation(
            selector={"_target_": f"{__name__}.{selector}"},
            aggregator={"_target_": f"{__name__}.Fading"},
            dqn=DqnSettings(episodes=1, episode_rounds=5),
            clients_per_round=3,
            rounds=6,
        )

    whole, resumed, states = make(), make(), []
    simulate(whole, lambda *_: states.append(stored(whole.state_dict(), tmp_path)))
    resumed.load_state_dict(states[2])
    simulate(resumed)
    assert sha256(resumed.final_weights()) == sha256(whole.final_weights())


def test_an_inherited_state_dict_does_not_answer_for_a_new_generator():
    selector = Wary(DqnSettings(), Settings().fleet, 0)
    state = PartState(selector)
    assert state.saved()
    selector.rng = np.random.default_rng(0)
    assert state.saved() is None


def test_a_parts_own_state_dict_is_all_that_is_saved(tmp_path):
    class Own:
        def __init__(self):
            self.lock, self.counts = threading.Lock(), Counter()

        def state_dict(self):
            return {"mine": self.counts}

        def load_state_dict(self, state):
            self.counts = state["mine"]

    part, new = Own(), Own()
    part.counts[1] += 2
    PartState(new).load(stored(PartState(part).saved(), tmp_path))
    assert (new.counts[1], new.counts[7]) == (2, 0)


def test_a_run_can_resume_only_while_its_parts_can_be_saved():
    class Late(Random):
        def observe(self, outcome):
            self.rng = np.random.default_rng(0) if outcome.round == 2 else None

    run, answers = federation(parts={"selector": Late()}, rounds=2), []
    simulate(run, lambda *_: answers.append(run.edges[0].can_resume))
    assert answers == [True, False]
    with pytest.raises(FedreplayError, match="selector Late has state that cannot be saved"):
        run.state_dict()


class Unsavable(Random):
    def fit(self, practice):
        self.rested, self.rng = 4, np.random.default_rng(0)


@pytest.mark.parametrize("selector", ["Wary", "Unsavable"])
def test_a_fitted_selector_is_whole_when_a_cache_answers(tmp_path, selector):
    kept = {}

    def cache(part, inputs, make):
        if not kept:
            kept.update(stored(make(), tmp_path))
        return kept

    node, dqn = {"_target_": f"{__name__}.{selector}"}, DqnSettings(episodes=1, episode_rounds=5)
    settings = Settings(model=MLP, selector=node, dqn=dqn)
    runs = [assemble(settings, toy_dataset(), cache=cache) for _ in range(2)]
    assert [run.edges[0].selector.rested for run in runs] == [4, 4]
