import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fewbench
from made_up import SHORT, tables_in, write_record
from support import TINY_SUITE

BASE = np.random.default_rng(0).integers(4, 15, 40)
PAGE = Path("results/LEADERBOARD.md")


@pytest.fixture
def board(project, monkeypatch):
    """Reports, without the time that plots take."""
    monkeypatch.setattr("fewbench.workspace.draw_contest", lambda plot: b"")

    def report():
        fewbench.report()
        return tables_in(PAGE.read_text())

    return report


def methods(tables):
    return sorted([line["Method"] for line in lines] for _, lines in tables)


def test_contributed_records_are_ranked_and_paired(board):
    write_record("Best", BASE + 1)
    write_record("Nearly always behind", BASE + (np.arange(40) < 4))
    write_record("Further behind, by luck", BASE[::-1])
    [(title, lines)] = board()
    assert title == "birds, 5-way 1-shot, net, transductive, budget short (100 iterations)"
    assert [(x["Rank"], x["Method"], x["Level with the best"]) for x in lines] == [
        ("1", "Best", "best"),
        ("2", "Nearly always behind", "no"),
        ("3", "Further behind, by luck", "yes"),
    ]
    assert lines[2]["Accuracy"].startswith(f"{5 * BASE.mean():.2f} ± ")
    assert (lines[1]["Parameters"], lines[1]["Training time"]) == ("1,234", "3.0 minutes")
    place = "Their GPU (machine abcd1234, torch 2.11, 1 thread)"
    assert f"Measured on {place}, 2026-03-04." in PAGE.read_text()


def test_training_times_at_other_thread_counts_are_marked(board):
    write_record("Alone", BASE + 1, threads=8)
    write_record("Beside others", BASE)
    [(_, lines)] = board()
    assert [line["Accuracy"][-3:] for line in lines] == ["(1)", "(2)"]
    assert "(1) Measured on Their GPU (machine abcd1234, torch 2.11, 8 threads)" in PAGE.read_text()
    assert "(2) Measured on Their GPU (machine abcd1234, torch 2.11, 1 thread)" in PAGE.read_text()


def test_only_like_is_ranked_with_like(board):
    unlike = [
        {"options": {"dataset": "fish"}},
        {"fingerprint": "beef"},
        {"options": {"shots": 5}},
        {"options": {"queries": 5}},
        {"options": {"episode_seed": 1}},
        {"options": {"all_classes": True}},
        {"options": {"validation_episodes": 20}},
        {"recipe": {"backbone": {"name": "net", "model": "big"}}},
        {"recipe": {"statistics": "support"}},
        {"budget": SHORT | {"name": "other"}},
        {"budget": SHORT | {"iterations": 200}},
        {"budget": SHORT | {"overrides": ["--set steps=2"]}},
        {"budget": None},
    ]
    for number, change in enumerate(unlike):
        write_record(f"odd {number}", BASE, **change)
    write_record("odd length", BASE[:30])
    write_record("A", BASE + 1)
    write_record("B", BASE, recipe={"backbone": {"name": "net", "width": 2}})
    assert [names for names in methods(board()) if len(names) > 1] == [["A", "B"]]
    assert len(board()) == len(unlike) + 2


def test_budgets_are_told_from_real_runs(board):
    suite = "rows:\n  protonet: {backbone: {filters: 8}, train: {ways: 3, iterations: 2}}"
    own = TINY_SUITE.replace("rows:", suite).replace("{meta_batch: 2}", "{iterations: 3}")
    Path("suite.yaml").write_text(own.replace("iterations: 6, ", ""))
    Path("other.yaml").write_text(own.replace("iterations: 6, ", ""))
    inductive = "budgets.paper.recipe.statistics=support"
    fewbench.run("suite.yaml", set=inductive)
    fewbench.run("other.yaml", set=inductive, only="maml", seeds=2)
    fewbench.run("suite.yaml", only="maml", iterations=1)
    (overridden, alone), (_, together) = board()
    assert "custom (paper, with --iterations 1;" in overridden
    assert len(alone) == 1
    assert sorted((x["Iterations"], x["Seeds"]) for x in together) == [("2", "1"), ("3", "2")]


