import pytest
from typer.testing import CliRunner

import complexmcp as cm
from complexmcp.cli import app
from complexmcp.training.splits import SEEDS, split_of, train_seeds


def test_the_seeds_that_people_evaluate_on_are_test_seeds():
    assert {split_of(seed) for seed in (-1, *range(1000), 20261225)} == {"test"}


@pytest.mark.parametrize("split", SEEDS)
def test_a_splits_range_lies_within_it(split):
    assert split_of(SEEDS[split][0]) == split_of(SEEDS[split][-1]) == split


def test_one_cycle_of_either_split_sets_every_task():
    names = ["find-file", "order-status", "restock", "weekly-report"]
    for seeds in (range(4), train_seeds(4)):
        assert {cm.make_task({"tasks": names}, seed=seed).name for seed in seeds} == set(names)


def test_a_sweep_takes_training_seeds_by_count(tmp_path):
    line = ["sweep", "calm", "--agent", "idle", "--workers", "0", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, [*line, "--seeds", "train:2"]).exit_code == 0
    assert list(cm.load(tmp_path).df.seed) == list(SEEDS["train"][:2])
    assert "such as train:50" in str(CliRunner().invoke(app, [*line, "--seeds", "train"]).exception)
