"""The fedreplay command: what it records, skips, resumes and refuses."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file

from fedreplay.errors import FedreplayError
from fedreplay.jobs.sweeps import SweepError
from fedreplay.models import flamas_cnn
from fedreplay.tracking.loading import load_results
from fedreplay.tracking.store import Store
from tests.processes import SMALL, eventually, fedreplay, hashes, logged, main, runs

OWN = """
from own_constants import FIRST

class Mine:
    def __init__(self, x=0):
        self.x = x

    def select(self, view, k, rng):
        return view.available[[FIRST + self.x]]

    def observe(self, outcome):
        pass
"""


def test_a_run_has_the_public_names(here):
    fedreplay(*SMALL[:4], "edges=2", "clients=4", "evaluate_clients=true", "partition=dirichlet")
    (run,), client = runs(), Store("results").client
    params, tags = run.data.params, run.data.tags
    named = {
        "data": "mnist5k",
        "model": "flamas_cnn",
        "selector": "random",
        "aggregator": "fedavg",
        "partition": "dirichlet",
    }
    assert (
        params.items()
        >= (named | {"partition.alpha": "0.5", "clients_per_round": "2", "lr": "0.05"}).items()
    )
    assert {"weights_sha256", "training_path", "hardware", "version.torch", "source"} <= set(tags)
    for metric in (
        "test_accuracy",
        "val_accuracy",
        "round_seconds",
        "test_accuracy/edge_1",
        "val_accuracy/client_3",
    ):
        assert [step for step, _ in logged(metric)] == [1, 2]
    edges = [run.data.metrics[f"test_accuracy/edge_{edge}"] for edge in (0, 1)]
    assert run.data.metrics["test_accuracy"] == pytest.approx(sum(edges) / 2)
    folder = Path(client.download_artifacts(run.info.run_id, "", str(here)))
    assert {"curves.png", "confusion.png", "partition.png"} <= {
        path.name for path in folder.iterdir()
    }
    flamas_cnn().load_state_dict(load_file(folder / "best_model.safetensors"))
    assert pd.read_csv(folder / "confusion.csv").query("model == 'best'")["count"].sum() == 600


def test_a_finished_run_is_skipped_unless_forced_or_changed(here, capsys):
    fedreplay(*SMALL)
    fedreplay(*SMALL, "clients_per_round=3", "workers=1", "lr=5e-2")
    assert "finished before" in capsys.readouterr().out
    for change in ("force=true", "seed=1", "lr=0.06", "data.train_samples=301"):
        fedreplay(*SMALL, change)
    first, forced, *changed = hashes()
    assert first == forced
    assert len({first, *changed}) == 4


def test_a_change_in_a_users_file_or_what_it_imports_is_a_new_run(here, started):
    (here / "own.py").write_text(OWN)
    for first in (0, 1):
        (here / "own_constants.py").write_text(f"FIRST = {first}")
        started("fedreplay", *SMALL, "selector._target_=own.Mine", "+selector.x=1").ends()
    assert len(set(hashes())) == 2
    assert runs()[0].data.params["selector"] == "own.Mine"
    assert load_results("results").runs["weights_sha256"].tolist() == hashes()[1:]


def test_an_arm_is_recognized_however_it_is_spelt_and_only_if_unmodified(here):
    stand_in = ["experiment=exp8", "data=mnist5k", "profile=quick", "pictures=false"]
    for spelling in (
        ["arm=rs", "clients_per_edge=50"],
        ["selector=round_robin", "trust.gate=.7"],
        ["arm=rs", "trust.gate=0.5"],
    ):
        fedreplay(*stand_in, *spelling)
    assert [run.data.params["arm"] for run in runs()] == ["rs", "rr", "null"]
    assert (
        runs()[0].info.run_name == "exp8 rs data=mnist5k profile=quick clients_per_edge=50 seed=0"
    )


def test_a_killed_run_resumes_to_the_same_bits_with_each_metric_once(started):
    settings = [
        *SMALL,
        "clients=12",
        "clients_per_round=4",
        "rounds=300",
        "eval_every=50",
        "selector=oort",
    ]
    settings += [
        "aggregator=fedavgm",
        "lr=0.003",
        "trust.enabled=true",
        "attack.share=0.2",
        "fleet.limited=true",
    ]
    command = started("fedreplay", *settings)
    eventually(lambda: len(logged("round_seconds")) > 1, lambda: command.output)
    command.process.send_signal(signal.SIGKILL)
    command.ends(-9)
    assert runs()[0].info.status == "FAILED"
    assert "was killed" in runs()[0].data.tags["mlflow.note.content"]
    assert load_results("results").curves.empty
    fedreplay(*settings)
    assert [step for step, _ in logged("round_seconds")] == list(range(1, 301))
    (resumed,) = runs()
    assert "was killed" not in resumed.data.tags["mlflow.note.content"]
    fedreplay(*settings, "force=true")
    assert len(hashes()) == 2
    assert len(set(hashes())) == 1
    assert not list(Path("results/checkpoints").iterdir())


def test_a_run_too_short_for_its_large_checkpoint_writes_none(here, monkeypatch):
    from fedreplay.tracking import recorder

    saved = []
    monkeypatch.setattr(recorder, "save_state", lambda path, _: saved.append(path))
    monkeypatch.setattr(recorder, "BYTES_PER_SECOND", 1e3)
    fedreplay(*SMALL)
    assert not saved
    assert [step for step, _ in logged("round_seconds")] == [1, 2]


def test_two_sweeps_share_an_empty_folder_and_do_nothing_twice(started):
    sweep = ["-m", *SMALL, "seed=0,1", "local_epochs=1,2"]
    for command in [
        started("fedreplay", *sweep, "hydra/launcher=joblib"),
        started("fedreplay", *sweep, "hydra/launcher=basic"),
    ]:
        command.ends()
    assert len(runs()) == len(set(hashes())) == 4
    assert len({run.info.run_name for run in runs()}) == 4


def test_agents_run_inside_joblibs_workers(started):
    sweep = ["-m", *SMALL, "experiment=exp2", "local_epochs=1,2", "hydra/launcher=joblib"]
    started("fedreplay", *sweep).ends()
    assert len(set(hashes())) == 2


def test_failing_jobs_stop_no_others_and_the_end_says_why(here):
    with pytest.raises(
        SweepError, match=r"(?s)2 of the jobs failed.*lr=1e.*diverged.*lr=-1.*above 0"
    ):
        fedreplay(*SMALL, "lr=1e20,-1,0.1", "-m")
    assert sorted(run.info.status for run in runs()) == ["FAILED", "FINISHED"]
    assert load_results("results").curves["run"].nunique() == 1


def test_a_job_whose_process_dies_stops_no_others(here, started):
    (here / "fatal.py").write_text(
        "import os\nclass Mine:\n    observe = print\n"
        "    def select(self, view, k, rng): os.kill(os.getpid(), 9)\n"
    )
    sweep = ["selector=fatal.Mine,random,round_robin", "force=true", "hydra.launcher.n_jobs=2"]
    output = started("fedreplay", "-m", *SMALL, *sweep).ends(1)
    assert re.search(r"1 of the jobs failed\n.*fatal.Mine.*\n +its process died twice", output)
    assert len(hashes()) == 2


def test_a_sweep_leaves_a_folder_that_the_user_named_for_it(here):
    (here / "mine").mkdir()
    (here / "mine/notes.txt").touch()
    fedreplay("-m", *SMALL, "hydra.sweep.dir=mine")
    assert (here / "mine/notes.txt").exists()
    assert not list(here.glob("results/sweeps/*"))


def test_own_parts_and_config_folder_sweep_beside_the_built_in_ones(here):
    (here / "swept.py").write_text(OWN.replace("from own_constants import FIRST", "FIRST = 0"))
    (here / "mine/selector").mkdir(parents=True)
    (here / "mine/selector/third.yaml").write_text(
        "_target_: swept.Mine\nx: 2\n", encoding="utf-8-sig", newline="\r\n"
    )
    fedreplay(
        "-m", *SMALL, "selector=random,swept.Mine", "+selector.x=0,1", "hydra.launcher.n_jobs=1"
    )
    fedreplay("--config-dir", "mine", *SMALL, "selector=third")
    found = [(run.data.params["selector"], run.data.params.get("selector.x")) for run in runs()]
    assert found == [("random", None), ("swept.Mine", "0"), ("swept.Mine", "1"), ("third", "2")]


def test_resnet18_trains_on_colour(here):
    fedreplay(
        *SMALL,
        "data.train_samples=33",
        "clients=1",
        "rounds=1",
        "data.colour=true",
        "model._target_=torchvision.models.resnet18",
        "workers=2",  # with more, a lone client takes the plain loop
    )
    assert runs()[0].data.tags["training_path"] == "fused"


def test_a_moved_folder_opens_whole(here):
    fedreplay(*SMALL)
    shutil.move("results", "moved 100% é")
    assert len(load_results("moved 100% é").curves) == 2
    fedreplay(*SMALL, "seed=1", "results_dir=moved 100% é")
    for run in runs("moved 100% é"):
        assert "best_model.safetensors" in [
            file.path for file in Store("moved 100% é").client.list_artifacts(run.info.run_id)
        ]
    assert [path.name for path in here.iterdir()] == ["moved 100% é"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("clients=0", "clients=0 makes no sense"),
        ("clients=2000000", "from 1 to 1000000"),
        ("lr=-0.1", "lr=-0.1 makes no sense"),
        ("lr=nan", "lr=nan makes no sense"),
        ("rounds=many", "many"),
        ("clients=20 clients_per_round=50", "clients_per_round=50 exceeds clients=20"),
        ("clients_per_round=50", "clients_per_round=50 exceeds clients=10"),
        ("clients=5000", "needs 5000 training samples"),
        ("local_epoch=2", "did you mean local_epochs"),
        ("+local_epoch=2", "did you mean local_epochs"),
        ("selector=ort", "choose from .*oort"),
        ("experiment=exp2 arm=nope", "exp2 has paper"),
        ("selector._target_=nowhere.Mine", "nowhere.Mine cannot be loaded"),
        ("+selector.x=1", "unexpected keyword argument 'x'"),
        ("seed=0,1", "add -m"),
        ("runtime=agents edges=2", "one edge"),
        ("data=image_folder data_dir=nowhere", "nowhere is not a folder"),
        ("results_dir=/dev/null/results", "Not a directory"),
    ],
)
def test_bad_input_ends_with_one_line_that_names_it(here, monkeypatch, arguments, complaint):
    with pytest.raises(SystemExit, match=f"^error: .*{complaint}") as raised:
        main(monkeypatch, "run", *["data=mnist5k"] * ("data=" not in arguments), *arguments.split())
    assert "\n" not in str(raised.value)


def test_a_config_that_is_not_yaml_is_named_with_its_line(here):
    (here / "mine/selector").mkdir(parents=True)
    (here / "mine/selector/broken.yaml").write_text("_target_: a.B\n\tx: 2\n")
    with pytest.raises(FedreplayError, match=r"not YAML.*broken.yaml.*line \d"):
        fedreplay("--config-dir", "mine", "selector=broken")


def test_a_fault_in_a_users_part_is_not_blamed_on_the_config(here):
    (here / "undecodable.py").write_text("def Mine(): b'\\xff'.decode()\n")
    with pytest.raises(Exception, match="decode") as raised:
        fedreplay(*SMALL, "selector=undecodable.Mine")
    assert "YAML" not in str(raised.value)


def test_a_full_disk_gives_a_clear_error_and_spoils_nothing(here, started):
    (here / "disk").mkdir()
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("mounting a small disk needs root on Linux")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", "disk"], check=True)
    try:
        fedreplay(*SMALL, "results_dir=disk")
        big = [*SMALL, "results_dir=disk", "model=xray_cnn", "data.train_samples=30"]
        output = started("fedreplay", *big).ends(1)
        assert re.search("error: .*disk.(artifacts|checkpoints).*No space left on device", output)
        assert "Traceback" not in output
        subprocess.run(["mount", "-o", "remount,size=64m", "disk"], check=True)
        fedreplay(*big)
        assert len(hashes("disk")) == 2
    finally:
        subprocess.run(["umount", "--lazy", "disk"], check=True)


def test_exp2_on_real_mnist_follows_the_textbook_replay(real_data, here):
    fedreplay(
        "experiment=exp2", f"data_dir={real_data}", "runtime=simulation", "rounds=5", "eval_every=5"
    )
    assert runs()[0].data.metrics["test_accuracy"] == pytest.approx(0.87, abs=0.02)
