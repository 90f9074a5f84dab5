"""The committed records pin the stored format, and every committed figure comes from them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import fewbench
from support import ROOT


@pytest.fixture
def results(project):
    """As a fresh clone has them, since `make demo` and other runs write into the checkout's."""
    if (ROOT / ".git").exists():
        archive = project / "results.tar"
        subprocess.run(["git", "archive", "-o", archive, "HEAD", "results"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, filter="data")
    else:
        shutil.copytree(ROOT / "results", "results", ignore=shutil.ignore_patterns("models"))
    return Path("results")


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def table_lines(page):
    """Those that hold a measured figure, as lists of entries."""
    lines = [line for line in page.read_text().splitlines() if re.match(r"\|.*\d\d ± ", line)]
    return [[entry.strip() for entry in line.strip("|").split("|")] for line in lines]


def test_report_regenerates_the_committed_tables_without_data(results):
    committed = contents(results)
    for table in set(results.glob("*.md")) - {results / "README.md"}:
        table.unlink()
    frame = fewbench.report()
    assert "done" in set(frame["status"])
    assert "stale" not in set(frame["status"])
    assert contents(results) == committed


def test_each_difference_on_the_claims_page_is_that_of_the_records(results):
    lines = table_lines(ROOT / "docs/claims.md")
    assert lines
    for cells, iterations, seeds, difference, told_apart, _ in (line[1:] for line in lines):
        names = re.findall(r"`(.+?)`", cells)
        frame = fewbench.compare(*names, budget="short", seeds=int(seeds))
        [gap] = frame.itertuples()
        assert difference.replace("−", "-") == f"{gap.difference:+.2f} ± {gap.interval:.2f}"
        assert told_apart.startswith("yes") == gap.told_apart
        assert gap.first_seeds == gap.second_seeds == int(seeds)
        assert frame.attrs["markdown"].count(f"| {iterations} ") == 2


def test_the_readmes_table_and_plot_are_the_leaderboards(results):
    ranked = {
        (method, accuracy.split(" (")[0], time)  # without its footnote
        for _, method, accuracy, *_, time in table_lines(results / "LEADERBOARD.md")
    }
    shown = set(map(tuple, table_lines(ROOT / "README.md")))
    assert shown
    assert shown <= ranked
    [plot] = re.findall(r"!\[.*\]\(results/(.+)\)", (ROOT / "README.md").read_text())
    assert f"]({plot})" in (results / "LEADERBOARD.md").read_text()
