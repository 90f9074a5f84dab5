import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fewbench
from fewbench.results.paired import difference
from support import TINY_SUITE, read_records

ROWS = "rows:\n  protonet: {backbone: {filters: 8}, train: {ways: 3}}\n  fomaml: {steps: 1}"
MAML, PROTONET = "suite.yaml:maml/3w1s", "suite.yaml:protonet/3w1s"


def simulated(random, skill, seeds, spread, episodes):
    """Right answers out of 75, as measured: episodes differ, and so do the models of one method."""
    chance = skill + episodes + random.normal(0, 0.02, len(episodes))
    chance = chance + random.normal(0, spread, (seeds, 1))
    return dict(enumerate(100 * random.binomial(75, chance) / 75))


@pytest.mark.parametrize(
    ("seeds", "spreads", "count", "most"),
    [
        ((1, 1), (0, 0), 200, 965),
        ((1, 1), (0, 0), 6, 965),
        ((3, 3), (0.03, 0.03), 200, 975),
        ((2, 2), (0.04, 0.01), 200, 990),
        ((2, 5), (0.04, 0.01), 200, 1000),
        ((1, 3), (0, 0.03), 200, 980),
    ],
)
def test_the_interval_covers_the_true_difference(seeds, spreads, count, most):
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        episodes = random.uniform(-0.15, 0.15, count)
        rows = zip((0.52, 0.5), seeds, spreads, strict=True)
        gap = difference(*(simulated(random, *row, episodes) for row in rows))
        covered += abs(gap.mean - 2) <= gap.interval
    assert 935 <= covered <= most


@pytest.mark.parametrize(("seeds", "spread"), [(1, 0), (3, 0.03)])
def test_among_equal_rows_any_false_finding_is_rare(seeds, spread):
    random, errors = np.random.default_rng(0), {2: 0, 5: 0}
    for _ in range(300):
        episodes = random.uniform(-0.15, 0.15, 100)
        rows = [simulated(random, 0.5, seeds, spread, episodes) for _ in range(5)]
        for among in errors:
            pairs = itertools.combinations(rows, 2)
            errors[among] += any(difference(*pair, among).told_apart for pair in pairs)
    assert errors[5] <= 0.06 * 300 < 0.15 * 300 <= errors[2]


@pytest.fixture
def suite(project):
    Path("suite.yaml").write_text(TINY_SUITE.replace("rows:", ROWS))


def test_one_seed_gives_students_paired_interval(suite, command):
    fewbench.run("suite.yaml")
    scores = {record["cell"]: 100 * np.array(record["correct"]) / 9 for record in read_records()}
    test = stats.ttest_rel(scores["maml/3w1s"], scores["protonet/3w1s"])
    for others, level in (([], 0.95), (["suite.yaml:fomaml/3w1s"], 1 - 0.05 / 3)):
        frame = fewbench.compare(MAML, PROTONET, *others)
        mean, interval = frame.loc[0, ["difference", "interval"]]
        assert (mean - interval, mean + interval) == pytest.approx(test.confidence_interval(level))
    assert len(frame) == 3
    out = command("compare", MAML, PROTONET).out
    assert "compares two trained models and not two methods" in out
    assert f"{mean:+.2f} ± " in out


def test_several_seeds_compare_methods(suite):
    fewbench.run("suite.yaml", only=["maml", "protonet"], seeds=2)
    frame = fewbench.compare(MAML, PROTONET, seeds=2)
    assert list(frame.loc[0, ["compares", "first_seeds"]]) == ["methods", 2]
    assert "includes the spread between seeds" in frame.attrs["markdown"]


def test_what_cannot_be_paired_is_refused(suite, command):
    Path("other.yaml").write_text(f"episode_seed: 1\n{TINY_SUITE}")
    Path("same.yaml").write_text(TINY_SUITE)
    fewbench.run("suite.yaml", only="maml")
    fewbench.run("other.yaml")
    for other, cause in {
        "other.yaml:maml/3w1s": "different episodes (episode_seed 0 and 1)",
        "same.yaml:maml/3w1s": "is the same cell as",
        PROTONET: f"{PROTONET}: not run",
        "suite.yaml:mamll/3w1s": "did you mean 'maml/3w1s'",
        "maml": "SUITE:ROW/COLUMN",
    }.items():
        result = command("compare", MAML, other)
        assert (result.code, result.out) == (1, "")
        assert cause in result.err
