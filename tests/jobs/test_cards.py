import pytest
import torch
from omegaconf import OmegaConf

from fedreplay.jobs import launching
from fedreplay.jobs.cards import card_names, claim_card, jobs_at_once
from fedreplay.jobs.configuration import Config


@pytest.mark.parametrize(
    ("jobs", "cores", "cards", "at_once"),
    [
        (40, 64, 0, 40),
        (300, 64, 0, 64),
        (40, 64, 1, 1),
        (40, 64, 4, 4),
        (3, 64, 4, 3),
        (9, 2, 8, 2),
    ],
)
def test_a_job_for_each_card_or_else_for_each_core(jobs, cores, cards, at_once):
    assert jobs_at_once(jobs, cores, cards) == at_once


@pytest.mark.parametrize(
    ("count", "visible", "names"),
    [
        (2, None, ("0", "1")),
        (2, "5, 3", ("5", "3")),
        (1, "GPU-8f2c,-1,2", ("GPU-8f2c",)),
        (0, "", ()),
        (0, None, ()),
    ],
)
def test_cards_keep_the_names_that_the_user_gave(count, visible, names):
    assert card_names(count, visible) == names


@pytest.mark.parametrize(
    ("settings", "typed", "at_once"),
    [
        ({}, [], 2),
        ({"device": "cpu"}, [], 16),
        ({"train": False}, [], 16),
        ({"train": False}, ["train=false,true"], 2),
        ({"train": False, "replay": {"arms": {"a": "train=true"}}}, [], 2),
        ({"timed": True}, [], 1),
    ],
)
def test_only_jobs_that_train_on_a_gpu_wait_for_one(monkeypatch, settings, typed, at_once):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(launching.joblib, "cpu_count", lambda: 16)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    config = OmegaConf.merge(Config, settings)
    assert launching._parallel_jobs(["seed=range(40)", *typed], config) == at_once


def test_workers_spread_evenly_and_a_new_one_takes_the_place_that_came_free(tmp_path):
    held = [claim_card(("4", "7"), tmp_path) for _ in range(5)]
    assert [card for card, _ in held] == ["4", "7", "4", "7", "4"]
    held[2][1].release()
    assert claim_card(("4", "7"), tmp_path)[0] == "4"
    assert claim_card(("1", "7"), tmp_path)[0] == "1"  # another sweep's
