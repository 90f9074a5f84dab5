"""Draws one contest: accuracy with intervals, accuracy against time, and learning curves."""

from dataclasses import dataclass
from functools import partial
from textwrap import fill
from typing import Any

from fewbench.results.canvas import png
from fewbench.results.contests import Contest
from fewbench.results.figures import mean_curve
from fewbench.results.page import one_line
from fewbench.results.records import VALIDATION_CURVE

MOST_ROWS = 30
LONGEST_NAME = 48
WIDTH, ROW_HEIGHT, PANEL_HEIGHT = 9.0, 0.21, 2.7
"""In inches."""


@dataclass(frozen=True)
class Mark:
    rank: int
    name: str
    accuracy: float
    interval: float
    level_with_best: bool
    seconds: float
    curve: tuple[tuple[int, ...], tuple[float, ...]]


@dataclass(frozen=True)
class ContestPlot:
    title: str
    marks: tuple[Mark, ...]
    several_devices: bool


def plot_of_contest(contest: Contest) -> ContestPlot:
    standings = contest.standings[:MOST_ROWS]
    marks = tuple(
        Mark(
            s.rank,
            _shortened(s.name, LONGEST_NAME),
            *s.contender.accuracy,
            s.level_with_best,
            s.contender.seconds,
            mean_curve(s.contender.records, VALIDATION_CURVE),
        )
        for s in standings
    )
    title = _shortened(contest.terms.title, 170)
    if len(contest.standings) > MOST_ROWS:
        title += f": the best {MOST_ROWS} of {len(contest.standings):,} rows"
    devices = {record.device for s in standings for record in s.contender.records}
    return ContestPlot(title, marks, len(devices) > 1)


def draw_contest(plot: ContestPlot) -> bytes:
    return png(plot, partial(_paint, plot))


def _paint(plot: ContestPlot, figure: Any) -> None:
    """The first panel is the legend of the others. Laid out by hand, which halves the time."""
    trained = any(mark.curve[0] or mark.seconds for mark in plot.marks)
    ranking_bottom = 0.55 + (PANEL_HEIGHT + 0.8) * trained
    ranking_height = ROW_HEIGHT * (len(plot.marks) + 1)
    height = ranking_bottom + ranking_height + 0.55
    figure.set_size_inches(WIDTH, height)
    figure.suptitle(fill(plot.title, 105), y=1 - 0.1 / height, fontsize=10)

    def panel(left: float, bottom: float, width: float, tall: float) -> Any:
        axes = figure.add_axes((left / WIDTH, bottom / height, width / WIDTH, tall / height))
        axes.grid(alpha=0.3)
        axes.ticklabel_format(useOffset=False)
        return axes

    labels = [f"{mark.rank}. {mark.name}" for mark in plot.marks]
    margin = min(max(0.7, 0.25 + max(map(_inches, labels))), WIDTH - 3)
    ranking = panel(margin, ranking_bottom, WIDTH - margin - 0.3, ranking_height)
    _paint_ranking(ranking, plot.marks, labels)
    if trained:
        _paint_times(panel(0.7, 0.55, 3.6, PANEL_HEIGHT), plot)
        _paint_curves(panel(5.1, 0.55, 3.6, PANEL_HEIGHT), plot.marks)


def _paint_ranking(axes: Any, marks: tuple[Mark, ...], labels: list[str]) -> None:
    at, colours = range(len(marks)), _colours(marks)
    axes.hlines(at, *_ends(marks), colors=colours)
    _dots(axes, [mark.accuracy for mark in marks], at, marks)
    axes.set_yticks(at, labels)
    axes.set_ylim(len(marks), -1)
    axes.set_xlabel("test accuracy (%) with its 95% interval; filled: level with the best")


def _paint_times(axes: Any, plot: ContestPlot) -> None:
    marks, longest = plot.marks, max(mark.seconds for mark in plot.marks)
    unit, size = next(
        (unit, size)
        for unit, size in (("hours", 3_600), ("minutes", 60), ("seconds", 1))
        if longest >= 2 * size or size == 1
    )
    times = [mark.seconds / size for mark in marks]
    axes.vlines(times, *_ends(marks), colors=_colours(marks), alpha=0.4, linewidth=1)
    _dots(axes, times, [mark.accuracy for mark in marks], marks)
    for mark, time in zip(marks, times, strict=True):
        axes.text(time, mark.accuracy, f"  {mark.rank}", fontsize=7, va="center")
    if 0 < 30 * min(times) < max(times):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.set_xlim(0, 1.1 * max(times) or 1)
    mixed = ", on different devices" * plot.several_devices
    axes.set(xlabel=f"training time ({unit}){mixed}", ylabel="test accuracy (%)")


def _paint_curves(axes: Any, marks: tuple[Mark, ...]) -> None:
    ends = []
    for at, (mark, colour) in enumerate(zip(marks, _colours(marks), strict=True)):
        iterations, accuracies = mark.curve[0], [100 * value for value in mark.curve[1]]
        if not iterations:
            continue
        style = {"linestyle": ("-", "--", ":")[at // 10 % 3], "linewidth": 1.2, "markersize": 3}
        marker = "o" if len(iterations) < 5 else None
        axes.plot(iterations, accuracies, color=colour, marker=marker, zorder=50 - at, **style)
        ends.append((accuracies[-1], mark.rank, colour))
    _number_curves(axes, sorted(ends))
    axes.locator_params(axis="x", nbins=6, integer=True, min_n_ticks=1)
    axes.set(xlabel="iteration", ylabel="validation accuracy (%)")


def _number_curves(axes: Any, ends: list[tuple[float, int, str]]) -> None:
    """In the margin, each as near the end of its curve as the others leave room for."""
    (low, high), line, height = axes.get_ylim(), 1 / MOST_ROWS, -1.0
    for below, (accuracy, rank, colour) in enumerate(ends):
        ceiling = 1 - (len(ends) - 1 - below) * line
        height = min(max((accuracy - low) / (high - low), height + line), ceiling)
        axes.text(1.015, height, rank, color=colour, size=7, va="center", transform=axes.transAxes)


def _dots(axes: Any, x: Any, y: Any, marks: tuple[Mark, ...]) -> None:
    colours = _colours(marks)
    fills = [c if mark.level_with_best else "white" for mark, c in zip(marks, colours, strict=True)]
    axes.scatter(x, y, s=28, facecolors=fills, edgecolors=colours, zorder=3, clip_on=False)


def _colours(marks: tuple[Mark, ...]) -> list[str]:
    return [f"C{at % 10}" for at in range(len(marks))]


def _ends(marks: tuple[Mark, ...]) -> list[list[float]]:
    return [[mark.accuracy + side * mark.interval for mark in marks] for side in (-1, 1)]


def _inches(label: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return text_to_path.get_text_width_height_descent(label, FontProperties(), False)[0] / 70


def _shortened(text: str, most: int) -> str:
    """In the middle, since the end is what tells namesakes apart."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
