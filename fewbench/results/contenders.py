"""From a heap of records to rows: one for each cell, with its seeds, as last measured."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

from fewbench.errors import some
from fewbench.hashing import digest
from fewbench.recipe import Recipe
from fewbench.results.folder import newest, standing
from fewbench.results.paired import Scores, scores_of
from fewbench.results.records import FirstSeed, Record
from fewbench.results.summary import accuracy_of


@dataclass(frozen=True)
class Contender:
    records: Sequence[Record]
    """One for each seed, in order."""

    @property
    def first(self) -> Record:
        return self.records[0]

    @cached_property
    def recipe(self) -> Recipe:
        return self.first.recipe

    @property
    def broken(self) -> list[Record]:
        return [record for record in self.records if record.status != "done"]

    @cached_property
    def scores(self) -> Scores:
        return scores_of(self.records)

    @cached_property
    def accuracy(self) -> tuple[float, float]:
        """The mean and its interval, as in a suite's table."""
        return accuracy_of([record.correct for record in self.records], self.first.queries)

    @property
    def seconds(self) -> float:
        """For one seed."""
        timings = [record.timings for record in self.records]
        return fmean(
            t.pretraining_seconds + t.training_seconds + t.validation_seconds for t in timings
        )


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def contenders_among(records: Iterable[Record]) -> list[Contender]:
    """A record that only validated makes none."""
    tested = [record for record in records if record.options["episodes"]]
    return [
        Contender([newest(attempts) for _, attempts in sorted(grouped(run, _seed).items())])
        for alike in grouped(standing(tested), _all_but_seed).values()
        for run in _latest_runs(alike)
    ]


def _seed(record: Record) -> int:
    return record.seed


def _all_but_seed(record: Record) -> str:
    """The identities of its sources depend on the seed. So may the winner of a search."""
    options = {k: v for k, v in record.options.items() if k not in ("seed", "sources", "recipe")}
    return digest(options, record.fingerprint, settings_of(record))


def _latest_runs(alike: list[Record]) -> Iterable[list[Record]]:
    """For each cell, the records that its most recent code made."""
    starts = [record for record in alike if record.seed == 0 and not record.first_seed]

    def first_seed(record: Record) -> FirstSeed:
        if record.first_seed:
            return record.first_seed
        # Where the record does not say, the seed 0 that was measured nearest in time.
        nearest = min(
            starts if record.seed else [record],
            key=lambda start: (abs(start.finished - record.finished), start.key),
            default=None,
        )
        return FirstSeed(identity=nearest.identity, key=nearest.key) if nearest else _UNKNOWN

    for records in grouped(alike, lambda record: first_seed(record).identity).values():
        latest = first_seed(newest(records))
        yield [record for record in records if first_seed(record) == latest]


_UNKNOWN = FirstSeed(identity="", key="")


def settings_of(record: Record) -> dict[str, str]:
    """The recipe by the keys that `--set` takes, with a search's grid in place of its winner."""
    settings = dict(_settings_in(json.dumps(record.options["recipe"])))
    for key in {key for trial in record.search for key in trial.choice}:
        settings = {k: v for k, v in settings.items() if not k.startswith(f"{key}.")}
        grid = dict.fromkeys(_text(trial.choice.get(key)) for trial in record.search)
        settings[key] = " or ".join(grid)
    return settings


@lru_cache(maxsize=1024)
def _settings_in(recipe: str) -> tuple[tuple[str, str], ...]:
    """With the defaults of keys that are newer than the record. Seeds share a recipe."""
    return tuple(_flatten(Recipe.model_validate(json.loads(recipe)).model_dump(mode="json"), ""))


def _flatten(value: Any, path: str) -> Iterable[tuple[str, str]]:
    if (
        isinstance(value, list)
        and value
        and all(isinstance(p, dict) and "name" in p for p in value)
    ):
        yield path, f"[{', '.join(str(part['name']) for part in value)}]"
        value = {part["name"]: {k: v for k, v in part.items() if k != "name"} for part in value}
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(inner, f"{path}.{key}" if path else key)
    else:
        yield path, _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def names_of(contenders: Sequence[Contender]) -> list[str]:
    """Their titles, with what sets apart any that share one."""
    names = [" ".join(contender.first.title.split()) for contender in contenders]
    for title, places in grouped(range(len(names)), names.__getitem__).items():
        if len(places) > 1:
            settings = [settings_of(contenders[at].first) for at in places]
            keys = _telling_keys(settings)
            for at, own in zip(places, settings, strict=True):
                told = [f"{key} = {own.get(key, 'none')}" for key in keys]
                names[at] = f"{title} ({some(told, 3)})" if told else title
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} [{contender.first.identity[:6]}]"
        for name, contender in zip(names, contenders, strict=True)
    ]


def _telling_keys(settings: list[dict[str, str]]) -> list[str]:
    """Enough of them to tell these recipes apart, the most general first."""
    keys: list[str] = []
    kinds = 1
    for key in sorted({key for own in settings for key in own}, key=lambda k: (k.count("."), k)):
        found = len({tuple(own.get(k) for k in (*keys, key)) for own in settings})
        if found > kinds:
            keys, kinds = [*keys, key], found
    return keys
