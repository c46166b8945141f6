import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

import psutil
import pytest
import torch
from torch import nn

from fedreplay.algorithms import Algorithm
from fedreplay.learning import trainer
from fedreplay.learning.outside import Outside
from fedreplay.learning.processes import Processes, can_fork
from fedreplay.learning.workers import Workers
from fedreplay.simulation import simulate
from tests.algorithms.runs import network, small_run
from tests.processes import all_gone, eventually

pytestmark = pytest.mark.skipif(not can_fork(), reason="needs Linux without a GPU")
HEARD = []
NOTES = None
SCALE = 1.0


def workers():
    ours = psutil.Process()
    return [
        child
        for child in ours.children()
        if child.status() != psutil.STATUS_ZOMBIE and child.cmdline() == ours.cmdline()
    ]


@pytest.fixture
def play(monkeypatch):
    """The final weights' digest, and how many worker processes there were after each round."""

    def play(algorithm, processes=True, then=lambda round: None, **changes):
        monkeypatch.setattr(trainer, "STEPS_BEFORE_PROCESSES", 0 if processes else sys.maxsize)
        run, counts = small_run(algorithm, **{"workers": 2} | changes), []
        simulate(run, lambda round, _: (counts.append(len(workers())), then(round)))
        assert not workers()
        return run.weights_sha256(), counts

    return play


@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        ("fedavg", {"path": "plain"}),
        ("fedavg", {"edges": 2, "batch_size": 70, "freeze_norm": True}),
        ("scaffold", {"path": "fused"}),
        ("fedper", {"path": "plain"}),
    ],
)
def test_processes_give_the_bits_of_threads(play, algorithm, changes):
    digest, counts = play(algorithm, **changes)
    assert counts == [0, 2, 2]
    assert (digest, [0, 0, 0]) == play(algorithm, processes=False, **changes)


class Late(Algorithm):
    """Does something in one client's third round, when processes have long been at work."""

    def __init__(self, act):
        self.act = act

    def train(self, client, model):
        if (client.round, client.id) == (3, 1):
            self.act(model)
        client.train(model)


def test_a_users_error_arrives_as_it_was_raised(play):
    class OwnError(Exception):
        def __init__(self, code, *, hint):  # no pickle could rebuild it
            self.code, self.hint = code, hint

    def fail(_):
        raise OwnError(7, hint="mine") from KeyError("cause")

    with pytest.raises(OwnError) as caught:
        play(Late(fail))
    assert (caught.value.hint, caught.traceback[-1].name) == ("mine", "fail")
    assert isinstance(caught.value.__cause__, KeyError)
    assert not workers()


def draw(model):
    next(model.parameters()).data += torch.rand(())


def read(_):
    Path("notes").read_text()


def rescale(_):
    global SCALE  # noqa: PLW0603
    SCALE += 1


@pytest.mark.parametrize("act", [draw, read, rescale])
def test_work_that_leaves_traces_goes_back_to_threads(play, here, act):
    (here / "notes").write_text("")
    before, (digest, counts) = SCALE, play(Late(act))
    assert counts == [0, 2, 0]
    assert SCALE - before == (act is rescale)
    assert digest == play(Late(act), processes=False)[0]


def test_what_a_process_prints_is_shown_once(play, capsys):
    assert play(Late(lambda _: print("hello")))[1] == [0, 2, 2]
    assert capsys.readouterr().out == "hello\n"


def test_a_global_that_changes_between_rounds_is_seen(play, monkeypatch):
    class Scaled(nn.Module):
        def forward(self, x):
            return x * SCALE

    def then(round):
        monkeypatch.setitem(globals(), "SCALE", 0.5 if round == 2 else 1.0)

    options = {"factory": lambda: network().append(Scaled()), "path": "plain", "then": then}
    then(0)
    digest, counts = play("fedavg", **options)
    assert counts[1] == 2
    assert digest == play("fedavg", processes=False, **options)[0]


def test_the_run_outlasts_a_killed_process(play, caplog):
    digest, counts = play(
        "fedavg", then=lambda round: round == 2 and workers()[0].kill(), path="plain"
    )
    assert counts == [0, 2, 0]
    assert "goes on with threads" in caplog.text
    assert digest == play("fedavg", processes=False, path="plain")[0]


