"""The Python state of a model's parts: their attributes, and their modules' globals."""

import inspect
import sys
from collections import deque
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from fewbench.engine.model import Model

DEEPEST = 4
_TORCHS_OWN = frozenset(vars(nn.Module()))


class Variable(NamedTuple):
    owner: Any
    """The class or the module whose code names it."""
    name: str
    label: str


class Remains:
    def __init__(self, model: Model, packages: Collection[str]) -> None:
        self._packages = packages
        self._registered = {id(tensor) for tensor in model.tensors().values()}
        self._held: list[object] = []  # so that no later object takes the same id
        self.values = {
            (id(holder), variable): self._describe(value, DEEPEST)
            for holder, variable, value in self._variables(model)
        }

    def changes_since(self, earlier: "Remains") -> list[Variable]:
        changed = (key for key, value in self.values.items() if earlier.values.get(key) != value)
        return list(dict.fromkeys(variable for _, variable in changed))

    def _variables(self, model: Model) -> Iterator[tuple[object, Variable, Any]]:
        parts = [*model.modules(), *model.augmentations]
        classes = {kind for part in parts for kind in type(part).__mro__ if self._is_plugins(kind)}
        functions = [part for part in parts if isinstance(part, FunctionType)]
        for holder in [*(part for part in parts if type(part) in classes), *classes]:
            owner = holder if isinstance(holder, type) else type(holder)
            for name, value in _own(holder).items():
                yield holder, Variable(owner, name, f"{owner.__name__}.{name}"), value
        for module in {sys.modules.get(code.__module__) for code in [*classes, *functions]}:
            for name, value in _own(module).items():
                yield module, Variable(module, name, f"the global {name}"), value

    def _is_plugins(self, kind: type) -> bool:
        return kind.__module__.partition(".")[0] in self._packages

    def _describe(self, value: Any, depth: int) -> Any:
        """Equal to a later description, unless the value has changed."""
        self._held.append(value)
        if isinstance(value, Tensor):
            # By its count of writes, as one that escaped from a gradient has no values to read.
            return id(value), id(value) in self._registered or value._version
        if isinstance(value, np.ndarray):
            return value.tobytes()
        if isinstance(value, int | float | str | bytes | None):
            return repr(value)
        if depth and isinstance(value, dict):
            return [(key, self._describe(item, depth - 1)) for key, item in value.items()]
        if depth and isinstance(value, list | tuple | set | deque):
            return [self._describe(item, depth - 1) for item in value]
        if depth and self._is_plugins(type(value)) and not inspect.isclass(value):
            return self._describe(_own(value), depth - 1)
        return id(value)


def _own(holder: object) -> dict[str, Any]:
    given = getattr(holder, "__dict__", {}).items()
    return {n: value for n, value in given if n not in _TORCHS_OWN and not n.startswith("__")}
