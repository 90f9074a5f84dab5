"""Ties a suite to the plugins, the data and the results of this machine."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import Path

from fewbench.data.sources import Catalog
from fewbench.data.store import Store, data_folder
from fewbench.errors import FewbenchError, blamed_on
from fewbench.files import write
from fewbench.hashing import digest
from fewbench.progress import say
from fewbench.registry import Registry
from fewbench.results import leaderboard
from fewbench.results.canvas import shows, slug
from fewbench.results.contest_plot import draw_contest, plot_of_contest
from fewbench.results.contests import Contest, Terms, contests_among
from fewbench.results.figures import draw, plot_of
from fewbench.results.folder import ResultsFolder
from fewbench.results.formats import MARKDOWN, Format
from fewbench.results.page import Page, one_line
from fewbench.results.provenance import is_from_elsewhere
from fewbench.results.records import Record
from fewbench.results.suite_page import page_of
from fewbench.results.summary import Summaries, as_line, summarize
from fewbench.results.tables import ParameterSizes
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment


class Workspace:
    def __init__(
        self,
        results: str | Path,
        data: str | Path | None,
        plugins: str | Path | Iterable[str | Path],
    ) -> None:
        self.registry = Registry(plugins)
        self.results = ResultsFolder(Path(results).expanduser())
        self.catalog = Catalog(data_folder(data), self.registry)
        self._sizes: dict[str, dict[str, int]] = {}

    def outline(self, experiment: Experiment, cell: Cell) -> Store:
        with blamed_on(experiment.dataset_place(cell.column)):
            return self.catalog.outline(cell.dataset)

    def status(self, cell: Cell) -> str:
        record, stale = self._find(cell)
        return "not run" if record is None else "stale" if stale else record.status

    def record(self, cell: Cell) -> Record | None:
        """Unless it is stale."""
        record, stale = self._find(cell)
        return None if stale else record

    def is_from_elsewhere(self, cell: Cell) -> bool:
        """Whether its record, stale or not, was made on another machine."""
        record, _ = self._find(cell)
        return record is not None and is_from_elsewhere(record, self.results.models)

    def _find(self, cell: Cell) -> tuple[Record | None, bool]:
        return self.results.find(cell, self.catalog.fingerprint(cell.dataset)) or (None, False)

    def winner(self, cell: Cell, store: Store) -> Cell:
        """The candidate that the cell's search chose; without a search, the cell itself."""
        fingerprint = store.index.fingerprint
        found = self.results.find(cell, fingerprint) if cell.search else None
        for candidate in cell.candidates:
            if not cell.search or (found and found[0].model == candidate.training_key(fingerprint)):
                return candidate
        raise FewbenchError(f"{cell.name} searches options; run it first, to choose among them")

    def summaries(self, experiment: Experiment) -> Summaries:
        self.results.refresh()
        return summarize(experiment, self.results, self.catalog.fingerprint)

    def publish(self, experiment: Experiment) -> tuple[Path, str]:
        """Write the experiment's Markdown file and figures from the records as they now are."""
        return self.write_page(self.suite_page(experiment), MARKDOWN)

    def suite_page(self, experiment: Experiment) -> Page:
        """Draws its figures, and remembers how to make it again."""
        if experiment.stem == leaderboard.STEM:
            raise FewbenchError(f"{experiment.path}: that is the leaderboard's name; rename it")
        summaries, sizes = self.summaries(experiment), self._parameter_sizes(experiment)
        page = page_of(experiment, summaries, sizes, self._draw(experiment, summaries))
        self.results.remember(experiment)
        return page

    def leaderboard_page(self) -> Page | None:
        """Draws its figures. A folder that never had a record has none."""
        root, (records, damaged) = self.results.root, self.results.everything()
        if not (records or damaged or (root / f"{leaderboard.STEM}.{MARKDOWN.suffix}").exists()):
            return None
        for error in damaged.values():
            say(one_line(f"warning: left out of the leaderboard: {error}"))
        causes = {file.relative_to(root).as_posix(): error.cause for file, error in damaged.items()}
        contests = contests_among(records)
        return leaderboard.leaderboard_page(contests, self._draw_contests(contests), causes)

    def write_page(self, page: Page, format: Format) -> tuple[Path, str]:
        file, text = self.results.root / f"{page.stem}.{format.suffix}", format.render([page])
        write(file, text)
        return file, text

    def lines(self, experiment: Experiment, cells: Sequence[Cell]) -> list[dict[str, object]]:
        summaries = self.summaries(experiment)
        names = dict.fromkeys((cell.row, cell.column) for cell in cells)
        return [{"suite": experiment.stem, **as_line(summaries[name])} for name in names]

    def _draw(self, experiment: Experiment, summaries: Summaries) -> dict[int, str]:
        images = {}
        for number, figure in enumerate(experiment.figures):
            if plot := plot_of(figure, experiment, summaries):
                images[number] = f"figures/{experiment.stem}/{number + 1}-{slug(figure.title)}.png"
                if not shows(file := self.results.root / images[number], plot):
                    write(file, draw(plot))
        return images

    def _draw_contests(self, contests: Sequence[Contest]) -> dict[Terms, str]:
        root, folder, images = self.results.root, f"figures/{leaderboard.STEM}", {}
        for contest in (contest for contest in contests if contest.standings):
            terms, plot = contest.terms, plot_of_contest(contest)
            images[terms] = f"{folder}/{slug(terms.title)}.{digest(astuple(terms))[:8]}.png"
            if not shows(root / images[terms], plot):
                write(root / images[terms], draw_contest(plot))
        drawn = set(root.glob(f"{folder}/*.{'[0-9a-f]' * 8}.png"))
        for abandoned in drawn - {root / image for image in images.values()}:
            abandoned.unlink(missing_ok=True)
        return images

    def _parameter_sizes(self, experiment: Experiment) -> ParameterSizes:
        sizes = {}
        for name, cell in experiment.counted.items():
            # Counting needs the model built, so only such a table loads the engine.
            from fewbench.engine.model import build_model

            if not self.catalog.knows(cell.dataset):
                continue
            if cell.identity not in self._sizes:
                index = self.outline(experiment, cell).index
                with blamed_on(f"{cell.row_place}: {cell.name}"):
                    model = build_model(cell, cell.shape, index, self.registry)
                self._sizes[cell.identity] = model.parameter_sizes()
            sizes[name] = self._sizes[cell.identity]
        return sizes
