"""Whose work a record is, and under which budget it was done."""

from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from filelock import FileLock
from platformdirs import user_state_path

from fewbench.files import WriteError, write
from fewbench.results.records import BudgetUsed, FirstSeed, Record
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment


def with_provenance(record: Record, cell: Cell, experiment: Experiment) -> Record:
    """Add what only the command that asked for the cell knows."""
    first = cell.with_seed(0)
    known = {
        "first_seed": FirstSeed(identity=first.identity, key=first.key(record.fingerprint)),
        "budget": _budget_of(experiment),
        "machine": _mark() or _new_mark(),
    }
    return record.model_copy(update=known)


def is_from_elsewhere(record: Record, models: Path) -> bool:
    if record.machine is None:  # then its model tells, since git does not carry models
        return not (models / record.model).exists()
    return record.machine != _mark()


def _budget_of(experiment: Experiment) -> BudgetUsed:
    """More seeds, episodes or rows train no cell differently, so they make no other budget."""
    name, iterations = experiment.source.budget_name, experiment.budget.iterations
    overrides = [f"--set {setting}" for setting in experiment.overrides.settings]
    if iterations != experiment.suite.budgets[name].iterations:
        overrides.insert(0, f"--iterations {iterations}")
    return BudgetUsed(name=name, iterations=iterations, overrides=tuple(overrides))


def _mark_file() -> Path:
    return user_state_path("fewbench") / "machine"


def _mark() -> str | None:
    with suppress(OSError):
        return _mark_file().read_text(errors="replace").strip() or None
    return None


def _new_mark() -> str | None:
    """Random, so that it tells nothing of the host or the user. A read-only home has none."""
    file = _mark_file()
    with suppress(OSError, WriteError), FileLock(file.with_suffix(".lock")):
        if not _mark():
            write(file, f"{token_hex(4)}\n")
    return _mark()
