"""What a backbone says of the weights that it brings."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class PretrainedOn:
    """A backbone with trained weights holds one as its attribute `pretrained_on`."""

    name: str
    classes: Collection[str] | None = None
    """Every name of every class that it was trained on, if they are known."""

    def shared(self, classes: Iterable[str]) -> int | None:
        """How many of `classes` it has seen, as far as their names tell."""
        if self.classes is None:
            return None
        seen = set(map(_words, self.classes))
        return sum(_words(name) in seen for name in classes)


def _words(name: str) -> str:
    """`birds/014.Indigo_Bunting` and `indigo bunting` are one class."""
    return re.sub(r"^\d+\.|[\W_]", "", name.rpartition("/")[2].casefold())
