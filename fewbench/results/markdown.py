"""Renders a page as Markdown."""

import re
from urllib.parse import quote

from fewbench.results.page import Bold, Grid, Page, Paragraph, one_line, pieces


def escape(text: object) -> str:
    """Users' text stays text."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", one_line(str(text)))


def to_markdown(page: Page) -> str:
    blocks = [f"# {escape(page.title)}", _paragraph(page.protocol)]
    for grid in page.grids:
        blocks += [f"## {escape(grid.title)}", _table(grid), *map(_paragraph, grid.afterword())]
        blocks += [_image(grid.title, grid.image)] if grid.image else []
    for item in page.illustrations:
        shown = _image(item.title, item.image) if item.image else _paragraph(item.otherwise)
        blocks += [f"## {escape(item.title)}", shown]
    return "\n\n".join([*blocks, *map(_paragraph, page.remarks)]) + "\n"


def _paragraph(paragraph: Paragraph) -> str:
    words = (f"**{escape(p)}**" if isinstance(p, Bold) else escape(p) for p in pieces(paragraph))
    text = "".join(words).strip()
    # At the start of a line, these would begin a list.
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", text)


def _table(grid: Grid) -> str:
    # Not by tabulate, whose padding depends on whether wcwidth happens to be installed.
    headings, *lines = [list(map(escape, line)) for line in grid.texts()]
    widths = [
        max([len(heading) + 2, *(len(line[at]) for line in lines)])
        for at, heading in enumerate(headings)
    ]
    first, *rest = (
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in [headings, *lines]
    )
    return "\n".join([first, f"|{'|'.join('-' * (width + 2) for width in widths)}|", *rest])


def _image(title: str, file: str) -> str:
    return f"![{escape(title)}]({quote(file)})"
