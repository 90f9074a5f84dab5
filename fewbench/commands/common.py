"""The arguments and results that commands share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbench.data.sources import Consent
from fewbench.errors import FewbenchError
from fewbench.hashing import digest
from fewbench.suites.source import Overrides

if TYPE_CHECKING:
    import pandas as pd

Words = str | Sequence[str]
Location = str | Path

PHOTO_SIZE = 256
"""Pixels a side, for a user's images that go to a pretrained backbone."""


def overrides_of(
    only: Words,
    *,
    budget: str | None = None,
    iterations: int | None = None,
    episodes: int | None = None,
    seeds: int | None = None,
    set: Words = (),
    add: Words = (),
    validate_only: bool = False,
    images: Location | None = None,
) -> Overrides:
    rows = sorted({pattern.partition("/")[0] for pattern in words(only)})
    return Overrides(
        budget=budget,
        iterations=iterations,
        episodes=episodes,
        seeds=seeds,
        settings=words(set) + ([f"dataset={dataset_of(images)}"] if images else []),
        rows=rows if set and "*" not in rows else [],
        added=words(add),
        validate_only=validate_only,
    )


def dataset_of(images: Location) -> str:
    """A name that no other folder gets, so that `--images` replaces no other dataset."""
    place = Path(images).expanduser().resolve()
    return "-".join(["images", *re.findall(r"\w+", place.stem)[:4], digest(str(place))[:6]])


def words(given: Words) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def paths(given: Location | Sequence[Location]) -> list[Path]:
    return [Path(path).expanduser() for path in ([given] if isinstance(given, Location) else given)]


def consent_of(accept: bool | Consent) -> Consent:
    return accept if callable(accept) else lambda terms: bool(accept)


def frame_of(lines: Sequence[Any], **options: Any) -> pd.DataFrame:
    # Imported last, so that pandas is not in memory while a cell trains.
    import pandas as pd

    return pd.DataFrame(lines, **options)


def with_pages(frame: pd.DataFrame, pages: Sequence[tuple[Path, str]]) -> pd.DataFrame:
    frame.attrs = {
        "files": [file for file, _ in pages],
        "markdown": "\n".join(markdown for _, markdown in pages),
    }
    return frame


def split_cell_name(name: str) -> tuple[str, str]:
    """SUITE:ROW/COLUMN as its suite, whose path may hold a colon too, and the rest."""
    suite, _, cell = name.rpartition(":")
    if not suite or not cell:
        raise FewbenchError(f"{name}: expected a cell as SUITE:ROW/COLUMN")
    return suite, cell
