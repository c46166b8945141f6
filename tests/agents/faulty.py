"""A user's parts that break a local run on cue. Tests copy this file into the working directory.

The selector reads each round's fault from cues.json. One that strikes inside a client is left as a
file, which the first client to get there takes away.
"""

import json
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from fedreplay.agents import outbox, site
from fedreplay.learning import trainer

SCALE = 1.0


def strikes(fault):
    if multiprocessing.parent_process() is None:
        return False
    try:
        Path(f"fault {fault}").unlink()
    except FileNotFoundError:
        return Path(f"lasting {fault}").exists()
    return True


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(784, 10)
        self.register_buffer("ballast", torch.zeros(30_000))  # so that it travels in two parts
        if strikes("dies joining"):
            die()
        if strikes("counts threads"):
            trainer.THREAD_FLOPS = 1  # or steps as small as these would get only one

    def forward(self, x):
        if strikes("dies training" if torch.is_grad_enabled() else "dies polled"):
            die()
        if torch.is_grad_enabled() and strikes("counts threads"):
            Path(f"threads {torch.get_num_threads()}").touch()
        if strikes("hangs"):
            time.sleep(1000)
        if strikes("freezes"):
            os.kill(os.getpid(), signal.SIGSTOP)
        if torch.is_grad_enabled() and strikes("dies sending"):  # a poll's answer has one part
            outbox.Outbox.take_credit = die
        if strikes("garbles"):
            site.encode_trees = lambda _: b"no weights"
        return super().forward(x.flatten(1) * SCALE)


class Picky:
    """Its picks depend on its polls, and on how often it has been asked."""

    calls = 0

    def select(self, view, k, rng):
        self.calls += 1
        cues = json.loads(Path("cues.json").read_text())
        for cue in cues.get(str(view.round), []):
            _act(*cue) if isinstance(cue, list) else Path(f"fault {cue}").touch()
        ranked = view.available[np.argsort(view.losses(view.available))]
        return np.roll(ranked, self.calls)[:k]

    def observe(self, outcome):
        pass


def _act(verb, target):
    if verb == "shell":
        assert os.system(target) == 0
        return
    children = psutil.Process().children()
    named = {p.cmdline()[3]: p for p in children if "-P" in p.cmdline()}
    launcher = named["fedreplay.agents.launcher"]
    victims = {"xmpp": named["fedreplay.agents.embedded"], "launcher": launcher}
    victim = victims.get(target) or max(launcher.children(), key=psutil.Process.create_time)
    victim.kill() if verb == "kill" else victim.suspend()
    if verb == "pause":
        threading.Timer(1.5, victim.resume).start()
