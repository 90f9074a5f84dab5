"""Finds and reads a suite file, and applies a command's overrides to it."""

import re
from collections.abc import Collection, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from fewbench.errors import FewbenchError, blamed_on, unknown
from fewbench.recipe import Recipe
from fewbench.suites import yamlfile
from fewbench.suites.extending import dropped, extend
from fewbench.suites.recipes import Layer, merge
from fewbench.suites.schema import Budget, Suite, rows_by_name
from fewbench.validation import KeyPath, Placed, place_of, validate

MAX_SUITE_BYTES = 1_000_000
MAX_EXTENDED = 8
_SETTABLE = Suite.model_fields.keys() - {"extends", "keep"}


class Overrides(BaseModel):
    """What a command changed of its suite. Different overrides write different files."""

    model_config = ConfigDict(frozen=True)

    budget: str | None = None
    iterations: int | None = None
    episodes: int | None = None
    seeds: int | None = None
    settings: list[str] = []
    rows: list[str] = []
    """Globs on the rows that `settings` are for; if there are any, other rows are left out."""
    added: list[str] = []
    validate_only: bool = False

    def counts(self) -> dict[str, int]:
        return self.model_dump(include={"iterations", "episodes", "seeds"}, exclude_none=True)


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("fewbench_suites"))).glob("*.yaml"))}


def find_suite(name: str | Path, beside: Path = Path()) -> Path:
    if (beside / name).is_file():
        return beside / name
    shipped = shipped_suites()
    if str(name) in shipped:
        return shipped[str(name)]
    if Path(name).suffix or len(Path(name).parts) > 1:
        raise FewbenchError(
            f"{name}: there is no such suite file; shipped are {', '.join(shipped)}"
        )
    raise FewbenchError(unknown("suite", name, shipped))


def parse_setting(setting: str, keys: Collection[str] = Recipe.model_fields) -> Layer:
    """KEY=VALUE as a nested change. A dotted key starts with one of `keys`."""
    place = f"--set {setting}"
    dotted, equals, text = setting.partition("=")
    if not equals:
        raise FewbenchError(f"{place}: expected KEY=VALUE, such as train.lr=1e-3")
    change = yamlfile.parse(text, place, with_lines=False)
    for key in reversed(dotted.strip().split(".")):
        change = {Placed(key, place): change}
    if key not in keys:
        raise FewbenchError(f"{place}: {unknown('key', key, keys)}")
    return change


class Source:
    """`suite` is the checked form, and `raw` the same data with the place of each key."""

    def __init__(self, path: Path, overrides: Overrides, heirs: tuple[Path, ...] = ()) -> None:
        """`heirs` are the files that are waiting to extend this one."""
        self.path, self.overrides = path, overrides
        if path.stat().st_size > MAX_SUITE_BYTES:
            raise FewbenchError(f"{path}: a suite may hold at most {MAX_SUITE_BYTES:,} bytes")
        self.raw: Any = yamlfile.parse(path.read_bytes(), str(path))
        self.parent = self._parent(heirs)
        self._dropped: dict[str, set[str]] = {}
        if self.parent:
            self._dropped = dropped(self.parent.raw, self.raw, str(path))
            self.raw = extend(self.parent.raw, self.raw, self._dropped)
        self._validate()
        written = (self.suite.dataset, self.suite.columns)
        self.settings: list[Layer] = []
        for setting in overrides.settings:
            self._apply(setting)
        for method in overrides.added:
            self.raw["rows"].setdefault(Placed(method, f"--add {method}"), {})
        self._validate()
        self.columns_changed = written != (self.suite.dataset, self.suite.columns)
        if written[0] != self.suite.dataset and all(c.dataset for c in written[1].values()):
            raise self.fault(["dataset"], "each column names its own; set columns.NAME.dataset")
        self.default_budget = (
            "paper" if "paper" in self.suite.budgets else next(iter(self.suite.budgets))
        )
        self.budget_name = overrides.budget or self.default_budget
        self.budget = self._choose_budget()

    def lineage(self) -> list["Source"]:
        """The suites that this one extends, oldest first, and then itself."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def written(self, generation: "Source", kind: str, name: str) -> dict[str, Any]:
        """What one of the lineage says of a row, column or budget, unless it was dropped since."""
        if generation is self:
            return self.raw.get(kind, {}).get(name) or {}
        if self.parent is None or name in self._dropped.get(kind, ()):
            return {}
        return self.parent.written(generation, kind, name)

    def place(self, *path: str | int) -> str:
        return place_of(self.raw, path, str(self.path))

    def fault(self, path: KeyPath, cause: str) -> FewbenchError:
        return FewbenchError(f"{self.place(*path)}: {cause}")

    def check_known(self, what: str, name: str, known: Iterable[str], *path: str | int) -> None:
        if name not in known:
            raise self.fault(path, unknown(what, name, known))

    def _parent(self, heirs: tuple[Path, ...]) -> "Source | None":
        name = self.raw.get("extends") if isinstance(self.raw, dict) else None
        if not isinstance(name, str):
            if isinstance(self.raw, dict) and (name is not None or "keep" in self.raw):
                cause = "expected `extends: SUITE`, with one shipped suite's name or one path"
                raise self.fault(["keep" if name is None else "extends"], cause)
            return None
        with blamed_on(self.place("extends")):
            path = find_suite(name, beside=self.path.parent)
        if path.resolve() in (heirs := (*heirs, self.path.resolve())):
            circle = " → ".join(file.name for file in (*heirs, path))
            raise self.fault(["extends"], f"suites extend each other in a circle: {circle}")
        if len(heirs) > MAX_EXTENDED:
            raise self.fault(["extends"], f"a suite may build on at most {MAX_EXTENDED} others")
        return Source(path, Overrides(), heirs)

    def _validate(self) -> None:
        self.suite = validate(Suite, self.raw, str(self.path))
        self.raw["rows"] = rows_by_name(self.raw["rows"])
        for kind in ("rows", "columns"):
            for name in self.raw[kind]:
                if not re.fullmatch(r"[\w+][\w.+-]{0,79}", name):
                    cause = f"'{name}' cannot be a name; use up to 80 letters, digits and . + - _"
                    raise self.fault([kind, name], f"{cause}, and put the rest in a `title`")
        for name, budget in self.suite.budgets.items():
            for key in budget.recipe:
                self.check_known("key", key, Recipe.model_fields, "budgets", name, "recipe", key)

    def _apply(self, setting: str) -> None:
        change = parse_setting(setting, [*Recipe.model_fields, *_SETTABLE])
        if change.keys() <= _SETTABLE:
            self.raw = merge(self.raw, change)
            self._validate()
        else:
            self.settings.append(change)

    def _choose_budget(self) -> Budget:
        if self.budget_name not in self.suite.budgets:
            cause = unknown("budget", self.budget_name, self.suite.budgets)
            raise FewbenchError(f"--budget: {self.path}: {cause}")
        counts = {Placed(k, f"--{k}"): count for k, count in self.overrides.counts().items()}
        budget = merge(dict(self.suite.budgets[self.budget_name]), counts)
        return validate(Budget, budget, str(self.path))
