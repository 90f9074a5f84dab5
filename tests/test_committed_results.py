"""The committed records pin the stored format, and every committed table comes from them."""

import shutil
from pathlib import Path

import fewbench
from support import ROOT


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_report_regenerates_the_committed_tables_without_data(project):
    shutil.copytree(ROOT / "results", "results", ignore=shutil.ignore_patterns("models"))
    committed = contents(Path("results"))
    for table in set(Path("results").glob("*.md")) - {Path("results/README.md")}:
        table.unlink()
    frame = fewbench.report()
    assert "done" in set(frame["status"])
    assert "stale" not in set(frame["status"])
    assert contents(Path("results")) == committed
