"""CSV that a spreadsheet shows as it was written."""

import csv
from collections.abc import Iterable
from io import StringIO

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(lines: Iterable[Iterable[object]]) -> str:
    """Numbers stay numbers. Text that would run as a formula gets an apostrophe before it."""
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, line) for line in lines)
    return text.getvalue()


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
