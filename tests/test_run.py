import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import fewbench
from fewbench.engine.job import Job
from fewbench.engine.training import Trainer
from fewbench.results.summary import mean_and_interval
from support import TINY_SUITE, read_records, write_classes


@pytest.fixture
def forbid_training(monkeypatch):
    return lambda: monkeypatch.setattr(Trainer, "_iterate", lambda *_: pytest.fail("it trained"))


def test_a_run_writes_its_table_and_a_second_trains_nothing(command, forbid_training):
    first = command("run", "suite.yaml")
    assert first.code == 0
    assert first.out == Path("results/suite.md").read_text()
    assert "maml/3w1s" in first.err
    assert "expected time" in first.err
    [record] = read_records()
    percentages = 100 * np.array(record["correct"]) / 9
    interval = 1.96 * percentages.std(ddof=1) / np.sqrt(12)
    assert f"{percentages.mean():.2f} ± {interval:.2f}" in first.out
    assert record["timings"]["seconds_per_iteration"] > 0
    forbid_training()
    assert command("run", "suite.yaml").out == first.out
    assert read_records() == [record]


def test_on_the_quickstart_training_beats_the_untrained_start(project):
    before, after = (
        fewbench.run("quickstart", only=["maml", "protonet"], iterations=n, episodes=100)
        for n in (0, 100)
    )
    assert (after["accuracy"] - before["accuracy"] > after["interval"] + before["interval"]).all()


def test_more_episodes_retrain_nothing_and_extend_the_same_list(project, forbid_training):
    fewbench.run("suite.yaml")
    forbid_training()
    fewbench.run("suite.yaml", episodes=30)
    few, many = sorted((record["correct"] for record in read_records()), key=len)
    assert (len(many), many[:12]) == (30, few)


def test_more_seeds_run_only_the_new_ones(command):
    command("run", "suite.yaml")
    result = command("run", "suite.yaml", "--seeds", 3)
    assert "2 of 3 cells to run" in result.err
    assert len({json.dumps(record["curves"]) for record in read_records()}) == 3


def test_the_tested_checkpoint_is_the_best_on_validation(project, monkeypatch):
    accuracies, snapshots = iter([0.3, 0.6, 0.4, 0.2]), []

    def scripted(trainer):
        snapshots.append(trainer.job.model.snapshot())
        return next(accuracies)

    monkeypatch.setattr(Trainer, "_validation_accuracy", scripted)
    fewbench.run("suite.yaml", set="train.lr=0.1", iterations=12)
    [record] = read_records()
    assert (record["selected"], record["validation_accuracy"]) == ([6], 0.6)
    for number, weights in enumerate(snapshots):
        save_file(weights, f"{number}.safetensors")
    counts = [fewbench.evaluate("suite.yaml", weights=f"{n}.safetensors").correct for n in (1, 3)]
    assert counts[0] == record["correct"] != counts[1]


def test_validate_only_draws_no_test_episode(command, monkeypatch):
    splits, fixed = set(), Job.fixed_episodes
    monkeypatch.setattr(Job, "fixed_episodes", lambda j, s, n: splits.add(s) or fixed(j, s, n))
    result = command("run", "suite.yaml", "--validate-only")
    assert splits == {"val"}
    assert "Validation only" in result.out
    assert [file.name for file in Path("results").glob("*.md")] == ["suite.validation.md"]


def test_other_budgets_write_other_files_and_report_remakes_them_all(command, forbid_training):
    for words in ([], ["--budget", "smoke"], ["--iterations", 2], ["--set", "train.lr=1e-2"]):
        assert command("run", "suite.yaml", *words).code == 0
    pages = {file: file.read_text() for file in Path("results").glob("*.md")}
    assert len(pages) == 4
    assert "**custom**" in pages[Path("results/suite.iterations-2.md")]
    for file in pages:
        file.unlink()
    forbid_training()
    assert command("report").code == 0
    assert {file: file.read_text() for file in Path("results").glob("suite*.md")} == pages
    assert Path("results/LEADERBOARD.md").read_text().count("\n## ") == 4


