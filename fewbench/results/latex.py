"""Renders a page's tables as LaTeX, for a document that loads booktabs."""

import re
import unicodedata

from fewbench.results.page import Bold, Grid, Page, Paragraph, one_line, pieces

_GREEK = {
    letter: rf"$\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_SPELLED = str.maketrans(
    {
        **{special: f"\\{special}" for special in "#$%&_{}"},
        # After the \\ that ends a line, or after a rule, these would be read as its options.
        **{opening: f"{{{opening}}}" for opening in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        **_GREEK,
    }
)


def escape(text: str) -> str:
    """Users' text stays text. Doubled, some marks would join into a dash or a quotation mark."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", one_line(text).translate(_SPELLED))


def to_latex(page: Page) -> str:
    tables = [_table(grid, page) for grid in page.grids]
    opening = f"% {one_line(page.title)}\n% Needs \\usepackage{{booktabs}}."
    return "\n\n".join([opening, *tables]) + "\n"


def _table(grid: Grid, page: Page) -> str:
    """A table is copied alone, so each carries the page's protocol and remarks."""
    headings, *lines = [" & ".join(map(escape, line)) + r" \\" for line in grid.texts()]
    notes = [page.protocol, *grid.afterword(), *page.remarks]
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape(grid.title)}}}",
            rf"\begin{{tabular}}{{{'l' * len(grid.headings)}}}",
            r"\toprule",
            headings,
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\raggedright\footnotesize",
            *(rf"{_paragraph(note)}\par" for note in notes),
            r"\end{table}",
        ]
    )


def _paragraph(paragraph: Paragraph) -> str:
    return "".join(
        rf"\textbf{{{escape(piece)}}}" if isinstance(piece, Bold) else escape(piece)
        for piece in pieces(paragraph)
    )
