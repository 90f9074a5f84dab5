"""The formats that `report` writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fewbench.errors import FewbenchError, unknown
from fewbench.results.latex import to_latex
from fewbench.results.markdown import to_markdown
from fewbench.results.page import Page
from fewbench.results.sheet import to_sheet


@dataclass(frozen=True)
class Format:
    suffix: str
    render: Callable[[Sequence[Page]], str]


MARKDOWN = Format("md", lambda pages: "\n".join(map(to_markdown, pages)))
FORMATS = {
    "markdown": MARKDOWN,
    "latex": Format("tex", lambda pages: "\n".join(map(to_latex, pages))),
    "csv": Format("csv", to_sheet),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise FewbenchError(f"--format: {unknown('format', name, FORMATS)}")
    return FORMATS[name]
