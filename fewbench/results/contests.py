"""Which rows may be ranked together, and how they rank."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fewbench.results.contenders import Contender, contenders_among, names_of
from fewbench.results.paired import Difference, difference
from fewbench.results.records import BudgetUsed, Record


@dataclass(frozen=True, order=True)
class Terms:
    """What the rows of one contest have in common. Contests are listed in this order."""

    dataset: str
    fingerprint: str
    classes: str
    ways: int
    shots: int
    queries: int
    episode_seed: int
    backbone: str
    budget: str
    validation_episodes: int
    validate_every: int
    episodes: int
    transductive: bool

    @property
    def title(self) -> str:
        return ", ".join(
            [
                self.dataset + (" (all classes)" if self.classes == "all" else ""),
                f"{self.ways}-way {self.shots}-shot",
                self.backbone,
                "transductive" if self.transductive else "inductive",
                f"budget {self.budget}",
            ]
        )


@dataclass(frozen=True)
class Standing:
    rank: int
    name: str
    contender: Contender
    gap: Difference | None
    """To the best, which has none."""

    @property
    def level_with_best(self) -> bool:
        return not (self.gap and self.gap.told_apart)


@dataclass(frozen=True)
class Contest:
    terms: Terms
    standings: Sequence[Standing]
    unranked: Sequence[tuple[str, Contender]]
    """A mean over only the seeds that survived would flatter these."""


def contests_among(records: Iterable[Record]) -> list[Contest]:
    entered: dict[Terms, list[Contender]] = defaultdict(list)
    for contender in contenders_among(records):
        for terms in _terms_met(contender):
            entered[terms].append(contender)
    return [_decide(terms, entered[terms]) for terms in sorted(entered)]


def _terms_met(contender: Contender) -> set[Terms]:
    """Two budgets can make the same cell, and each may have measured some of its seeds."""
    first = contender.first
    unrecorded = f"not recorded ({contender.recipe.train.iterations:,} iterations)"
    labels = {_label(r.budget) if r.budget else unrecorded for r in contender.records}
    validated = first.options["validation_episodes"]
    return {
        Terms(
            **first.episode_list,
            backbone=contender.recipe.backbone_name,
            budget=label,
            validation_episodes=validated,
            validate_every=first.options["validate_every"] if validated else 0,
            episodes=first.options["episodes"],
            transductive=any(record.transductive for record in contender.records),
        )
        for label in labels
    }


def _label(budget: BudgetUsed) -> str:
    """Two suites may mean different things by one name, so the iterations are part of it."""
    length = "each recipe's own" if budget.iterations is None else f"{budget.iterations:,}"
    if budget.overrides:
        return f"custom ({budget.name}, with {' '.join(budget.overrides)}; {length} iterations)"
    return f"{budget.name} ({length} iterations)"


def _decide(terms: Terms, contenders: list[Contender]) -> Contest:
    named = sorted(
        zip(names_of(contenders), contenders, strict=True),
        key=lambda pair: (pair[0], pair[1].first.key),
    )
    whole = sorted((pair for pair in named if not pair[1].broken), key=lambda p: -_merit(p[1]))
    merits = [_merit(contender) for _, contender in whole]
    standings = [
        Standing(
            merits.index(merits[at]) + 1,
            name,
            contender,
            # The best is chosen after the fact, so any pair might have been the one shown.
            difference(contender.scores, whole[0][1].scores, among=len(whole)) if at else None,
        )
        for at, (name, contender) in enumerate(whole)
    ]
    return Contest(terms, standings, [pair for pair in named if pair[1].broken])


def _merit(contender: Contender) -> float:
    """From whole numbers, so that equal rows tie exactly."""
    return sum(sum(record.correct) for record in contender.records) / len(contender.records)
