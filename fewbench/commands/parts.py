"""`fewbench list`"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fewbench.commands.common import (
    Location,
    frame_of,
)
from fewbench.registry import Registry
from fewbench.suites.source import shipped_suites

if TYPE_CHECKING:
    import pandas as pd


def list_parts(*, plugins: Location | Sequence[Location] = ()) -> pd.DataFrame:
    """The shipped suites, and all that plugins registered."""
    lines = [("suite", name, "fewbench", "") for name in shipped_suites()]
    for kind, entries in Registry(plugins).entries.items():
        for name, entry in sorted(entries.items()):
            about = getattr(entry.value, "title", None) or entry.value.__doc__ or ""
            summary = " ".join(about.strip().partition("\n\n")[0].split())
            lines.append((kind, name, entry.plugin, summary))
    return frame_of(lines, columns=["kind", "name", "plugin", "about"])
