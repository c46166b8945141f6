"""Experiments, reports, tuning and notebooks, through their commands."""

import re
import urllib.request

import pandas as pd
import pytest
from PIL import Image

from fedreplay.analysis.catalogue import our_papers
from fedreplay.jobs.arms import matching_arm
from fedreplay.jobs.configuration import compose_job
from fedreplay.jobs.launching import composing
from fedreplay.jobs.tuning import TUNED
from tests.processes import SMALL, all_gone, fedreplay, main, runs

NAMES = [each.name for paper in our_papers() for each in paper.experiments]
SERIAL = "hydra.launcher.n_jobs=1"
COLUMNS = "paper experiment claim reported measured ci_low ci_high seeds profile verdict note"


def test_the_demo_passes_90_percent_without_chatter_and_decides_nothing(
    started, here, monkeypatch, capsys
):
    output = started("fedreplay-replay", "exp2", "data=mnist5k").ends()
    assert float(re.search(r"accuracy within 5 rounds, % +96.5 +([\d.]+)", output)[1]) > 90
    assert "batch_size=32 for 128, lr=0.02 for 0.001, momentum=0.9 for 0.5" in output
    assert re.search("paper, on mnist +stand-in mnist5k +this run's verdict +reference", output)
    assert "Undecided here, because mnist5k is not the paper's data." in output
    assert "reproduced" not in output  # which is what the reference has
    assert not re.search("INFO|WARN|Warning|Traceback", output)
    figures = re.findall(r"results/figures/\S+", output)
    assert figures
    assert all((here / figure).is_file() for figure in figures)

    main(monkeypatch, "report")
    assert "make exp1 SEEDS=5" in capsys.readouterr().out
    claims = pd.read_csv("results/report/claims.csv")
    assert list(claims) == COLUMNS.split()
    assert set(claims["verdict"]) == {"undecided"}
    assert set(claims["paper"]) == {"flamas"}
    table_1 = (here / "results/report/tables/flamas_table_1.md").read_text()
    assert "(ours)" not in table_1
    assert "lr=0.02 for 0.001" in table_1


def test_overrides_that_switch_metrics_off_leave_gaps_in_the_table(here, monkeypatch, capsys):
    off = ["eval_every=9", "evaluate_clients=false", "runtime=simulation", "data.train_samples=64"]
    main(monkeypatch, "replay", "exp2", "data=mnist5k", "results_dir=mes résultats (2)", *off)
    assert re.search(
        r"accuracy within 5 rounds, % +96.5 +- +undecided +87", capsys.readouterr().out
    )


def test_a_report_of_no_runs_names_the_commands_and_spares_other_files(here, monkeypatch, capsys):
    (here / "results/report/figures").mkdir(parents=True)
    (here / "results/report/figures/mine.png").touch()
    for _ in range(2):
        main(monkeypatch, "report")
    assert "make exp9 SEEDS=5" in capsys.readouterr().out
    assert (here / "results/report/figures/mine.png").exists()


def test_the_second_papers_methods_run_on_the_stand_in(here, monkeypatch, capsys):
    small = [
        "model=mlp",
        "rounds=11",
        "clients=100",
        "clients_per_round=5",
        "dqn.episodes=1",
        "dqn.episode_rounds=9",
    ]
    main(monkeypatch, "replay", "exp5", "data=mnist5k", *small, SERIAL)
    output = capsys.readouterr().out
    assert "(mnist5k, modified)" in output
    accuracies = re.findall(
        r"(TDRFT|TDRF|DRFT|RR|RS) accuracy, % +[\d.]+ to [\d.]+ +([\d.]+)", output
    )
    assert len(accuracies) == 5
    assert min(float(accuracy) for _, accuracy in accuracies) > 60
    assert len(list(here.glob("results/figures/mnist5k/*.png"))) == 5
    # One pre-trained model, and a policy with trust and one without.
    assert len(list(here.glob("results/cache/*"))) == 3
    assert {run.data.params["arm"] for run in runs()} == {"null"}


@pytest.mark.parametrize(
    ("name", "grid", "figures"),
    [
        ("exp6", ["replay.grid.edges=[2]"], 1),
        ("exp7", ["replay.grid.edges=[2]", "replay.grid.clients_per_edge=[12,20]"], 1),
        ("exp8", ["replay.grid.clients_per_edge=[50]"], 1),
        (
            "exp9",
            ["replay.grid.edges=[2]", "replay.grid.clients_per_edge=[12]", "profile=quick"],
            2,
        ),
    ],
)
def test_the_grids_run_and_draw_their_figures(here, monkeypatch, capsys, name, grid, figures):
    small = ["model=mlp", "rounds=2", "clients=100", "dqn.episodes=0", "pretraining.epochs=0"]
    main(monkeypatch, "replay", name, "data=mnist5k", *small, *grid, SERIAL)
    assert re.search(r"^TDRF.* -?\d+\.\d+ ", capsys.readouterr().out, re.M)
    assert len(list(here.glob("results/figures/mnist5k/*.png"))) == figures