@pytest.mark.parametrize("fields", [{}, {"first_seed": None, "budget": None, "machine": None}])
def test_seeds_merge_but_not_with_those_of_older_code(board, fields):
    for seed in range(3):
        write_record(
            "A", BASE + 5, seed=seed, code="old", finished="2025-01-01T00:00:00Z", **fields
        )
    for seed in range(2):
        file = write_record("A", BASE + seed, seed=seed, **fields)
    shutil.copy(file, file.parents[1] / "a copy.json")
    [(_, [line])] = board()
    assert (line["Seeds"], line["Accuracy"][:5]) == ("2", f"{5 * BASE.mean() + 2.5:.2f}")


def test_a_row_whose_seeds_came_from_two_budgets_is_whole_in_both(board):
    write_record("A", BASE, budget=None, first_seed=None)
    write_record("A", BASE, seed=1)
    assert [[line["Seeds"] for line in lines] for _, lines in board()] == [["2"], ["2"]]


def test_seeds_merge_though_their_searches_chose_differently(board):
    search = [{"choice": {"train.lr": lr}, "validation_accuracy": 0.5} for lr in (0.1, 0.2)]
    common = {"search": search, "first_seed": {"identity": "i", "key": "k"}}
    for seed, lr in enumerate((0.1, 0.2)):
        write_record("A", BASE, seed=seed, recipe={"train": {"lr": lr}}, **common)
    [(_, [line])] = board()
    assert line["Seeds"] == "2"


def test_broken_and_untested_rows_are_not_ranked(board):
    write_record("Steady", BASE)
    write_record("Lucky", BASE + 5)
    write_record("Lucky", BASE, seed=1, status="diverged", message="the loss became nan")
    write_record("Faulty", BASE, status="failed")
    write_record("Tuned", [], validation_accuracy=0.99)
    (_, ranked), (title, unranked) = board()
    assert [line["Method"] for line in ranked] == ["Steady"]
    assert (title, [line["Why"] for line in unranked]) == (
        "Not ranked",
        ["seed 0 failed", "seed 1 diverged: the loss became nan"],
    )


def test_namesakes_are_told_apart(board):
    for gain, lr in enumerate((0.1, 0.2)):
        write_record("A", BASE - gain, recipe={"updates": [{"name": "sgd", "lr": lr}]})
    assert methods(board()) == [["A (updates.sgd.lr = 0.1)", "A (updates.sgd.lr = 0.2)"]]


@pytest.mark.parametrize(
    ("shared", "words"), [(7, "holds 7 of the 20"), (0, "does not prove"), (None, "are unknown")]
)
def test_outside_data_is_declared(board, shared, words):
    outside = {"name": "ImageNet-1k", "test_classes": 20, "shared_classes": shared}
    write_record("A", BASE, outside_data=outside)
    [(_, [line])] = board()
    assert line["Pretraining"] == "ImageNet-1k"
    assert line["Accuracy"].endswith("(1)")
    assert words in PAGE.read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "Invalid JSON"),
        ({"format": 2}, "format"),
        ({"correct": [1, 2]}, "2 counts for 40 test episodes"),
        ({"correct": [21] * 40}, "0 to 20 right answers"),
        ({"options": {}}, "options.dataset"),
        ({"transductive": False}, "the recipe says otherwise"),
        ({"timings": {"training_seconds": float("nan")}}, "training_seconds"),
        ({"curves": {"loss": {"iterations": [1]}}}, "curves.loss"),
        ({"finished": "2026-01-01T00:00:00"}, "time zone"),
    ],
)
def test_a_bad_record_is_named_and_costs_no_other(board, command, change, cause):
    write_record("Good", BASE)
    file = write_record("Bad", BASE)
    file.write_text(json.dumps(json.loads(file.read_text()) | change) if change else "{")
    result = command("report")
    assert str(file) in result.err
    assert cause in result.err
    assert methods(tables_in(result.out)) == [["Good"]]
    assert file.name in result.out


def test_plots_are_linked_redrawn_on_change_and_cleared_away(project):
    file = write_record(r"$\frac$ _a", BASE)
    fewbench.report()
    [image] = Path("results").rglob("*.png")
    assert f"({image.relative_to('results')})" in PAGE.read_text()
    assert Image.open(image).format == "PNG"
    drawn = image.stat().st_ino
    fewbench.report()
    assert image.stat().st_ino == drawn
    write_record("_b", BASE + 1)
    fewbench.report()
    assert image.stat().st_ino != drawn
    shutil.rmtree(file.parent)
    fewbench.report()
    assert not image.exists()
