"""The paired differences between chosen cells, and the page that gives them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from fewbench.errors import FewbenchError
from fewbench.results import entries
from fewbench.results.page import Bold, Entry, Grid, Heading, Page, Paragraph
from fewbench.results.paired import difference, scores_of
from fewbench.results.records import Record
from fewbench.results.summary import accuracy_of


class Comparison:
    def __init__(self, cells: Mapping[str, Sequence[Record]]) -> None:
        """`cells` holds the finished records of each, by its name."""
        _check_episodes({name: records[0] for name, records in cells.items()})
        self._cells = cells
        self._episodes = min(len(records[0].correct) for records in cells.values())
        self._scores = {name: scores_of(records, self._episodes) for name, records in cells.items()}
        self._gaps = {
            (a, b): difference(self._scores[a], self._scores[b], among=len(cells))
            for a, b in combinations(cells, 2)
        }

    def lines(self) -> list[dict[str, object]]:
        """For a DataFrame."""
        return [
            {
                "first": first,
                "second": second,
                "difference": gap.mean,
                "interval": gap.interval,
                "told_apart": gap.told_apart,
                "compares": self._compared(first, second),
                "first_seeds": len(self._cells[first]),
                "second_seeds": len(self._cells[second]),
                "episodes": self._episodes,
            }
            for (first, second), gap in self._gaps.items()
        ]

    def page(self) -> Page:
        grids = [self._differences(), self._accuracies()]
        return Page("comparison", "Comparison", self._protocol(), grids)

    def _compared(self, *pair: str) -> str:
        repeated = sum(len(self._cells[name]) > 1 for name in pair)
        return ("trained models", "a method and a trained model", "methods")[repeated]

    def _protocol(self) -> Paragraph:
        longer = any(len(records[0].correct) > self._episodes for records in self._cells.values())
        text = (
            "A difference is the first cell's accuracy less the second's, in points, ± its 95% "
            f"interval. It is paired on the same {self._episodes:,} test episodes"
            + (", which are all that the cells have in common. " if longer else ". ")
        )
        if len(self._gaps) > 1:
            text += (
                f"The intervals are corrected for {len(self._gaps):,} comparisons (Bonferroni), "
                "so that all hold together. "
            )
        single = [name for name, records in self._cells.items() if len(records) == 1]
        if not single:
            return f"{text}Each interval includes the spread between seeds."
        advice = " To compare methods, run and compare with --seeds 3 or more."
        if len(single) == len(self._cells):
            warning = "With one seed, this compares two trained models and not two methods."
        else:
            text += "An interval includes the spread between seeds only where there are several. "
            warning = "A cell with one seed stands for one trained model and not for its method."
        return text, Bold(warning), advice

    def _differences(self) -> Grid:
        lines = [
            [
                Entry(first),
                Entry(second),
                entries.estimate(gap.mean, gap.interval, sign="+"),
                Entry(
                    f"{'first' if gap.mean > 0 else 'second'} is better"
                    if gap.told_apart
                    else "cannot be told apart"
                ),
                Entry(self._compared(first, second)),
            ]
            for (first, second), gap in self._gaps.items()
        ]
        headings = map(Heading, ("First", "Second", "Difference", "Verdict", "Compares"))
        return Grid("Differences", list(headings), lines)

    def _accuracies(self) -> Grid:
        """With whatever else may explain a difference."""
        places = entries.Places(record for records in self._cells.values() for record in records)
        lines = []
        for name, records in self._cells.items():
            first, recipe = records[0], records[0].recipe
            accuracy = accuracy_of([r.correct[: self._episodes] for r in records], first.queries)
            lines.append(
                [
                    Entry(name),
                    entries.estimate(*accuracy, entries.caveats(records) + places.notes(records)),
                    entries.number(len(records)),
                    entries.backbone(recipe),
                    entries.number(recipe.train.iterations),
                    entries.pretraining(recipe, first.outside_data),
                    entries.yes_or_no(first.transductive),
                ]
            )
        facts = ("Seeds", "Backbone", "Iterations", "Pretraining", "Transductive")
        return Grid("Cells", [*map(Heading, ("Cell", "Accuracy", *facts))], lines, places.remarks())


def _check_episodes(records: Mapping[str, Record]) -> None:
    (first, expected), *others = [(name, record.episode_list) for name, record in records.items()]
    for name, found in others:
        if unlike := [f"{k} {v} and {found[k]}" for k, v in expected.items() if found[k] != v]:
            raise FewbenchError(
                f"{first} and {name} were tested on different episodes ({'; '.join(unlike)}), "
                "so they have no paired difference"
            )