@pytest.mark.parametrize("name", NAMES)
def test_every_arm_composes_in_every_profile_and_is_a_setting_of_its_own(name):
    with composing():
        for profile, data in (("quick", ["data=mnist5k"]), ("paper", [])):
            assert (
                compose_job([f"experiment={name}", f"profile={profile}", *data]).replay.seconds > 0
            )
        assert not compose_job([f"experiment={name}", "profile=paper"]).settings.scaled_down
        replay, settings = compose_job([f"experiment={name}"]).replay, set()
        for arm in replay.arms | replay.controls:
            point = [each[0] for each in (replay.axes(arm) | replay.ladders(arm)).values()]
            point += TUNED if replay.ladders(arm) else ()
            job = compose_job([f"experiment={name}", *replay.overrides(arm), *point])
            assert matching_arm(job) == arm
            settings.add(job.description.setting(""))
    assert len(settings) == len(replay.arms | replay.controls)


def test_tuning_gives_each_method_one_budget_on_validation_and_fresh_seeds_after(
    here, monkeypatch, capsys
):
    spaces = ["--try", "lr=1e-5,0.05,1e20", "--try", "oort:oort.cutoff=0.5,0.9", "--seeds", "2"]
    main(monkeypatch, "tune", *SMALL, "model=mlp", "selector=random,oort", SERIAL, *spaces)
    tuning, final = (
        [run for run in runs() if run.data.params["tuning"] == flag] for flag in ("true", "false")
    )
    assert sorted(run.data.params["selector"] for run in tuning) == ["oort"] * 3 + ["random"] * 3
    assert not [name for run in tuning for name in run.data.metrics if "test" in name]
    assert {run.data.params["seed"] for run in tuning} == {"1000"}
    assert (
        sorted((run.data.params["seed"], run.data.params["lr"]) for run in final)
        == [("0", "0.05")] * 2 + [("1", "0.05")] * 2
    )
    printed = capsys.readouterr()
    assert re.search(r"random +2 .*baseline", printed.out)
    assert re.search(r"(?s)A trial that fails loses.*selector=random lr=1e.*diverged", printed.err)

    before = [(run.info.run_id, run.info.status) for run in runs()]
    assert "FAILED" in dict(before).values()  # at the rate of 1e20
    main(monkeypatch, "tune", *SMALL, "model=mlp", "selector=random,oort", SERIAL, *spaces)
    assert [(run.info.run_id, run.info.status) for run in runs()] == before


def test_trials_and_final_runs_share_one_test_set(here, monkeypatch):
    from fedreplay.jobs import execution

    for name in "ab":
        (here / "images" / name).mkdir(parents=True)
        for number in range(20):
            Image.new("L", (8, 8), number + 100 * (name == "a")).save(f"images/{name}/{number}.png")
    test_sets, assemble = {}, execution.assemble

    def spy(settings, dataset, **options):
        test_sets[settings.seed] = dataset.test.inputs.numpy().tobytes()
        return assemble(settings, dataset, **options)

    monkeypatch.setattr(execution, "assemble", spy)
    own = ["data=image_folder", "data_dir=images", "model=mlp", "rounds=1", "pictures=false"]
    main(monkeypatch, "tune", *own, SERIAL, "--try", "lr=0.1", "--seeds", "2")
    assert sorted(test_sets) == [0, 1, 1000]
    assert len(set(test_sets.values())) == 1


def test_the_leaderboard_adds_ones_own_selector_and_repeats_no_baseline(here, monkeypatch, capsys):
    from fedreplay.commands import leaderboard

    monkeypatch.setattr(leaderboard, "METHODS", ("selector=random",))
    (here / "newcomer.py").write_text(
        "from fedreplay.selection import RoundRobin\nclass Mine(RoundRobin): pass\n"
    )
    small = ["--data", "mnist5k", "--condition", "poisoning", "--seeds", "1", "rounds=2", SERIAL]
    small += ["model=logistic"]
    main(monkeypatch, "leaderboard", *small)
    assert len(runs()) == 4
    main(monkeypatch, "leaderboard", *small, "--selector", "newcomer.Mine")
    assert [run.data.params["selector"] for run in runs()] == ["random"] * 4 + ["newcomer.Mine"] * 4
    assert "newcomer.Mine" in (here / "results/leaderboard/report.md").read_text()


def test_the_ui_serves_the_runs_on_loopback_and_ends_whole(started):
    fedreplay(*SMALL)
    command = started("fedreplay-ui")
    command.says("MLflow is at")
    address, run_id = re.search(r"http://127.0.0.1:\d+", command.output)[0], runs()[0].info.run_id
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert (
        b"best_model"
        in direct.open(f"{address}/api/2.0/mlflow/artifacts/list?run_id={run_id}").read()
    )
    family = command.family()
    command.process.terminate()
    command.ends()
    assert all_gone(family)
