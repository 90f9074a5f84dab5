"""What the names of folders and files say about classes and splits."""

import re
import unicodedata
from collections.abc import Collection, Sequence

SPLIT_WORDS = {
    "train": ("train", "training", "base"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "novel"),
}


def class_and_split(parts: Sequence[str], known: Collection[str]) -> tuple[str, str | None]:
    """What a folder's path stands for. `known` holds a standard dataset's class names."""
    parts = [composed(part) for part in parts]
    for start in range(len(parts)):
        if (label := "/".join(parts[start:])) in known:
            return label, None
    for depth, folder in enumerate(parts[:-1], 1):
        if split := split_named(folder):
            return "/".join(parts[depth:]), split
    return "/".join(parts), None


def split_named(name: str) -> str | None:
    """Reads `Training`, `meta_val` and `test2017` alike."""
    words = set(re.findall(r"[a-z]+", name.lower()))
    splits = [split for split, aliases in SPLIT_WORDS.items() if words.intersection(aliases)]
    return splits[0] if len(splits) == 1 else None


def is_split_word(name: str) -> bool:
    return any(name.lower() in aliases for aliases in SPLIT_WORDS.values())


def composed(text: str) -> str:
    """macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", printable(text))


def printable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
