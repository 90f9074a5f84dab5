"""A suite that extends another changes only what differs."""

from pathlib import Path

import pytest

from fewbench import FewbenchError
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, find_suite, shipped_suites
from support import REGISTRY


def load(text, name="mine.yaml", **overrides):
    Path(name).write_text(text)
    return Experiment(Path(name), Overrides(**overrides), REGISTRY)


def shipped(name, **overrides):
    return Experiment(find_suite(name), Overrides(**overrides), REGISTRY)


def identities(experiment):
    return {name: cells[0].identity for name, cells in experiment.cells.items()}


def published(experiment):
    return {
        (entry.row or entry.title, column)
        for table in experiment.tables
        for entry in table.rows
        for column in entry.published
    }


@pytest.mark.parametrize("name", shipped_suites())
def test_extending_alone_changes_nothing(project, name):
    mine, theirs = load(f"extends: {name}"), shipped(name)
    assert identities(mine) == identities(theirs)
    assert (mine.tables, mine.figures) == (theirs.tables, theirs.figures)


def test_a_change_reaches_only_its_row_and_takes_its_published_figures_away(project):
    mine, theirs = load("extends: fc100\nrows: {lcc: {steps: 2}}"), shipped("fc100")
    differing = {name for name, own in identities(mine).items() - identities(theirs).items()}
    assert {row for row, _ in differing} == {"lcc"}
    assert {row for row, _ in published(theirs) - published(mine)} == {"lcc"}


def test_changes_lie_over_the_parents_as_they_do_over_a_method(project):
    Path("base").mkdir()
    Path("base/parent.yaml").write_text(
        "extends: ../suite.yaml\nrows:\n  maml: {updates: [momentum, {name: sgd, lr: 0.5}]}"
    )
    mine = load(
        "extends: base/parent.yaml\nrows:\n  maml: {updates: {momentum: {momentum: 0.3}}}\n"
        "budgets: {paper: {episodes: 7}}"
    )
    [cell] = mine.cells["maml", "3w1s"]
    keys = ("updates.momentum.momentum", "updates.sgd.lr", "backbone.filters", "train.iterations")
    assert [cell.recipe.value_at(key) for key in keys] == [0.3, 0.5, 8, 6]
    assert cell.episodes == 7


def test_new_rows_and_columns_join_the_tables_and_others_can_be_dropped(project):
    mine = load(
        "extends: fc100\nkeep: {rows: [maml, 'lcc*'], columns: ['!5w10s']}\n"
        "rows: [mt-net]\ncolumns: {3w1s: {ways: 3, shots: 1}, 5w5s: {shots: 4}}"
    )
    rows, columns = ("maml", "lcc", "lcc++", "mt-net"), ("5w1s", "5w5s", "3w1s")
    assert set(mine.cells) == {(row, column) for row in rows for column in columns}
    assert [table.title for table in mine.tables] == ["FBM, Table 4", "LCC, Table 2"]
    assert {column for _, column in published(mine)} == {"5w1s"}
    assert not published(load("extends: fc100\ndataset: tiny"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: fc10", r"mine.yaml:1:10: unknown suite 'fc10'; did you mean 'fc100'"),
        ("extends: mine.yaml", "in a circle: mine.yaml → mine.yaml"),
        ("extends: [fc100, omniglot]", "mine.yaml:1:1: expected `extends: SUITE`"),
        ("keep: {rows: [maml]}", "mine.yaml:1:1: expected `extends: SUITE`"),
        ("extends: fc100\nkeep: {rows: [mamel]}", "mine.yaml:2:8: .*'mamel' matches no row"),
        ("extends: fc100\nrows: {maml: {step: 2}}", "mine.yaml:2:15: .*did you mean 'steps'"),
        ("extends: fc100\nrows: {maml: 3}", "mine.yaml:2:8: rows.maml: expected keys"),
        ("extends: fc100\ncolumns: {5w1s: {ways: x}}", "mine.yaml:2:24: columns.5w1s.ways"),
        ("extends: fc100\nbudgets: [short]", "mine.yaml:2:1: budgets: expected keys"),
    ],
)
def test_faults_are_placed(project, text, message):
    with pytest.raises(FewbenchError, match=message):
        load(text)


def test_a_long_chain_is_refused(project):
    for number in range(9):
        Path(f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    with pytest.raises(FewbenchError, match="at most 8 others"):
        load("extends: 0.yaml")


def test_a_budget_shrinks_only_the_backbone_that_it_names():
    experiment = shipped("quickstart", added=["tadam"])
    assert experiment.cells["maml", "5w1s"][0].recipe.backbone.options["filters"] == 16
    assert experiment.cells["tadam", "5w1s"][0].recipe.backbone.name == "resnet12"


def test_a_rows_own_changes_beat_an_inherited_budget_and_a_dropped_row_starts_afresh(project):
    mine = load(
        "extends: quickstart\nkeep: {rows: [maml]}\n"
        "rows: {maml: {train: {lr: 0.1}, backbone: {filters: 64}}, lcc: }"
    )
    maml, lcc = (mine.cells[row, "5w1s"][0].recipe for row in ("maml", "lcc"))
    assert (maml.train.lr, maml.backbone.options["filters"], maml.steps) == (0.1, 64, 1)
    assert (lcc.train.lr, lcc.backbone.options["filters"], lcc.steps) == (5e-3, 16, 5)
