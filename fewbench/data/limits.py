"""How much an import takes on. docs/data.md states each figure."""

from pathlib import Path

from fewbench.errors import FewbenchError

GIB = 2**30
MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535
MAX_ENTRIES = 2_000_000
"""Files in an archive, arrays in an HDF5 file, or images in an array."""
MAX_EXPANDED = 256 * GIB
MAX_RATIO = 100
ALWAYS_ALLOWED = GIB
"""Small files may well compress better than `MAX_RATIO`."""
DISK_BLOCK = 4096
MAX_PICKLE = 16 * GIB
MAX_PICKLE_STEPS = 20_000_000
MAX_PICKLE_RATIO = 8
MAX_JSON = GIB // 4


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise too_many_pixels(f"{width:,} × {height:,} pixels")


def too_many_pixels(found: str) -> FewbenchError:
    return FewbenchError(
        f"it has {found}; the limit is {MAX_PIXELS:,}, and {MAX_SIDE:,} a side. Shrink it first"
    )


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise FewbenchError(f"it holds more than the limit of {MAX_ENTRIES:,} entries")


def check_size(file: Path, limit: int) -> None:
    if file.stat().st_size > limit:
        raise FewbenchError(f"{file}: it is larger than the limit of {gibibytes(limit)}")


class Expansion:
    """Adds up what a compressed file says that it holds, before any of it is read."""

    def __init__(self, file: Path) -> None:
        self._limit = min(max(ALWAYS_ALLOWED, MAX_RATIO * file.stat().st_size), MAX_EXPANDED)
        self._bytes = self._entries = 0

    def add(self, size: int) -> None:
        self._entries += 1
        check_entries(self._entries)
        self._bytes += max(size, DISK_BLOCK)
        if self._bytes > self._limit:
            raise FewbenchError(
                f"it expands past {gibibytes(self._limit)}, the limit for a file of its size"
            )


def gibibytes(size: int) -> str:
    return f"{size / GIB:.3g} GiB"
