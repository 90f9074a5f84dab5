"""Hashes of options and of code, from which cache keys are made."""

import ast
import hashlib
import inspect
import json
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from fewbench.errors import FewbenchError

WHOLE_MODULE = ""

_loaded: dict[str, tuple[object, bytes]] = {}
"""Each plugin module's spec and source, by its name."""


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def code_digest(part: Any, hook: Any, plugins: Collection[str]) -> str:
    """Hash the definition of `part`, and every definition in a plugin's code that it reaches.

    Comments, docstrings and layout do not count. A part that is not a plain definition (a
    closure, a partial, an instance) also holds values, so the `hook` that made it counts too.
    `plugins` names the top-level packages to follow; any other module is followed unless it is
    fewbench, or an installed or standard library.
    """
    home = sys.modules.get(getattr(part, "__module__", ""))
    is_plain = getattr(home, getattr(part, "__qualname__", ""), None) is part
    defined = part if is_plain else hook
    start = (defined.__module__, defined.__qualname__.partition(".")[0])
    pending, seen, sources = [start], {start}, set()
    while pending:
        module_name, name = pending.pop()
        module = sys.modules.get(module_name)
        if module is None or not _is_plugin_code(module, plugins):
            continue
        source, references = _definition(module, name)
        sources.update(source)
        for reference in set(references) - seen:
            seen.add(reference)
            pending.append(reference)
    return digest(sorted(sources))


def note_loaded(plugins: Collection[str]) -> None:
    """Call it after importing plugins, so that a later edit cannot pass for the running code."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in plugins and _is_plugin_code(module, plugins):
            _first_seen(module)


def _first_seen(module: ModuleType) -> bytes:
    spec, source = _loaded.get(module.__name__, (None, None))
    if source is None or spec is not module.__spec__:  # a reload makes a new one
        source = Path(inspect.getfile(module)).read_bytes()
        _loaded[module.__name__] = module.__spec__, source
    return source


def _source_as_loaded(module: ModuleType) -> bytes:
    file = Path(inspect.getfile(module))
    if (source := file.read_bytes()) != _first_seen(module):
        raise FewbenchError(
            f"{file} has changed since Python loaded it; restart, or reload {module.__name__}"
        )
    return source


def _is_plugin_code(module: ModuleType, plugins: Collection[str]) -> bool:
    package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or package == "fewbench" or package in sys.stdlib_module_names:
        return False
    return package in plugins or not _is_installed(Path(file))


def _is_installed(file: Path) -> bool:
    return any(
        folder.name in ("site-packages", "dist-packages")
        or file.relative_to(folder).as_posix() in _installed_into(folder)
        for folder in file.parents
    )


@cache
def _installed_into(folder: Path) -> set[str]:
    """The files that `pip install --target` has put there."""
    lists = (file.read_text("utf-8") for file in folder.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for listed in lists for line in listed.splitlines()}


def _definition(module: ModuleType, name: str) -> tuple[list[str], list[tuple[str, str]]]:
    """The statements that bind `name`, and the (module, name) pairs that they lead to.

    A name that nothing binds stands for the whole module.
    """
    bindings = _bindings(_source_as_loaded(module))
    statements = bindings.get(name) or [s for group in bindings.values() for s in group]
    sources, references = [], [(module.__name__, "*")] * ("*" in bindings)
    for statement in statements:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            sources.append(ast.unparse(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in bindings:
                references.append((module.__name__, node.id))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                only = name if node is statement and name in bindings else None
                references.extend(_imported(node, module, only))
    return sources, references


def _imported(
    node: ast.Import | ast.ImportFrom, module: ModuleType, only: str | None
) -> Iterator[tuple[str, str]]:
    for alias in node.names:
        if only is not None and _bound_name(alias) != only:
            continue
        if isinstance(node, ast.Import):
            yield alias.name, WHOLE_MODULE
            continue
        package = (module.__package__ or "").rsplit(".", node.level - 1)[0] if node.level else None
        origin = ".".join(filter(None, [package, node.module]))
        submodule = f"{origin}.{alias.name}"
        if submodule in sys.modules:
            yield submodule, WHOLE_MODULE
        else:
            yield origin, WHOLE_MODULE if alias.name == "*" else alias.name


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@cache
def _bindings(source: bytes) -> dict[str, list[ast.stmt]]:
    """A module's top-level statements, less docstrings, under each name that they may bind."""
    tree = _Portable().visit(ast.parse(source))
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not _is_constant(s) and not isinstance(s, ast.Pass)]
    bindings = defaultdict(list)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names = {statement.name}
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names = set(map(_bound_name, statement.names))
        else:
            target = getattr(statement, "target", None) or statement
            names = {
                node.id if isinstance(node, ast.Name) else node.name
                for root in getattr(statement, "targets", [target])
                for node in ast.walk(root)
                if isinstance(node, ast.Name | ast.FunctionDef | ast.ClassDef)
            }
        for name in names:
            bindings[name].append(statement)
    return dict(bindings)


class _Portable(ast.NodeTransformer):
    """Python versions print a string inside an f-string with different quotes."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        inner = (leaf for field in fields for leaf in ast.walk(field.value))
        if not any(
            isinstance(leaf, ast.Constant) and isinstance(leaf.value, str) for leaf in inner
        ):
            return node
        return ast.Tuple([self.visit(part) for part in node.values])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        style = ast.Constant(node.conversion), node.format_spec or ast.Constant(None)
        return ast.Tuple([self.visit(part) for part in (node.value, *style)])


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
