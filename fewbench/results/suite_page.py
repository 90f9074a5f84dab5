"""An experiment's page: its protocol, its tables and its figures."""

from collections.abc import Mapping
from dataclasses import replace

from fewbench.errors import unknown
from fewbench.results.entries import TRANSDUCTIVE
from fewbench.results.page import Bold, Illustration, Page, Paragraph
from fewbench.results.summary import Summaries
from fewbench.results.tables import WRITERS, ParameterSizes
from fewbench.suites.experiment import Experiment
from fewbench.suites.schema import Figure


def page_of(
    experiment: Experiment, summaries: Summaries, sizes: ParameterSizes, images: Mapping[int, str]
) -> Page:
    """`images` holds the file of each figure, by its number, that has something to show."""
    tested = 0 if experiment.overrides.validate_only else experiment.budget.episodes
    facts = {"budget": experiment.budget_label + _changes(experiment), "test episodes": tested}
    grids = [
        replace(WRITERS[table.show](experiment, table, summaries, sizes).grid(), facts=facts)
        for table in experiment.tables
    ]
    illustrations = [
        Illustration(figure.title, images.get(number), _absence(figure, summaries))
        for number, figure in enumerate(experiment.figures)
    ]
    protocol, sources = _protocol(experiment), _sources(summaries)
    return Page(experiment.stem, experiment.title, protocol, grids, illustrations, sources)


def _absence(figure: Figure, summaries: Summaries) -> str:
    shown = [summaries[row, column] for row in figure.rows for column in figure.columns or ()]
    curves = {name for s in shown if s.status == "done" for name in s.records[0].curves}
    return f"Nothing to plot: {unknown('curve', figure.curves, curves)}" if curves else "Not run."


def _changes(experiment: Experiment) -> str:
    changes = [f"--{name} {count}" for name, count in experiment.overrides.counts().items()]
    changes += [f"--set {setting}" for setting in experiment.overrides.settings]
    return f" ({experiment.source.budget_name}, with {' '.join(changes)})" if changes else ""


def _protocol(experiment: Experiment) -> Paragraph:
    budget = experiment.budget
    heading = ("Budget: ", Bold(experiment.budget_label.strip()), f"{_changes(experiment)}. ")
    seeds = f"{budget.seeds} seeds" if budget.seeds > 1 else "one seed"
    validation = f"{budget.validation_episodes:,} validation episodes"
    if experiment.overrides.validate_only:
        figures = f": the best accuracy (%) on {validation}, from {seeds}."
        return (*heading, Bold("Validation only"), figures)
    whole = {column: cells[0].all_classes for (_, column), cells in experiment.cells.items()}
    titles = ", ".join(experiment.column_title(column) for column in whole if whole[column])
    unsplit = "tests on all the classes of its dataset, with nothing trained or validated"
    if not titles:
        selection = f", with checkpoints chosen on {validation}."
    elif all(whole.values()):
        selection = f". Each column {unsplit}."
    else:
        selection = (
            f". Each of these columns {unsplit}: {titles}. "
            f"In the others, checkpoints are chosen on {validation}."
        )
    return (
        *heading,
        f"Measured figures are mean accuracy (%) ± its 95% interval, on the same "
        f"{budget.episodes:,} test episodes for every row, from {seeds}{selection} {TRANSDUCTIVE}",
    )


def _sources(summaries: Summaries) -> list[str]:
    records = [record for summary in summaries.values() for record in summary.records]
    data = sorted({f"{record.options['dataset']} {record.fingerprint}" for record in records})
    return [f"Data fingerprints: {', '.join(data)}."] if data else []
