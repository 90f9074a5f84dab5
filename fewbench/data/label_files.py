"""Reads the files that label images (CSV and JSON), and those that list a split's classes."""

import csv
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from fewbench.data.limits import MAX_JSON, check_size
from fewbench.data.names import composed, is_split_word, split_named
from fewbench.errors import FewbenchError

TABLE_SUFFIXES = (".csv", ".tsv")
# Headings are compared by their letters and digits alone.
FILE_HEADINGS = ("filename", "file", "path", "image", "imagename", "filepath", "imagepath")
LABEL_HEADINGS = ("label", "class", "classname")
SPLIT_HEADINGS = ("split", "subset")
_HEADING_LINES = 10
_HEADING_CHARACTERS = 1 << 16


class Row(NamedTuple):
    place: str
    file: str
    label: str
    split: str | None


def may_label_images(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in TABLE_SUFFIXES or (suffix == ".json" and is_split_word(file.stem))


def may_list_classes(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".json") and is_split_word(file.stem)


def rows_of(file: Path) -> Iterator[Row]:
    """Nothing, if it does not name files and labels: it is then something else."""
    return _json_rows(file) if file.suffix.lower() == ".json" else _csv_rows(file)


def classes_in(file: Path) -> list[str]:
    """One on each line, or under `class_names` in JSON."""
    listed = (
        _json(file).get("class_names")
        if file.suffix.lower() == ".json"
        else _text(file).split("\n")
    )
    names = [composed(str(name).strip()) for name in listed] if isinstance(listed, list) else []
    return [name for name in names if name]


def _text(file: Path) -> str:
    check_size(file, MAX_JSON)
    return file.read_text(encoding="utf-8-sig", errors="replace")


def _json(file: Path) -> dict[str, Any]:
    text = _text(file)
    if not re.search(r'"(image|class)_names"', text):
        return {}
    try:
        contents = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FewbenchError(f"{file}: not JSON: {error}") from error
    return contents if isinstance(contents, dict) else {}


def _json_rows(file: Path) -> Iterator[Row]:
    """The file lists of Chen et al. 2019."""
    contents, split = _json(file), split_named(file.stem)
    if not {"image_names", "image_labels", "label_names"} <= contents.keys():
        return
    try:
        labels = dict(enumerate(contents["label_names"]))
        pairs = zip(contents["image_names"], contents["image_labels"], strict=True)
        for number, (name, label) in enumerate(pairs, 1):
            yield Row(f"{file}: image {number}", composed(name), composed(labels[label]), split)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FewbenchError(
            f"{file}: each of image_names needs one of image_labels, a position in label_names"
        ) from error


def _csv_rows(table: Path) -> Iterator[Row]:
    with table.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_HEADING_CHARACTERS).split("\n")[:_HEADING_LINES]
        for start, delimiter in product(range(len(lines)), ",;\t"):
            headings = [re.sub(r"[\W_]", "", c).lower() for c in lines[start].split(delimiter)]
            file_at, label_at, split_at = (
                next((headings.index(name) for name in names if name in headings), None)
                for names in (FILE_HEADINGS, LABEL_HEADINGS, SPLIT_HEADINGS)
            )
            if file_at is not None and label_at is not None:
                break
        else:
            return
        file.seek(0)
        split = split_named(table.stem)
        for place, cells in _cells(table, file, start + 1, delimiter):
            if len(cells) > len(headings) and any(cells[len(headings) :]):
                raise FewbenchError(
                    f"{place}: this row has more cells than there are headings; "
                    f"put quotes around a value that holds '{delimiter}'"
                )
            cells += [""] * len(headings)
            written, label = cells[file_at], cells[label_at]
            if re.search("[\ufffd\0]", written + label):
                raise FewbenchError(f"{place}: this is not UTF-8 text; save it as UTF-8")
            if not written or not label:
                raise FewbenchError(
                    f"{place}: this row has no {'label' if written else 'file name'}"
                )
            if split_at is not None and (split := split_named(cells[split_at])) is None:
                raise FewbenchError(
                    f"{place}: expected train, val or test, not '{cells[split_at]}'"
                )
            yield Row(place, written, sys.intern(label), split)


def _cells(
    table: Path, lines: Iterable[str], skip: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each row that is not blank."""
    rows = csv.reader(islice(lines, skip, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if any(cells := [composed(cell.strip()) for cell in row]):
                yield f"{table}:{skip + rows.line_num}", cells
    except csv.Error as error:
        raise FewbenchError(f"{table}:{skip + rows.line_num}: not CSV: {error}") from error


class Locator:
    """Finds the image that a row means, though its path may have been written on another machine.

    `images` is searched only if a path is not right as it stands. With `anywhere`, such a path
    may lead out of its table's folder.
    """

    def __init__(self, images: Iterable[Path], anywhere: bool) -> None:
        self._images, self._anywhere = images, anywhere

    def locate(self, row: Row, folder: Path) -> str:
        written = Path(row.file.replace("\\", "/"))
        if self._anywhere or not (written.anchor or ".." in written.parts):
            literal = str(folder / written)
            if os.path.isfile(literal):  # noqa: PTH113 (Path's raises for a name too long)
                return literal
        endings = [(*written.parts[-2:-1], written.name), (row.label, written.name)]
        for ending in [*(e for e in endings if len(e) == 2), (written.name,)]:
            if candidates := self._by_ending.get(_key(ending)):
                return self._closest(candidates, written.parts, row)
        raise FewbenchError(f"{row.place}: the image '{row.file}' is missing")

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self._images:
            for length in (1, 2):
                index[_key(image.parts[-length:])].append(str(image))
        return index

    @staticmethod
    def _closest(candidates: list[str], parts: tuple[str, ...], row: Row) -> str:
        """The one whose path ends in the most of what was written."""
        for length in range(1, len(parts) + 1):
            if len(candidates) > 1:
                ending = parts[-length:]
                closer = [c for c in candidates if Path(composed(c)).parts[-length:] == ending]
                candidates = closer or candidates
        if len(candidates) > 1:
            raise FewbenchError(
                f"{row.place}: '{row.file}' could be {candidates[0]} or {candidates[1]}"
            )
        return candidates[0]


def _key(parts: Iterable[str]) -> str:
    """Windows and macOS ignore case."""
    return composed("/".join(parts)).casefold()
