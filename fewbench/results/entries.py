"""How tables, the leaderboard and comparisons word what they have in common."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fewbench.recipe import Recipe
from fewbench.results.page import Entry
from fewbench.results.records import OutsideData, Record, best_trial
from fewbench.results.summary import accuracy_of

TRANSDUCTIVE = "A transductive row's batch norm sees the queries together."


def number(value: int) -> Entry:
    return Entry(f"{value:,}", values={"": value})


def yes_or_no(true: bool) -> Entry:
    return Entry("yes" if true else "no")


def estimate(
    mean: float, interval: float | None, notes: Sequence[str] = (), sign: str = ""
) -> Entry:
    text = f"{mean:{sign}z.2f}" + ("" if interval is None else f" ± {interval:.2f}")
    return Entry(text, notes, {"": mean, "interval": interval})


def backbone(recipe: Recipe) -> Entry:
    size = f" at {recipe.image_size} px" if recipe.image_size else ""
    precision = f" in {recipe.precision}" if recipe.precision != "float32" else ""
    return Entry(recipe.backbone_name + size + precision)


def pretraining(recipe: Recipe, outside: OutsideData | None) -> Entry:
    """The data that the backbone came with, and the iterations of pretraining here."""
    iterations = recipe.pretrain.iterations if recipe.pretrain else 0
    stages = ([outside.name] if outside else []) + ([f"{iterations:,}"] if iterations else [])
    values = {"iterations": iterations, "data": outside.name if outside else None}
    return Entry(", then ".join(stages) or "none", values=values)


def caveats(records: Sequence[Record]) -> list[str]:
    """What a reader must know of the accuracy that these seeds give."""
    first, notes = records[0], []
    if all(record.correct_alone for record in records):
        alone, _ = accuracy_of([record.correct_alone for record in records], first.queries)
        size = len(first.selected)
        notes.append(f"An ensemble of {size} checkpoints; the best alone has {alone:.2f}.")
    if all(record.search for record in records):
        winners = [best_trial(record.search) for record in records]
        choices = (", ".join(f"{k} = {v}" for k, v in w.choice.items()) for w in winners)
        among = f"among {len(first.search)} on validation episodes"
        notes.append(f"Chosen {among}: {'; '.join(dict.fromkeys(choices))}.")
    if first.outside_data:
        notes.append(overlap_note(first.recipe.backbone_name, first.outside_data))
    return notes


def overlap_note(network: str, outside: OutsideData) -> str:
    start, tested = f"{network} was pretrained on {outside.name}", outside.test_classes
    if outside.shared_classes is None:
        return f"{start}, whose classes are unknown: they may overlap the test classes."
    if outside.shared_classes == 0:
        return (
            f"{start}. No name of the {tested:,} test classes is among its classes, which does "
            "not prove that none of them is."
        )
    return (
        f"{start}, which overlaps the test classes: it holds {outside.shared_classes:,} of the "
        f"{tested:,}, going by their names. Those are not new to this row."
    )


class Places:
    """Where and when a table's figures were measured: one remark, or else a note on each."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._days: dict[str, set[str]] = defaultdict(set)
        for record in records:
            self._days[_place(record)].add(_day(record))

    def remarks(self) -> list[str]:
        return [self._sentence(place) for place in self._days] if len(self._days) == 1 else []

    def notes(self, records: Sequence[Record]) -> list[str]:
        places = sorted(set(map(_place, records))) if len(self._days) > 1 else []
        return [self._sentence(place) for place in places]

    def _sentence(self, place: str) -> str:
        return f"Measured on {place}, {_span(self._days[place])}."


def where_and_when(records: Sequence[Record]) -> dict[str, object]:
    """For a spreadsheet."""
    places = " and ".join(sorted(set(map(_place, records))))
    return {"measured on": places, "date": _span(set(map(_day, records)))}


def _place(record: Record) -> str:
    details = [f"machine {record.machine}"] if record.machine else []
    details.append(f"torch {record.versions.get('torch', 'unknown')}")
    details.append("1 thread" if record.threads == 1 else f"{record.threads} threads")
    return f"{record.device} ({', '.join(details)})"


def _day(record: Record) -> str:
    return record.finished.date().isoformat()


def _span(days: set[str]) -> str:
    return " to ".join(sorted({min(days), max(days)}))