def test_a_dry_run_lists_cells_and_writes_nothing(command):
    result = command("run", "suite.yaml", "--dry-run")
    assert re.search(r"maml/3w1s +tiny +6 +not run", result.err)
    assert not Path("results").exists()


def test_a_run_of_days_names_the_smaller_budgets(command, monkeypatch):
    def stop(trainer):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_validate", stop)
    monkeypatch.setattr("fewbench.engine.training.SECONDS_BETWEEN_READINGS", 0)
    result = command("run", "suite.yaml", "--iterations", 10**9, "--eager")
    assert re.search(r"about [\d.]+ days.*--budget smoke", result.err)
    assert result.code == 130


def test_a_diverged_cell_says_so(command):
    result = command("run", "suite.yaml", "--set", "updates.sgd.lr=1e38")
    assert result.code == 1
    assert "diverged" in result.out
    assert "at iteration 1" in result.out


def test_other_data_under_the_same_name_makes_a_cell_stale(project):
    fewbench.run("suite.yaml")
    fewbench.import_data("tiny", write_classes(project / "other", [f"x{n}" for n in range(25)]))
    assert list(fewbench.report("suite.yaml")["status"]) == ["stale"]


def test_evaluate_repeats_the_test_from_the_model_or_from_files(command):
    command("run", "suite.yaml")
    [record] = read_records()
    stored = command("evaluate", "suite.yaml", "--json", "--save-episodes", "episodes.json")
    assert json.loads(stored.out)["correct"] == record["correct"]
    weights = f"results/models/{record['model']}/weights.safetensors"
    given = fewbench.evaluate("suite.yaml", weights=weights, episode_file="episodes.json")
    assert given.correct == record["correct"]

    save_file({k: v for k, v in load_file(weights).items() if k != "norm2.bias"}, "partial")
    assert "norm2.bias is missing" in command("evaluate", "suite.yaml", "--weights", "partial").err
    assert "no trained model" in command("evaluate", "suite.yaml", "--budget", "smoke").err


TABLE = """
tables:
  - title: A <b>table</b>
    source: Someone 2020
    rows:
      - {title: "Old | *new*", backbone: Conv-9, published: {3w1s: 99.0 ± 0.1}, note: Misprinted.}
      - protonet
      - {row: maml, published: {3w1s: 48.70 ± 1.84}}
"""


def test_a_table_keeps_measured_and_published_figures_apart(command):
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", "rows:\n  protonet:") + TABLE)
    out = command("run", "suite.yaml", "--only", "maml").out
    lines = [line for line in out.splitlines() if line.startswith("| ")]
    heading, maml, protonet, old = (
        [c.strip() for c in re.split(r"(?<!\\)\|", x)[1:-1]] for x in lines
    )
    assert heading[4:] == ["3-way 1-shot", "published"]
    assert maml[:4] + maml[5:] == ["MAML", "conv4", "6", "yes", "48.70 ± 1.84"]
    assert protonet[3:] == ["no", "not run", ""]
    assert old == [r"Old \| \*new\* (1)", "Conv-9", "", "", "published only", "99.0 ± 0.1"]
    assert r"A \<b\>table\</b\>" in out
    assert "Someone 2020" in out
    assert "(1) Misprinted." in out


@pytest.mark.parametrize(("seeds", "between"), [(1, 0.0), (3, 2.0)])
def test_the_interval_covers_the_true_mean(seeds, between):
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        table = random.normal(50, 9, 200) + random.normal(0, between, (seeds, 1))
        mean, interval = mean_and_interval(table)
        covered += abs(mean - 50) <= interval
    assert 930 <= covered <= 980


def test_published_figures_are_dropped_when_the_episodes_are_changed(command):
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", "rows:\n  protonet:") + TABLE)
    assert "48.70" in command("report", "suite.yaml", "--set", "train.lr=1").out
    assert "48.70" not in command("report", "suite.yaml", "--set", "columns.3w1s.shots=2").out


def test_a_suite_is_checked_before_its_dataset_is_fetched(command):
    result = command("run", "quickstart", "--dry-run", "--set", "columns.5w1s.ways=500")
    assert "500 ways need 500 classes, but the val split of glyphs has 25" in result.err
