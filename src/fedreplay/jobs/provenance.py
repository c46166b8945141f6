"""What a job's run keeps of how it was asked for: its command line, and the user's configs."""

import shlex
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode

from fedreplay.description import DEFAULTS
from fedreplay.jobs.choices import key
from fedreplay.jobs.compositions import once
from fedreplay.jobs.configuration import Job
from fedreplay.reading import relative

CONFIG_COPIES = "conf"


def typed_command(job: Job, workers: int) -> str:
    """This one job, as its user would type it. A sweep gives a job fewer workers than it would get
    alone, and their number can change the last bits."""
    s, params = job.settings, job.description.params
    left_out = {*job.idle, "force", "workers", "runtime" if s.agents.role else "", "agents.role"}
    words = ["fedreplay-agent", s.agents.role] if s.agents.role else ["fedreplay"]
    if len(job.config_dirs) == 1:
        words += ["--config-dir", relative(job.config_dirs[0])]
    for override in job.typed:
        if (name := key(override)) not in left_out:
            # The environment or the clock may say something else next time.
            computed = "$" in override and name in DEFAULTS and name in params
            words.append(f"{name}={params[name]}" if computed else override)
    if len(job.config_dirs) > 1:
        words.append(f"hydra.searchpath={[f'file://{folder}' for folder in job.config_dirs]}")
    return shlex.join([*words, f"workers={workers}"])


def own_configs(job: Job) -> dict[Path, bytes]:
    """The files from the user's config folders that this job is composed of."""
    if not job.config_dirs:
        return {}
    # As they were when this process composed them, if they are edited during a sweep.
    return once(("own", *job.choices.items(), *job.config_dirs), lambda: _read_configs(job))


def _read_configs(job: Job) -> dict[Path, bytes]:
    loader = GlobalHydra.instance().config_loader()
    used = loader.compute_defaults_list("config", [*job.overrides, *job.searchpath], RunMode.RUN)
    names = [f"{str(entry.config_path).removesuffix('.yaml')}.yaml" for entry in used.defaults]
    return {
        Path(CONFIG_COPIES, name): (folder / name).read_bytes()
        for folder in reversed(job.config_dirs)  # the first wins
        for name in names
        if (folder / name).is_file() and ".." not in Path(name).parts
    }
