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
from argparse import ArgumentParser
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import wraps
from pathlib import Path
from unittest.mock import patch

import hydra
import joblib
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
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
from fedreplay.jobs.cards import jobs_at_once, keep_to_one, visible_cards
from fedreplay.jobs.choices import key
from fedreplay.jobs.compositions import CONFIGS
from fedreplay.jobs.configuration import (
    Job,
    alternatives,
    job_from,
    register_configs,
    unknown_key,
)
from fedreplay.jobs.console import exits_as_errors, set_up_process
from fedreplay.jobs.functions import with_arguments_apart
from fedreplay.jobs.idle import refuse
from fedreplay.jobs.sweeps import (
    NothingLeftError,
    attempt,
    end_with,
    is_worker,
    job_name,
    swept_keys,
)
from fedreplay.reading import READS

log = logging.getLogger(__name__)

PATH_OVERRIDE = r"""((?:data_dir|results_dir|agents\.ca_file)=)(?!['"])(.*[^A-Za-z0-9_./,-].*)"""
# Unless this is given, Hydra's launcher sets it, and then Ray refuses to join a running cluster.
RAY_STORE = "hydra.launcher.ray.init.object_store_memory"
Task = Callable[[DictConfig], None]


class _UnannouncedError(BaseException):
    """Carries a job's error past Hydra, which would print a paragraph of its own before it."""


def _portable(job: Task) -> Task:
    """A cluster's workers have neither the command's working directory nor its MLflow server."""
    home, server = Path.cwd(), {k: v for k, v in os.environ.items() if k == "MLFLOW_TRACKING_URI"}
    parent, cards = os.getpid(), visible_cards()

    @wraps(job)
    def guarded(config: DictConfig) -> None:
        if is_worker():
            end_with(parent)
            if cards and config.device != "cpu":
                keep_to_one(cards)
        os.chdir(home)
        os.environ.update(server)
        try:
            with exits_as_errors():
                job(config)
        except Exception as error:
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                raise
            raise _UnannouncedError(error) from None

    return guarded


def launch(arguments: Sequence[str], job: Task | None = None) -> None:
    """What `fedreplay ARGUMENTS` does."""
    arguments = with_arguments_apart(with_paths_quoted(arguments))
    if "hydra/launcher=ray" in arguments and RAY_STORE not in map(key, arguments):
        arguments.append(f"+{RAY_STORE}=null")
    if arguments.count("job") == 1 and arguments[arguments.index("job") - 1] in ("--cfg", "-c"):
        arguments, job = _showing(arguments, job)
    register_configs(arguments)
    _register_resolvers(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra's parser wants its flags before the first override.
    flags = [argument for argument in arguments if argument in ("-m", "--multirun")]
    argv, sys.argv = sys.argv, [sys.argv[0], *flags, *(a for a in arguments if a not in flags)]
    job = job or _hydra_job(swept_keys(arguments if flags else []))
    main = hydra.main(f"pkg://{CONFIGS}", "config", "1.3")(_portable(job))
    try:
        # Hydra 1.3 gives one flag a help text that is no string, which argparse would refuse.
        with patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True):
            _until_it_ends(main)
    finally:
        sys.argv = argv


def _showing(arguments: list[str], job: Task | None) -> tuple[list[str], Task | None]:
    """For `--cfg job`, where Hydra would print its own merge, before arms and choices apply."""
    if not {"-m", "--multirun", "-p", "--package"}.isdisjoint(arguments):
        return arguments, job

    def show(config: DictConfig) -> None:
        own = current_job(config)
        print(OmegaConf.to_yaml(asdict(own.settings) | {"replay": asdict(own.replay)}), end="")

    return [a for a in arguments if a not in ("--cfg", "-c", "job", "--resolve")], show


def _until_it_ends(main: Callable[[], None]) -> None:
    while True:
        try:
            with readable_config_errors():
                return main()
        except NothingLeftError:
            return None
        except _UnannouncedError as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__
        except TerminatedWorkerError:
            log.info("A job's process died; going on with the jobs that have not ended.")


