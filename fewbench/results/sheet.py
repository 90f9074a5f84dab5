"""Renders pages as one CSV table, with a line for each line of their tables."""

from collections.abc import Sequence

from fewbench.results.page import Entry, Grid, Page, one_line
from fewbench.spreadsheet import to_csv


def to_sheet(pages: Sequence[Page]) -> str:
    lines = [
        {"page": page.stem, "table": grid.title, **grid.facts, **_values(grid, line)}
        for page in pages
        for grid in page.grids
        for line in grid.lines
    ]
    names = dict.fromkeys(["page", "table", *(name for line in lines for name in line)])
    columns = sorted(names, key="notes".__eq__)
    table: list[Sequence[object]] = [
        columns,
        *([line.get(name) for name in columns] for line in lines),
    ]
    return to_csv([one_line(v) if isinstance(v, str) else v for v in line] for line in table)


def _values(grid: Grid, line: Sequence[Entry]) -> dict[str, object]:
    taken, notes = {"page", "table", "notes", *grid.facts}, []
    values: dict[str, object] = {}
    for heading, entry in zip(grid.headings, line, strict=True):
        name = heading.name or heading.text
        while name in taken:  # users choose the titles of columns
            name += "'"
        taken.add(name)
        given = {"": entry.text} if entry.values is None else entry.values
        values |= {f"{name} {suffix}".strip(): _rounded(value) for suffix, value in given.items()}
        notes += [f"{name}: {note}" for note in entry.notes]
    return values | {"notes": " ".join(notes)}


def _rounded(value: object) -> object:
    """The last digits of a sum differ between processors."""
    return round(value, 6) + 0.0 if isinstance(value, float) else value
