"""Draws a suite's figures from records: curves over training, or accuracy against an option."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from statistics import fmean
from textwrap import fill
from typing import Any

from fewbench.results.canvas import png
from fewbench.results.records import Record
from fewbench.results.summary import Summaries
from fewbench.suites.experiment import Experiment
from fewbench.suites.schema import Figure


@dataclass(frozen=True)
class Line:
    label: str
    x: tuple[float, ...]
    y: tuple[float, ...]
    errors: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    panels: tuple[tuple[str, tuple[Line, ...]], ...]


def plot_of(figure: Figure, experiment: Experiment, summaries: Summaries) -> Plot | None:
    """What the figure shows so far, if anything. Stale and failed cells are left out."""
    lines_of = _sweep if figure.against else _curves
    panels = tuple(
        (experiment.column_title(column), lines)
        for column in figure.columns or ()
        if (lines := tuple(lines_of(figure, column, summaries)))
    )
    if not panels:
        return None
    title = f"{figure.title} (budget: {experiment.budget_label})"
    if figure.against:
        split = "validation" if experiment.overrides.validate_only else "test"
        return Plot(title, figure.against.rpartition(".")[2], f"{split} accuracy (%)", panels)
    return Plot(title, "iteration", (figure.curves or "").partition("/")[0], panels)


def _curves(figure: Figure, column: str, summaries: Summaries) -> Iterator[Line]:
    for row in figure.rows:
        summary = summaries[row, column]
        records = summary.records if summary.status == "done" else ()
        recorded = dict.fromkeys(name for record in records for name in record.curves)
        names = [name for name in recorded if fnmatchcase(name, figure.curves or "")]
        for name in names:
            labels = [summary.cells[0].title] * (len(figure.rows) > 1 or len(names) == 1)
            labels += [name.rpartition("/")[2]] * (len(names) > 1)
            x, means = mean_curve(records, name)
            y = accumulate(
                means, lambda past, now: figure.smoothing * past + (1 - figure.smoothing) * now
            )
            yield Line(": ".join(labels), x, tuple(y))


def mean_curve(records: Sequence[Record], name: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Iterations, and the mean at each over the seeds that have it."""
    points = defaultdict(list)
    for curve in (record.curves[name] for record in records if name in record.curves):
        for iteration, value in zip(curve.iterations, curve.values, strict=True):
            points[iteration].append(value)
    iterations = tuple(sorted(points))
    return iterations, tuple(fmean(points[iteration]) for iteration in iterations)


def _sweep(figure: Figure, column: str, summaries: Summaries) -> Iterator[Line]:
    points = sorted(
        (summary.recipe.value_at(figure.against or ""), summary.accuracy, summary.interval or 0.0)
        for row in figure.rows
        if (summary := summaries[row, column]).status == "done"
    )
    if points:
        yield Line("", *zip(*points, strict=True))


def draw(plot: Plot) -> bytes:
    return png(plot, partial(_paint, plot))


def _paint(plot: Plot, canvas: Any) -> None:
    canvas.set_size_inches(1.5 + 4.5 * len(plot.panels), 3.6)
    canvas.set_layout_engine("constrained")
    # Not matplotlib's own wrapping, which reads what stands between dollars as mathematics.
    canvas.suptitle(fill(plot.title, 10 + 55 * len(plot.panels)))
    for number, (title, lines) in enumerate(plot.panels, 1):
        axes = canvas.add_subplot(1, len(plot.panels), number)
        axes.set(title=title, xlabel=plot.x_label, ylabel=plot.y_label)
        axes.grid(alpha=0.3)
        _draw_lines(axes, lines)


def _draw_lines(axes: Any, lines: tuple[Line, ...]) -> None:
    x = lines[0].x
    if lines[0].errors is None:
        marker = "o" if len(x) < 20 else None
        drawn = [axes.plot(line.x, line.y, marker=marker, markersize=3)[0] for line in lines]
        axes.legend(drawn, [line.label for line in lines], fontsize="small")
        axes.locator_params(axis="x", integer=True)
        axes.ticklabel_format(axis="y", useOffset=False)
        return
    axes.errorbar(x, lines[0].y, lines[0].errors, marker="o", capsize=3)
    if x[0] > 0 and x[-1] >= 50 * x[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(x, [f"{value:g}" for value in x])
