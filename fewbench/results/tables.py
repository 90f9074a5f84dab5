"""One table of a suite, as data: of accuracy, of training time, or of parameter counts."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean

from fewbench.errors import blamed_on
from fewbench.patterns import matching
from fewbench.progress import duration
from fewbench.recipe import Recipe
from fewbench.results import entries
from fewbench.results.page import Entry, Grid, Heading
from fewbench.results.records import Record
from fewbench.results.summary import Summaries, Summary
from fewbench.suites.experiment import CellName, Experiment
from fewbench.suites.schema import Table, TableRow

ParameterSizes = Mapping[CellName, Mapping[str, int]]


class AccuracyTable:
    def __init__(
        self, experiment: Experiment, table: Table, summaries: Summaries, sizes: ParameterSizes
    ) -> None:
        self.experiment, self.table = experiment, table
        self.summaries, self.sizes = summaries, sizes
        self.columns = table.columns or []
        self.rows = [entry.row for entry in table.rows if entry.row]
        self._published = {column for entry in table.rows for column in entry.published}
        self._places = entries.Places(self.records())
        self._copies = {column: self._fingerprints(column) for column in self.columns}

    def grid(self) -> Grid:
        table, facts = self.table, self.facts()
        headings = [Heading(text) for text in ("Method", *facts)]
        for column in self.columns:
            headings.append(Heading(title := self.experiment.column_title(column)))
            if column in self._published:
                headings.append(Heading("published", f"{title} published"))
        remarks = self._places.remarks()
        if self._published:
            source = str(table.source).removesuffix(".")
            remarks.append(f"Published figures were not measured here. They are from {source}.")
        lines = [self._line(entry, facts) for entry in self.entries()]
        return Grid(table.title, headings, lines, remarks + ([table.note] if table.note else []))

    def records(self) -> list[Record]:
        return [
            record
            for row in self.rows
            for column in self.columns
            for record in self.summaries[row, column].records
        ]

    def facts(self) -> list[str]:
        pretrained = any(self.recipe(r, c).pretrain for r in self.rows for c in self.columns)
        pretrained = pretrained or any(record.outside_data for record in self.records())
        return ["Backbone", "Iterations", *["Pretraining"] * pretrained, "Transductive"]

    def entries(self) -> list[TableRow]:
        return sorted(self.table.rows, key=self._rank) if self.table.ranked else self.table.rows

    def title(self, row: str) -> str:
        return self.summaries[row, self.columns[0]].cells[0].title

    def recipe(self, row: str, column: str) -> Recipe:
        return self.summaries[row, column].recipe

    def cell(self, row: str, column: str) -> Entry:
        summary = self.summaries[row, column]
        records, places = summary.records, self._places.notes(summary.records)
        if summary.accuracy is None:
            messages = [record.message for record in records[:1] if record.message]
            return Entry(summary.status, messages + places, {"": None, "status": summary.status})
        figure = self.figure(summary, summary.accuracy)
        text, notes = figure.text, list(figure.notes)
        if len(records) < len(summary.cells):
            text += f", {len(records)} of {len(summary.cells)} seeds"
        if summary.status == "stale":
            text += " stale"
            notes.append(
                "Measured with other code or data than today's, so not ranked. A run redoes it."
            )
        elif not self._comparable(summary):
            notes.append(f"On the data with fingerprint {records[0].fingerprint}; not ranked.")
        values = {**(figure.values or {}), "status": summary.status, "seeds": len(records)}
        return Entry(text, notes + places, values | entries.where_and_when(records))

    def figure(self, summary: Summary, accuracy: float) -> Entry:
        return entries.estimate(accuracy, summary.interval, entries.caveats(summary.records))

    def _line(self, entry: TableRow, facts: list[str]) -> list[Entry]:
        row = entry.row
        line = [Entry(entry.title or self.title(row or ""), [entry.note] if entry.note else [])]
        for fact in facts:
            if row:
                line.append(_joined([self._fact(fact, row, column) for column in self.columns]))
            else:
                line.append(Entry(entry.backbone or "") if fact == "Backbone" else _NOTHING)
        for column in self.columns:
            line.append(self.cell(row, column) if row else _PUBLISHED_ONLY)
            if column in self._published:
                line.append(_published(entry.published.get(column, "")))
        return line

    def _fact(self, fact: str, row: str, column: str) -> Entry:
        recipe = self.recipe(row, column)
        match fact:
            case "Backbone":
                return entries.backbone(recipe)
            case "Iterations":
                return entries.number(recipe.train.iterations)
            case "Transductive":
                return entries.yes_or_no(recipe.transductive)
        # Only a record knows what a loaded network has seen.
        records = [
            record for other in self.columns for record in self.summaries[row, other].records
        ]
        outside = next(
            (r.outside_data for r in records if r.recipe.backbone == recipe.backbone), None
        )
        if not outside and not records and recipe.backbone_name != recipe.backbone.name:
            return _NOTHING
        return entries.pretraining(recipe, outside)

    def _rank(self, entry: TableRow) -> list[float]:
        """Best first, by the first column in which a row has a figure that can be compared."""
        if entry.row is None:
            return [2.0]
        summaries = [self.summaries[entry.row, column] for column in self.columns]
        return [-round(s.accuracy or 0, 9) if self._comparable(s) else 1.0 for s in summaries]

    def _fingerprints(self, column: str) -> set[str]:
        rivals = [self.summaries.get((row, column)) for row in self.rows]
        return {r.records[0].fingerprint for r in rivals if r and r.status == "done"}

    def _comparable(self, summary: Summary) -> bool:
        return summary.status == "done" and len(self._copies[summary.cells[0].column]) == 1


class TimeTable(AccuracyTable):
    def entries(self) -> list[TableRow]:
        return self.table.rows

    def figure(self, summary: Summary, accuracy: float) -> Entry:
        timings = [record.timings for record in summary.records]
        total = fmean(t.training_seconds + t.validation_seconds for t in timings)
        each = fmean(t.seconds_per_iteration or 0 for t in timings)
        where = " and ".join(sorted({record.device for record in summary.records}))
        return Entry(
            f"{duration(total)}, {each:.3f} s an iteration",
            [f"Training and validation on {where}, without compiling or pretraining."],
            {"seconds": total, "seconds per iteration": each},
        )


class ParameterTable(AccuracyTable):
    def records(self) -> list[Record]:
        return []

    def facts(self) -> list[str]:
        return ["Backbone"]

    def entries(self) -> list[TableRow]:
        return self.table.rows

    def title(self, row: str) -> str:
        return self.experiment.counted[row, self.columns[0]].title

    def recipe(self, row: str, column: str) -> Recipe:
        return self.experiment.counted[row, column].recipe

    def cell(self, row: str, column: str) -> Entry:
        if (row, column) not in self.sizes:
            return Entry("not imported", values={"": None, "status": "not imported"})
        count, base = self._count(row, column), self._count(self.rows[0], column)
        change = f" ({count / base - 1:+.2%})" if row != self.rows[0] and base else ""
        return Entry(f"{count:,}{change}", values={"parameters": count})

    def _count(self, row: str, column: str) -> int:
        """A pattern may suit only some of the table's rows."""
        names = dict.fromkeys(name for other in self.rows for name in self.sizes[other, column])
        with blamed_on(f"{self.experiment.path}: {self.table.title}"):
            counted = matching(self.table.count, names, "count")
        return sum(self.sizes[row, column].get(name, 0) for name in counted)


WRITERS = {"accuracy": AccuracyTable, "time": TimeTable, "parameters": ParameterTable}

_NOTHING = Entry(values={})
_PUBLISHED_ONLY = Entry("published only", values={"": None, "status": "published only"})


def _joined(by_column: Sequence[Entry]) -> Entry:
    texts = [entry.text for entry in by_column]
    if len(set(texts)) == 1:
        return by_column[0]
    return Entry(" / ".join(texts), values={"by column": " / ".join(texts)})


def _published(text: str) -> Entry:
    """A suite gives it as text, so that it keeps the paper's digits."""
    figure = re.fullmatch(r"(\d{1,9}(?:,\d{3}){0,4})(\.\d+)?(?: *± *(\d+(?:\.\d+)?))?", text)
    if not figure:
        return Entry(text)
    whole, fraction, interval = figure[1].replace(",", ""), figure[2], figure[3]
    mean = float(whole + fraction) if fraction else int(whole)
    return Entry(text, values={"": mean, "interval": float(interval) if interval else None})
