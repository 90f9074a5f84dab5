"""Finds the line of a plugin's code that a fault is owed to."""

import ast
import inspect
import linecache
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType
from typing import Any

from fewbench.errors import first_line


def definition(code: Any) -> str:
    """A function or a class, as `Scale.forward (mine.py:7)`."""
    while isinstance(code, partial):
        code = code.func
    code = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    if source := _source(code):
        return f"{code.__qualname__} ({_place(source[0], source[1].lineno)})"
    return str(code.__qualname__)


def mention(owner: Any, name: str, *, in_constructor: bool) -> str | None:
    """Where a class or a module uses `name`: in a constructor, or else in its other functions."""
    for file, tree in filter(None, map(_source, getattr(owner, "__mro__", [owner]))):
        uses = [
            node
            for function in ast.walk(tree)
            if isinstance(function, ast.FunctionDef)
            and (function.name == "__init__") == in_constructor
            for node in ast.walk(function)
            if isinstance(node, ast.Attribute | ast.Name)
            and name == (node.id if isinstance(node, ast.Name) else node.attr)
        ]
        if uses:
            use = min(uses, key=lambda node: (not isinstance(node.ctx, ast.Store), node.lineno))
            return _quote(file, use.lineno)
    return None


def explain(error: BaseException, packages: Collection[str]) -> str:
    """An error, after the innermost line of the plugins' `packages` that led to it."""
    frames: list[tuple[FrameType, int]] = []
    cause: BaseException | None = error
    while cause:
        frames += walk_tb(cause.__traceback__)
        cause = cause.__cause__
    line = innermost(reversed(frames), packages)
    return f"{line} raised {first_line(error)}" if line else first_line(error)


def innermost(frames: Iterable[tuple[FrameType, int]], packages: Collection[str]) -> str | None:
    lines = (line_of(frame.f_code, n) for frame, n in frames if package_of(frame) in packages)
    return next(lines, None)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def line_of(code: CodeType, number: int) -> str:
    function = code.co_qualname.removesuffix(".<locals>.<dictcomp>")
    return f"{_quote(code.co_filename, number)} in {function}"


def _quote(file: str, number: int) -> str:
    linecache.checkcache(file)
    return f"`{linecache.getline(file, number).strip()}` at {_place(file, number)}"


def _place(file: str, number: int) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{number}"


def _source(code: Any) -> tuple[str, Any] | None:
    """The file and the syntax tree of a definition, unless it has no source."""
    try:
        file, (lines, start) = inspect.getfile(code), inspect.getsourcelines(code)
        whole = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, TypeError):
        return None
    if inspect.ismodule(code):
        return file, whole
    kinds = (ast.ClassDef, ast.FunctionDef, ast.Lambda)
    within = (
        n for n in ast.walk(whole) if isinstance(n, kinds) and 0 <= n.lineno - start < len(lines)
    )
    return next(((file, node) for node in within), None)
