"""Loads plugins, and finds what they registered."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from fewbench.blame import explain
from fewbench.contracts import hooks
from fewbench.errors import FewbenchError, unknown
from fewbench.hashing import code_digest, digest, note_loaded
from fewbench.progress import say
from fewbench.recipe import CHAINS, SINGLE_PARTS, Recipe
from fewbench.revisions import REVISIONS, Revision

KINDS = ("method", "dataset", *SINGLE_PARTS, *CHAINS.values())


@dataclass(frozen=True)
class Entry:
    value: Any
    plugin: str
    hook: Any


class Registry:
    def __init__(self, files: str | Path | Iterable[str | Path] = ()) -> None:
        """Load every installed plugin, and then the Python `files`."""
        self.entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self.failures: dict[str, str] = {}
        self._manager = pluggy.PluginManager("fewbench")
        self._manager.add_hookspecs(hooks)
        installed = sorted(entry_points(group="fewbench"), key=lambda point: point.value)
        loaders = {point.value: point.load for point in installed}
        given = map(Path, [files] if isinstance(files, str | Path) else files)
        self.files = list({file.resolve(): file for file in given}.values())
        self.packages = {point.module.partition(".")[0] for point in installed}
        """The top-level modules that hold plugins' code."""
        for file in self.files:
            if not file.is_file():
                raise FewbenchError(f"{file}: there is no such plugin file")
            # The file is what its author is editing, and the installed copy may be older.
            if loaders.pop(name := _module_name(file), None):
                say(f"note: {file} takes the place of the installed plugin {name}")
            alias = "fewbench_file_" + name.replace(".", "_")
            while alias in self.packages:
                alias += "_"
            self.packages.add(alias)
            loaders[str(file)] = partial(_import_file, file, alias)
        self._code: dict[tuple[str, str], str] = {}
        for plugin, load in loaders.items():
            try:
                offered = self._offered_by(plugin, load())
            except (Exception, SystemExit) as error:
                self.failures[plugin] = explain(error, self.packages)
                say(f"warning: plugin {plugin} failed to load: {self.failures[plugin]}")
            else:
                for kind, name, entry in offered:
                    self._add(kind, name, entry)
        note_loaded(self.packages)

    def get(self, kind: str, name: str) -> Any:
        if name not in self.entries[kind]:
            hint = "" if self.files else " (One from a file needs its --plugin.)"
            raise FewbenchError(unknown(kind, name, self.entries[kind]) + hint * (kind == "method"))
        return self.entries[kind][name].value

    def code(self, kind: str, name: str) -> str:
        """A hash that changes when a part's code does, or that of a dataset's generator."""
        return self.revision(kind, name).first

    def revision(self, kind: str, name: str) -> Revision:
        if (kind, name) not in self._code:
            entry = self.entries[kind][name]
            part = entry.value.generate if kind == "dataset" else entry.value
            self._code[kind, name] = code_digest(part, entry.hook, self.packages)
        return REVISIONS.get(code := self._code[kind, name], Revision(code))

    def recipe_code(self, recipe: Recipe) -> str:
        return digest([self.code(kind, part.name) for kind, part in recipe.parts()])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same plugins for itself."""
        return Registry, ([file.resolve() for file in self.files],)

    def _offered_by(self, plugin: str, module: object) -> list[tuple[str, str, Entry]]:
        """Call one plugin's hooks alone, so that its failure is its own."""
        self._manager.register(module, plugin)
        try:
            self._manager.check_pending()
            callers = {kind: getattr(self._manager.hook, f"fewbench_{kind}s") for kind in KINDS}
            return [
                (kind, name, Entry(value, plugin, implementation.function))
                for kind, caller in callers.items()
                for implementation, parts in zip(
                    caller.get_hookimpls()[::-1], caller(), strict=True
                )
                for name, value in parts.items()
            ]
        finally:
            self._manager.unregister(module)

    def _add(self, kind: str, name: str, entry: Entry) -> None:
        if rival := self.entries[kind].get(name):
            raise FewbenchError(
                f"plugins {rival.plugin} and {entry.plugin} both register the {kind} '{name}'; "
                "rename one, or uninstall its plugin"
            )
        self.entries[kind][name] = entry


def _module_name(file: Path) -> str:
    return file.resolve().parent.name if file.stem == "__init__" else file.stem


def _import_file(file: Path, name: str) -> ModuleType:
    spec = spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise FewbenchError("it is not a .py file")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
