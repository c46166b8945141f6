"""Refusal of a round whose updates cannot fit in memory."""

from functools import cache
from pathlib import Path

import psutil
import torch

from fedreplay.errors import FedreplayError
from fedreplay.learning.local import Cohort
from fedreplay.learning.waves import may_be_summed
from fedreplay.learning.weights import byte_count
from fedreplay.rounds.edge import EdgeState

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def capacity(device: torch.device) -> int:
    """All of its bytes, not the free ones, so that other programs cause no refusal."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    memory = int(psutil.virtual_memory().total)
    if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    return memory + int(psutil.swap_memory().total)


def check_fit(edge: EdgeState, cohort: Cohort) -> None:
    """It counts only the updates' tensors, so it refuses no round that could be played."""
    assert edge.setup
    count, abilities = len(cohort.participants), edge.abilities
    copies = 1 if abilities.built_in_aggregator and not abilities.wants_updates else 2
    weights = 0 if may_be_summed(cohort, edge.setup.hooks) else edge.fleet.workload.shared_bytes
    each, room = copies * (weights + byte_count(edge.zero_extras)), capacity(edge.device)
    if count * each > room:
        raise FedreplayError(
            f"the updates of {count:,} clients in one round need about {count * each / 1e9:,.0f} "
            f"GB of memory, and there are {room / 1e9:,.0f} GB; "
            f"set clients_per_round well below {room // each:,}, or use a smaller model"
        )
