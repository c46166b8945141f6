from dataclasses import fields, is_dataclass, replace

import pytest

from fedreplay.description import DEFAULTS, Description, describe, params_of, unused
from fedreplay.learning.weights import sha256
from fedreplay.settings import AttackSettings, Settings
from fedreplay.simulation import assemble
from tests.samples import MLP, history, toy_dataset

OORT = {"_target_": "fedreplay.selection.Oort"}


def setting(**changes):
    return describe(Settings(**changes)).setting("data")


def test_a_run_has_only_the_sections_that_it_uses():
    sections = {key.partition(".")[0] for key in describe(Settings(selector=OORT)).params}
    assert "oort" in sections
    assert sections.isdisjoint({"dqn", "fedcs", "robust", "fedadam", "agents", "transfer"})


def test_a_new_setting_at_its_default_changes_no_identity(monkeypatch):
    before = describe(Settings(lr=0.1))
    monkeypatch.setitem(DEFAULTS, "weight_decay", "0.0")
    assert Description({**before.params, "weight_decay": "0.0"}).setting("") == before.setting("")
    assert Description({**before.params, "weight_decay": "0.1"}).setting("") != before.setting("")


def test_a_count_of_picks_is_the_same_as_a_share_only_where_all_edges_agree():
    assert setting(clients=10, edges=3) != setting(clients=10, edges=3, clients_per_round=3)
    assert setting(clients=9, edges=3) == setting(clients=9, edges=3, clients_per_round=3)
    assert setting(clients=10, share_per_round=0.5) == setting(clients=10, clients_per_round=5)
    assert setting(clients=7, edges=2, share_per_round=0.5) == setting(
        clients=7, edges=2, clients_per_round=2
    )


def test_the_problem_holds_no_choice_of_method():
    attack = AttackSettings(share=0.2)
    found = describe(Settings(rounds=3, attack=attack, lr=0.1, selector=OORT, workers=1, seed=4))
    assert found.problem == {"rounds": "3", "attack.share": "0.2"}


def moved(section, keys, prefix=""):
    """With each of these numbers and switches at another valid value."""
    changes = {}
    for field in fields(section):
        value, key = getattr(section, field.name), prefix + field.name
        if is_dataclass(value):
            changes[field.name] = moved(value, keys, f"{key}.")
        elif key in keys and type(value) in (bool, int, float):
            others = {bool: not value, int: value + 1, float: value * 0.9 or 0.1}
            changes[field.name] = others[type(value)]
    return replace(section, **changes)


@pytest.mark.parametrize("changes", [{}, {"train": False}, {"edges": 2}])
def test_what_counts_as_unused_changes_no_result(changes):
    first = Settings(model=MLP, rounds=2, clients=6, clients_per_round=2, device="cpu", **changes)
    idle = set(unused(params_of(first), ())) - {"pretraining.epochs"}  # which needs public data
    other = moved(first, idle)
    assert sum(params_of(first)[key] != params_of(other)[key] for key in idle) > 50
    federations = [assemble(settings, toy_dataset()) for settings in (first, other)]
    curves = [history(each).filter(regex="accuracy|simulated|clients") for each in federations]
    assert curves[0].equals(curves[1])
    assert len({sha256(each.final_weights()) for each in federations}) == 1
