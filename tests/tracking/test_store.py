"""Whatever is clicked in MLflow's pages, and wherever the folder lies."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from fedreplay.tracking import recorder
from fedreplay.tracking.loading import load_results
from fedreplay.tracking.store import Store
from tests.processes import SMALL, fedreplay, hashes, main, runs


def test_a_new_folders_database_is_as_mlflow_would_make_it(here):
    from mlflow import MlflowClient  # after our own import, which turns its telemetry off

    def content(file):
        with closing(sqlite3.connect(file)) as database:
            # Constraints come in any order.
            tables = database.execute("SELECT name, sql FROM sqlite_master").fetchall()
            version = database.execute("SELECT * FROM alembic_version").fetchall()
        return version, {name: sorted(re.findall(r"\w+", sql or "")) for name, sql in tables}

    MlflowClient(f"sqlite:///{here}/own.db")
    Store("first").experiment_id("mine")
    assert [each.name for each in Store("second").client.search_experiments()] == ["Default"]
    assert content("second/mlflow.db") == content("own.db")


def test_deleted_and_edited_tags_lose_no_result(here, capsys):
    fedreplay(*SMALL)
    (run,), client = runs(), Store("results").client
    before = load_results("results")
    for name in run.data.tags:
        client.delete_tag(run.info.run_id, name)
    for name in ("format", "asked_at", "setting"):
        client.set_tag(run.info.run_id, name, "my own note")
    after = load_results("results")
    assert after.curves.equals(before.curves)
    assert after.runs[["setting", "dataset"]].equals(before.runs[["setting", "dataset"]])
    fedreplay(*SMALL)
    assert "finished before" in capsys.readouterr().out


@pytest.mark.parametrize("what", ["run", "experiment"])
def test_a_deleted_unfinished_run_locks_nothing(here, what):
    fedreplay(*SMALL)
    (run,), client = runs(), Store("results").client
    client.update_run(run.info.run_id, "RUNNING")
    getattr(client, f"delete_{what}")(getattr(run.info, f"{what}_id"))
    assert load_results("results").runs.empty
    fedreplay(*SMALL)
    assert hashes() == [run.data.tags["weights_sha256"]]


@pytest.mark.parametrize("what", ["run", "experiment"])
def test_a_run_that_is_deleted_under_way_still_finishes(here, monkeypatch, what):
    record = recorder.Recorder.record

    def click(self, round, metrics):
        if round == 1:
            store = Store("results")
            getattr(store.client, f"delete_{what}")(getattr(store.runs()[0].info, f"{what}_id"))
        record(self, round, metrics)

    monkeypatch.setattr(recorder.Recorder, "record", click)
    fedreplay(*SMALL)
    assert len(load_results("results").curves) == 2


def test_a_job_goes_on_when_another_names_their_dataset_at_the_same_moment(here):
    overtaken = []

    def overtake(_connection, _cursor, statement, values, *_):
        if statement.startswith("INSERT INTO datasets") and not overtaken:
            overtaken.append(statement)
            with closing(sqlite3.connect("results/mlflow.db")) as other, other:
                other.execute(statement, values)

    event.listen(Engine, "before_cursor_execute", overtake)
    try:
        fedreplay(*SMALL)
    finally:
        event.remove(Engine, "before_cursor_execute", overtake)
    (run,) = runs()
    assert overtaken
    assert run.info.status == "FINISHED"
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["mnist5k"]


def test_a_replay_finds_its_runs_in_a_renamed_experiment(here, monkeypatch, capsys):
    replay = ["replay", "exp1", "data=mnist5k", "data.train_samples=64", "pictures=false"]
    main(monkeypatch, *replay)
    table = re.search(r"accuracy within 20 epochs.*", capsys.readouterr().out)[0]
    Store("results").client.rename_experiment(runs()[0].info.experiment_id, "my baseline")
    main(monkeypatch, *replay)
    assert table in capsys.readouterr().out


def test_the_ui_refuses_a_folder_without_runs(here, monkeypatch):
    with pytest.raises(SystemExit, match="resluts holds no runs"):
        main(monkeypatch, "ui", "resluts")
    assert not list(here.iterdir())


def test_a_read_only_folder_gives_a_report_elsewhere(here, monkeypatch):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("mounting a folder read-only needs root on Linux")
    fedreplay(*SMALL)
    (here / "read only").mkdir()
    subprocess.run(["mount", "--bind", "-o", "ro", "results", "read only"], check=True)
    try:
        main(monkeypatch, "report", "read only", "--out", "elsewhere")
    finally:
        subprocess.run(["umount", "--lazy", "read only"], check=True)
    assert len(load_results("elsewhere").curves) == 2
