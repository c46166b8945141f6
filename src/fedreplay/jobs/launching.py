"""Hydra's command line around our job: one run, or a sweep."""

import logging
import math
import multiprocessing
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import wraps
from pathlib import Path

import hydra
import joblib
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from tqdm import tqdm
from yaml import YAMLError

from fedreplay.agents.local import LocalAgents
from fedreplay.errors import FedreplayError
from fedreplay.imports import uncollected
from fedreplay.jobs.configuration import CONFIGS, Job, job_from, key, register_configs, unknown_key
from fedreplay.jobs.console import set_up_process
from fedreplay.jobs.sweeps import attempt

log = logging.getLogger(__name__)

PATH_OVERRIDE = r"""((?:data_dir|results_dir|agents\.ca_file)=)(?!['"])(.*[^A-Za-z0-9_./,-].*)"""
# Unless this is given, Hydra's launcher sets it, and then Ray refuses to join a running cluster.
RAY_STORE = "hydra.launcher.ray.init.object_store_memory"


class _UnannouncedError(BaseException):
    """Carries a job's error past Hydra, which would print a paragraph of its own before it."""


def _portable(job: Callable[[DictConfig], None]) -> Callable[[DictConfig], None]:
    """A cluster's workers have neither the command's working directory nor its MLflow server."""
    home, server = Path.cwd(), {k: v for k, v in os.environ.items() if k == "MLFLOW_TRACKING_URI"}

    @wraps(job)
    def guarded(config: DictConfig) -> None:
        os.chdir(home)
        os.environ.update(server)
        try:
            job(config)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            raise _UnannouncedError(error) from None

    return guarded


def launch(arguments: Sequence[str], job: Callable[[DictConfig], None] | None = None) -> None:
    """What `fedreplay ARGUMENTS` does."""
    arguments = with_paths_quoted(arguments)
    if "hydra/launcher=ray" in arguments and RAY_STORE not in map(key, arguments):
        arguments.append(f"+{RAY_STORE}=null")
    register_configs(arguments)
    _register_resolvers()
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra's parser wants its flags before the first override.
    flags = [argument for argument in arguments if argument in ("-m", "--multirun")]
    argv, sys.argv = sys.argv, [sys.argv[0], *flags, *(a for a in arguments if a not in flags)]
    main = hydra.main(f"pkg://{CONFIGS}", "config", "1.3")(_portable(job or hydra_job))
    try:
        _until_it_ends(main)
    finally:
        sys.argv = argv


def _until_it_ends(main: Callable[[], None]) -> None:
    while True:
        try:
            with readable_config_errors():
                return main()
        except _UnannouncedError as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__
        except TerminatedWorkerError:
            log.info("A job's process died; going on with the jobs that have not ended.")


def _register_resolvers() -> None:
    home, name = Path.cwd(), f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"

    def sweep_folder(results_dir: str) -> str:
        return str(home / Path(results_dir).expanduser() / "sweeps" / name)

    OmegaConf.register_new_resolver("sweep_folder", sweep_folder, replace=True, use_cache=True)
    OmegaConf.register_new_resolver("parallel_jobs", _parallel_jobs, replace=True)


def with_paths_quoted(arguments: Sequence[str]) -> list[str]:
    """Hydra's grammar refuses ~, brackets and letters beyond ASCII, unless they are in quotes."""
    found = (re.fullmatch(PATH_OVERRIDE, argument) or argument for argument in arguments)
    return [
        each
        if isinstance(each, str)
        else each[1] + QuotedString(each[2], Quote.double).with_quotes()
        for each in found
    ]


def launch_each(lines: Sequence[Sequence[str]], shared: Sequence[str]) -> None:
    """One sweep with a job for each line of overrides."""
    quoted = (QuotedString(shlex.join(line), Quote.double).with_quotes() for line in lines)
    launch(["-m", *shared, "replay.job=" + ",".join(quoted)])


@contextmanager
def composing() -> Iterator[None]:
    """Within this, `compose_job` works outside a job."""
    with readable_config_errors(), hydra.initialize_config_module(CONFIGS, version_base="1.3"):
        yield


@contextmanager
def readable_config_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        wanted = str(error.missing_cfg_file).replace("/", "=")
        options = f"choose from {', '.join(error.options)}" if error.options else "check its name"
        raise FedreplayError(f"{wanted} is unknown; {options}") from None
    except (YAMLError, UnicodeDecodeError) as error:
        raise FedreplayError(
            f"a config is not YAML in UTF-8: {' '.join(str(error).split())}"
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        if misspelt := re.match(r"Could not override '(.+)'", str(error)):
            raise FedreplayError(unknown_key(misspelt[1])) from None
        lines = [
            str(part).strip().splitlines()[0]
            for part in (error, error.__cause__)
            if str(part or "")
        ]
        if "Ambiguous value" in lines[0]:
            lines.append("to sweep over several values, add -m")
        raise FedreplayError(": ".join(lines)) from None


def current_job(config: DictConfig, sweeping: bool = False) -> Job:
    with readable_config_errors():
        return job_from(config, HydraConfig.get(), sweeping)


def hydra_job(config: DictConfig) -> None:
    set_up_process()
    context = HydraConfig.get()
    if context.mode != RunMode.MULTIRUN:
        run(current_job(config))
        return

    def play() -> None:
        run(current_job(config, sweeping=True), _bar_line())

    name = config.replay.job or " ".join(context.overrides.task)
    attempt(Path(context.callbacks["notes"]["folder"]), context.job.num, name, play)


def run(job: Job, bar_line: int = 0) -> None:
    s = job.settings
    with LocalAgents() if s.runtime == "agents" and not s.agents.role else nullcontext() as local:
        with uncollected():  # slow, so the agents start up meanwhile
            from fedreplay.jobs.execution import execute

        outcome = execute(job, local, bar_line)
    tqdm.write(outcome)
    sys.stdout.flush()


def _bar_line() -> int:
    """Each of joblib's workers has a line of its own."""
    number = multiprocessing.current_process().name.rpartition("-")[2]
    return (int(number) - 1) % int(joblib.cpu_count()) if number.isdigit() else 0


def _parallel_jobs(overrides: Sequence[str], runtime: str, timed: bool) -> int:
    """A job a core. Agents fill the cores themselves, and timed runs need them undisturbed."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    sweeps = [o for o in parsed if o.is_sweep_override() and not isinstance(o.value(), Glob)]
    jobs = math.prod(len(list(override.sweep_iterator())) for override in sweeps)
    return 1 if runtime == "agents" or timed else min(jobs, int(joblib.cpu_count()))