def _register_resolvers(arguments: Sequence[str]) -> None:
    home, name = Path.cwd(), f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"

    def sweep_folder(results_dir: str) -> str:
        return str(home / Path(results_dir).expanduser() / "sweeps" / name)

    OmegaConf.register_new_resolver("sweep_folder", sweep_folder, replace=True, use_cache=True)
    OmegaConf.register_new_resolver(
        "parallel_jobs", lambda *, _root_: _parallel_jobs(arguments, _root_), replace=True
    )


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def with_paths_quoted(arguments: Sequence[str]) -> list[str]:
    """Hydra's grammar refuses ~, brackets and letters beyond ASCII, unless they are in quotes."""
    found = (re.fullmatch(PATH_OVERRIDE, argument) or argument for argument in arguments)
    return [each if isinstance(each, str) else each[1] + quoted(each[2]) for each in found]


def launch_each(lines: Sequence[Sequence[str]], shared: Sequence[str]) -> None:
    """One sweep with a job for each line of overrides."""
    jobs = ",".join(quoted(shlex.join(line)) for line in lines)
    launch(["-m", *shared, f"replay.job={jobs}"])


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
        # Without that line, Hydra takes the whole file for the value of its group's own key.
        group = getattr(error.__context__, "full_key", None)
        file = re.match("In '(.+?)'", str(error))
        if file and group in ("experiment", "method", "condition", "profile"):
            raise FedreplayError(
                f"the first line of {file[1]}.yaml must be `# @package _global_`"
            ) from None
        lines = [
            str(part).strip().splitlines()[0]
            for part in (error, error.__cause__)
            if str(part or "")
        ]
        if "Ambiguous value" in lines[0]:
            lines.append("to sweep over several values, add -m")
        raise FedreplayError(": ".join(lines)) from None


def current_job(config: DictConfig) -> Job:
    with readable_config_errors():
        return job_from(config, HydraConfig.get())


def _hydra_job(swept: Collection[str]) -> Task:
    """A function, since Hydra looks for its task's module and a partial has none."""

    def job(config: DictConfig) -> None:
        _run_or_attempt(config, swept)

    return job


def _run_or_attempt(config: DictConfig, swept: Collection[str]) -> None:
    set_up_process()
    context = HydraConfig.get()
    if context.mode != RunMode.MULTIRUN:
        job = current_job(config)
        refuse(job.idle)
        run(job)
        return

    def play() -> None:
        with exits_as_errors():
            run(replace(current_job(config), swept=swept), _bar_line())

    name = job_name(config, context)
    attempt(Path(context.callbacks["notes"]["folder"]), context.job.num, name, play)


def run(job: Job, bar_line: int = 0) -> None:
    s = job.settings
    with LocalAgents() if s.runtime == "agents" and not s.agents.role else nullcontext() as local:
        with uncollected():  # slow, so the agents start up meanwhile
            from fedreplay.jobs.execution import execute

        with READS.watching(s):
            outcome = execute(job, local, bar_line)
    tqdm.write(outcome)
    sys.stdout.flush()


def _bar_line() -> int:
    """Each of joblib's workers has a line of its own."""
    number = multiprocessing.current_process().name.rpartition("-")[2]
    return (int(number) - 1) % int(joblib.cpu_count()) if number.isdigit() else 0


def _parallel_jobs(arguments: Sequence[str], config: DictConfig) -> int:
    """Agents fill the cores themselves, and timed runs need them undisturbed."""
    if config.runtime == "agents" or config.timed:
        return 1
    cores = int(joblib.cpu_count())
    axes = [alternatives(a) for a in arguments if "=" in a and not a.startswith("-")]
    jobs = math.prod(cores if axis is None else len(axis) for axis in axes)
    lines = " ".join([*arguments, *config.replay.arms.values(), *config.replay.controls.values()])
    trains = config.train or re.search(r"\btrain=\S*true", lines)
    cards = visible_cards() if trains and config.device != "cpu" else ()
    return jobs_at_once(jobs, cores, len(cards))
