"""A suite, with a budget and overrides applied, expanded into cells."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fewbench.errors import FewbenchError, unknown
from fewbench.hashing import digest
from fewbench.registry import Registry
from fewbench.suites.cell import Cell
from fewbench.suites.layout import lay_out
from fewbench.suites.rows import RowResolver
from fewbench.suites.schema import Table
from fewbench.suites.source import Overrides, Source

MAX_CELLS = 10_000

CellName = tuple[str, str]
"""A row and a column."""


class Experiment:
    def __init__(self, path: Path, overrides: Overrides, registry: Registry) -> None:
        self.source = source = Source(path, overrides)
        self.path, self.overrides, self._methods = path, overrides, registry.entries["method"]
        self.suite, self.budget = source.suite, source.budget
        self.tables, self.figures = lay_out(source)
        measured = [n for table in self.tables if table.show != "parameters" for n in _names(table)]
        measured += [(r, c) for f in self.figures for c in f.columns or () for r in f.rows]
        resolver, total = RowResolver(source, registry), 0
        self.cells: dict[CellName, list[Cell]] = {}
        """One for each seed."""
        for name in dict.fromkeys(measured):
            cell = resolver.cell(*name)
            total += len(cell.candidates) * self.budget.seeds
            if total > MAX_CELLS:
                raise FewbenchError(f"{path}: a run may have at most {MAX_CELLS:,} cells")
            self.cells[name] = [cell.with_seed(seed) for seed in range(self.budget.seeds)]
        self.counted = {
            name: resolver.cell(*name, budgeted=False)
            for table in self.tables
            if table.show == "parameters"
            for name in _names(table)
        }
        """Cells whose parameters are counted, and which are never trained."""
        self._check_sweeps()

    @property
    def title(self) -> str:
        return self.suite.title or self.path.stem

    @property
    def budget_label(self) -> str:
        return (
            "custom"
            if self.overrides.counts() or self.overrides.settings
            else self.source.budget_name
        )

    @property
    def stem(self) -> str:
        """The name of the results file: the suite's, and whatever departs from its default."""
        source, overrides, words = self.source, self.overrides, [self.path.stem]
        if source.budget_name != source.default_budget:
            words.append(re.sub(r"[^\w-]", "_", source.budget_name))
        words += [f"{name}-{count}" for name, count in overrides.counts().items()]
        if added := sorted(set(overrides.added)):
            words.append(f"add-{added[0] if len(added) == 1 else digest(added)[:6]}")
        if overrides.settings:
            words.append(f"set-{digest(overrides.settings, overrides.rows)[:6]}")
        return ".".join([*words, "validation"] if overrides.validate_only else words)

    def column_title(self, name: str) -> str:
        column = self.suite.columns[name]
        datasets = {other.dataset or self.suite.dataset for other in self.suite.columns.values()}
        prefix = f"{column.dataset or self.suite.dataset} " if len(datasets) > 1 else ""
        given = None if self.source.columns_changed else column.title
        return given or f"{prefix}{column.ways}-way {column.shots}-shot"

    def dataset_place(self, column: str) -> str:
        own = self.suite.columns[column].dataset
        return self.source.place(*(("columns", column, "dataset") if own else ("dataset",)))

    def select(self, patterns: Sequence[str]) -> list[Cell]:
        """The cells that ROW/COLUMN globs match; all, if there are none."""
        chosen = set() if patterns else set(self.cells)
        for pattern in patterns:
            glob = pattern if "/" in pattern else f"{pattern}/*"
            hits = {name for name in self.cells if fnmatchcase("/".join(name), glob)}
            if not hits:
                names = ["/".join(name) if "/" in pattern else name[0] for name in self.cells]
                cause, row = unknown("cell", pattern, names), glob.partition("/")[0]
                if row in self._methods and row not in self.suite.rows:
                    cause = f"{row} is not one of its rows; pass --add {row}"
                raise FewbenchError(f"--only: {self.path}: {cause}")
            chosen |= hits
        return [cell for name, seeds in self.cells.items() if name in chosen for cell in seeds]

    def _check_sweeps(self) -> None:
        for figure in self.figures:
            for name in [(row, c) for row in figure.rows for c in figure.columns or ()]:
                value = self.cells[name][0].recipe.value_at(figure.against) if figure.against else 0
                if not isinstance(value, int | float):
                    place = self.source.place("rows", name[0])
                    cause = f"has no number under {figure.against}, which '{figure.title}' plots"
                    raise FewbenchError(f"{place}: {name[0]} {cause}")


def _names(table: Table) -> list[CellName]:
    return [(e.row, column) for column in table.columns or () for e in table.rows if e.row]