def test_code_that_can_reach_anything_changeable_is_not_steady():
    seen = []

    class Counting(nn.Identity):
        calls = seen

    def helper():
        HEARD.append(1)

    for part in (Late(lambda _: helper()), Late(seen.append), Late(lambda _: seen), Counting()):
        assert not Outside(part).is_steady()


def test_code_that_reaches_only_constants_and_our_libraries_is_steady():
    class Scaled(nn.Identity):
        scale = 2.0

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return super().forward(x) * self.scale * SCALE

    assert Outside(network(), nn.TransformerEncoderLayer(4, 2), Scaled(), Late(draw)).is_steady()


@pytest.fixture
def notes(monkeypatch):
    """A module of the user's, installed as any library is."""
    module = ModuleType("own_notes")
    module.__file__, module.rounds = "/env/lib/site-packages/own_notes.py", []
    monkeypatch.setitem(sys.modules, "own_notes", module)
    monkeypatch.setitem(globals(), "NOTES", module)
    return module


@cache
def one_list():
    return []


def note_by_import(_):
    import own_notes

    own_notes.rounds.append(3)


@pytest.mark.parametrize(
    "act_on",
    [
        lambda _: note_by_import,
        lambda _: lambda _: NOTES.rounds.append(3),
        lambda _: lambda _: vars(NOTES)["rounds"].append(3),
        lambda _: lambda _: globals()["NOTES"].rounds.append(3),
        lambda _: lambda _: one_list().append(3),
        lambda module: lambda _: module.rounds.append(3),
    ],
    ids=["import", "installed", "vars", "globals", "cache", "closure"],
)
def test_what_a_hook_logs_arrives_however_it_finds_its_log(play, notes, act_on):
    one_list.cache_clear()
    play(Late(act_on(notes)))
    assert notes.rounds + one_list() == [3]


def test_a_file_beside_pythons_folders_is_the_users(play, here, monkeypatch):
    (here / "notes.pyramid").write_text("")
    monkeypatch.setattr(sys, "prefix", str(here))  # as after `python -m venv .`
    path = here / "notes.pyramid"
    assert play(Late(lambda _: path.read_text()))[1] == [0, 2, 0]


def test_annotations_in_a_class_leave_it_steady():
    class Annotated(nn.Identity):
        width: int = 3

    assert Outside(Annotated()).is_steady()


def test_ctrl_c_ends_a_wave_whose_processes_read_nothing():
    processes = Processes(Workers(2))
    assert processes.map(len, [b"a", b"bc"]) == [1, 2]
    for child in workers():
        child.suspend()
    threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        processes.map(len, [bytes(2**24)] * 2)  # more than a socket holds
    assert not workers()


def test_ctrl_c_during_a_fork_is_not_lost(monkeypatch):
    def interrupted_fork(fork=os.fork):
        if pid := fork():
            with suppress(KeyboardInterrupt):  # as Python runs a fork's callbacks
                signal.raise_signal(signal.SIGINT)
        return pid

    monkeypatch.setattr(os, "fork", interrupted_fork)
    with pytest.raises(KeyboardInterrupt):
        Processes(Workers(2)).map(len, [b"a", b"bc"])
    assert not workers()


SCRIPT = """
from fedreplay.simulation import simulate
from tests.samples import federation
run = federation(rounds=10**6, workers=2, clients=4, batch_size=1, path="plain", eval_every=10**6)
simulate(run)
"""


def is_at_rest(process):
    threads = (psutil.Process(thread.id) for thread in process.threads())
    return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_processes_end_with_their_parent(ending):
    root = Path(__file__).parents[2]
    parent = psutil.Popen([sys.executable, "-c", SCRIPT], cwd=root, start_new_session=True)
    try:
        eventually(lambda: len(parent.children()) == 2)
        children = parent.children()
        eventually(lambda: all(child.num_threads() > 1 for child in children))  # they serve
        for child in children:  # so that they cannot end by noticing it
            child.suspend()
        # Python can miss a signal that comes as it begins to wait, and this wait has no end.
        eventually(lambda: is_at_rest(parent))
        os.kill(parent.pid, ending)
        assert parent.wait(60) == -ending
        all_gone(children)
    finally:
        if parent.poll() is None:
            parent.kill()
