"""How a job stands to its experiment: which arm it is, and what its data changed."""

import itertools
from collections.abc import Sequence

from fedreplay.description import Description, decides, plain
from fedreplay.jobs.choices import GROUPS, key
from fedreplay.jobs.compositions import once
from fedreplay.jobs.configuration import Job, compose_job, options
from fedreplay.jobs.tuning import TUNED


def matching_arm(job: Job) -> str | None:
    """The arm whose settings are exactly this job's, however the user spelt them."""
    has_arms = job.choices["experiment"] and (job.replay.arms or job.replay.controls)
    if job.settings.tuning or not has_arms:
        return None
    ours, replay = job.description, job.replay
    base = [*_experiment(job), f"data={job.choices['data']}"]
    candidates = [
        (name, [*replay.overrides(name), *point, *(TUNED if replay.ladders(name) else ())])
        for name in replay.arms | replay.controls
        for axes in [replay.axes(name) | replay.ladders(name)]
        for point in itertools.product(*(_fitting(job, axis) for axis in axes.values()))
    ]
    # Composing is spared where the overrides tell.
    for name, overrides in candidates:
        if _telling(overrides) == _telling(job.overrides) - set(base):
            return name
    for name, overrides in candidates:
        may_be = not any(_contradicts(ours, override) for override in overrides)
        if may_be and _described(*base, *overrides).deciding == ours.deciding:
            return name
    return None


def changes_for_data(job: Job) -> str:
    """What one of our experiments does otherwise on this job's data than on its own."""
    data = f"data={job.choices['data']}"
    if job.choices["experiment"] not in options("experiment") or data not in job.overrides:
        return ""
    ours = job.description
    own, adapted = _described(*_experiment(job)), _described(*_experiment(job), data)
    return ", ".join(
        f"{name}={adapted.value(name)} for {own.value(name) or 'null'}"
        for name in sorted(own.deciding | adapted.deciding)
        if name != "data" and own.value(name) != adapted.value(name) == ours.value(name)
    )


def _fitting(job: Job, axis: Sequence[str]) -> list[str]:
    """The overrides along an axis at which the job may lie."""
    typed = [override for override in axis if override in job.overrides]
    return typed or [o for o in axis if not _contradicts(job.description, o)]


def _experiment(job: Job) -> list[str]:
    return [
        f"experiment={job.choices['experiment']}",
        f"profile={job.choices['profile']}",
        *job.searchpath,
    ]


def _described(*overrides: str) -> Description:
    return once(("described", *overrides), lambda: compose_job(overrides).description)


def _telling(overrides: Sequence[str]) -> set[str]:
    return {o for o in overrides if decides(key(o)) or key(o).removesuffix(".name") in GROUPS}


def _contradicts(description: Description, override: str) -> bool:
    name, value = key(override), override.partition("=")[2]
    if not (decides(name) and name in description.params and value.replace(".", "", 1).isdigit()):
        return False
    return description.value(name) != plain(name, value)
