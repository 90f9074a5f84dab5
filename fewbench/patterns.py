"""Choosing by name: parameters, rows or columns."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fewbench.errors import FewbenchError, some


def matching(
    patterns: Sequence[str], names: Iterable[str], key: str, what: str = "parameter"
) -> list[str]:
    """The names that glob `patterns` select, in order; a pattern that starts with ! deselects."""
    names, chosen = list(names), set[str]()
    for pattern in patterns:
        hits = {name for name in names if fnmatchcase(name, pattern.removeprefix("!"))}
        if not hits:
            raise FewbenchError(
                f"{key}: the pattern '{pattern}' matches no {what}; there are {some(names, 30)}"
            )
        chosen = chosen - hits if pattern.startswith("!") else chosen | hits
    return [name for name in names if name in chosen]
