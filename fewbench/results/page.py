"""A page of results as data, which each format renders. All of its text is plain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Bold(str):
    pass


Paragraph = str | tuple[str, ...]
"""A tuple is one paragraph in pieces, some of them bold."""


@dataclass(frozen=True)
class Entry:
    """One cell of a table."""

    text: str = ""
    notes: Sequence[str] = ()
    values: Mapping[str, object] | None = None
    """What a spreadsheet gets in place of the text: columns, by what they add to the heading."""


@dataclass(frozen=True)
class Heading:
    text: str
    name: str | None = None
    """For a spreadsheet, where the text would not be enough."""


@dataclass(frozen=True)
class Grid:
    title: str
    headings: Sequence[Heading]
    lines: Sequence[Sequence[Entry]]
    remarks: Sequence[str] = ()
    image: str | None = None
    facts: Mapping[str, object] = field(default_factory=dict)
    """True of every line. A spreadsheet has no room for remarks, so it gets these as columns."""

    def footnotes(self) -> dict[str, int]:
        notes = dict.fromkeys(note for line in self.lines for entry in line for note in entry.notes)
        return {note: number for number, note in enumerate(notes, 1)}

    def texts(self) -> list[list[str]]:
        """The headings and then the lines, with the numbers of their footnotes."""
        numbers = self.footnotes()
        return [[heading.text for heading in self.headings]] + [
            [" ".join([e.text, *(f"({numbers[note]})" for note in e.notes)]) for e in line]
            for line in self.lines
        ]

    def afterword(self) -> list[str]:
        return [*self.remarks, *(f"({n}) {note}" for note, n in self.footnotes().items())]


@dataclass(frozen=True)
class Illustration:
    title: str
    image: str | None
    otherwise: str = ""
    """Why there is no image."""


@dataclass(frozen=True)
class Page:
    stem: str
    """The name of its files."""
    title: str
    protocol: Paragraph
    """What one must know to read any of its tables."""
    grids: Sequence[Grid]
    illustrations: Sequence[Illustration] = ()
    remarks: Sequence[str] = ()


def one_line(text: str) -> str:
    """Without breaks, and without the control characters that a terminal would obey."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def pieces(paragraph: Paragraph) -> tuple[str, ...]:
    return (paragraph,) if isinstance(paragraph, str) else paragraph
