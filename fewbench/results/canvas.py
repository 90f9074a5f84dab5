"""What all plots share: their style, and knowing whether a file already shows one."""

import re
import warnings
from collections.abc import Callable
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Any

from fewbench.hashing import digest

LOOK_VERSION = 1
"""Raise this when plots are drawn differently: it has them all drawn again."""


def png(plot: Any, paint: Callable[[Any], None]) -> bytes:
    """`paint` draws `plot`, a dataclass, on an empty matplotlib figure."""
    import matplotlib.style
    from matplotlib.figure import Figure

    # From the defaults, since a user's own settings might send names through TeX.
    style: Any = ["default", {"text.parse_math": False, "font.size": 9}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        paint(figure := Figure(dpi=120))
        metadata = {"Software": None, "Comment": _mark(plot)}
        figure.savefig(image := BytesIO(), format="png", metadata=metadata)
    return image.getvalue()


def shows(file: Path, plot: Any) -> bool:
    """Another matplotlib draws other pixels, so a file says what it was drawn from."""
    return file.exists() and _mark(plot).encode() in file.read_bytes()


def slug(title: str) -> str:
    """For a file's name."""
    return "-".join(re.findall(r"\w+", title.lower()))[:50]


def _mark(plot: Any) -> str:
    return f"fewbench plot {digest(_rounded(asdict(plot)), LOOK_VERSION)}"


def _rounded(value: Any) -> Any:
    """The last digits of a sum differ between processors."""
    if isinstance(value, dict | list | tuple):
        return [_rounded(inner) for inner in (value.values() if isinstance(value, dict) else value)]
    return f"{value:.7g}" if isinstance(value, float) else value
