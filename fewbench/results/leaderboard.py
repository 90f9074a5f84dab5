"""The leaderboard's page: a function of the records alone."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from fewbench.progress import duration
from fewbench.results import entries
from fewbench.results.contenders import Contender
from fewbench.results.contests import Contest, Standing, Terms
from fewbench.results.page import Bold, Entry, Grid, Heading, Page

STEM = "LEADERBOARD"
PROTOCOL = (
    "Rows are ranked only against those with the same data, test episodes, backbone, budget and "
    "transductivity. Accuracy is the mean (%) ± its 95% interval. The gap to the best is paired "
    "by episode, and its interval is corrected for all the pairs of rows in its table. ",
    Bold("Level with the best"),
    " says which rows cannot be told apart from it. With one seed, a row stands for one trained "
    "model and not for its method. Training time is for one seed, with pretraining and "
    f"validation. {entries.TRANSDUCTIVE}",
)


def leaderboard_page(
    contests: Sequence[Contest], images: Mapping[Terms, str], damaged: Mapping[str, str]
) -> Page:
    """`damaged` holds what is wrong with each file that was left out, by its name."""
    grids = [_ranking(c, images.get(c.terms)) for c in contests if c.standings]
    lines = [
        _unranked(contest.terms, name, contender)
        for contest in contests
        for name, contender in contest.unranked
    ]
    if lines:
        grids.append(Grid("Not ranked", [*map(Heading, ("Method", "Among", "Why"))], lines))
    remarks = [] if contests else ["No record has been tested yet."]
    remarks += [f"Left out as damaged: {name} ({cause})." for name, cause in damaged.items()]
    return Page(STEM, "Leaderboard", PROTOCOL, grids, remarks=remarks)


def _ranking(contest: Contest, image: str | None) -> Grid:
    terms, contenders = contest.terms, [standing.contender for standing in contest.standings]
    places = entries.Places(record for contender in contenders for record in contender.records)
    lines = [_line(standing, places) for standing in contest.standings]
    dull = {"Backbone": terms.backbone, "Pretraining": "none"}
    shown = [name for name in lines[0] if any(line[name].text != dull.get(name) for line in lines)]
    return Grid(
        terms.title,
        [Heading(name, "Backbone as run" if name == "Backbone" else None) for name in shown],
        [[line[name] for name in shown] for line in lines],
        [_conditions(terms), *places.remarks()],
        image,
        {
            name.replace("_", " "): entries.yes_or_no(value).text if type(value) is bool else value
            for name, value in asdict(terms).items()
        },
    )


def _line(standing: Standing, places: entries.Places) -> dict[str, Entry]:
    contender, gap = standing.contender, standing.gap
    records, recipe = contender.records, contender.recipe
    notes = entries.caveats(records) + places.notes(records)
    accuracy = entries.estimate(*contender.accuracy, notes)
    values = {**(accuracy.values or {}), **entries.where_and_when(records)}
    return {
        "Rank": entries.number(standing.rank),
        "Method": Entry(standing.name),
        "Accuracy": replace(accuracy, values=values),
        "Gap": entries.estimate(gap.mean, gap.interval) if gap else _NO_GAP,
        "Level with the best": entries.yes_or_no(standing.level_with_best)
        if gap
        else Entry("best"),
        "Seeds": entries.number(len(records)),
        "Backbone": entries.backbone(recipe),
        "Parameters": entries.number(contender.first.parameters),
        "Iterations": entries.number(recipe.train.iterations),
        "Pretraining": entries.pretraining(recipe, contender.first.outside_data),
        "Training time": Entry(duration(contender.seconds), values={"seconds": contender.seconds}),
    }


_NO_GAP = Entry(values={"": None, "interval": None})


def _conditions(terms: Terms) -> str:
    selection = (
        f"Checkpoints were chosen on {terms.validation_episodes:,} validation episodes, every "
        f"{terms.validate_every:,} iterations."
        if terms.classes == "test"
        else "They draw on all the classes of the dataset; nothing was trained or validated."
    )
    queries = "1 query" if terms.queries == 1 else f"{terms.queries:,} queries"
    return (
        f"{terms.episodes:,} test episodes with {queries} a class, from episode "
        f"seed {terms.episode_seed} and the data with fingerprint {terms.fingerprint}. {selection}"
    )


def _unranked(terms: Terms, name: str, contender: Contender) -> list[Entry]:
    reasons = [f"seed {r.seed} {r.status}: {r.message}".rstrip(": ") for r in contender.broken]
    return [Entry(name), Entry(terms.title), Entry("; ".join(reasons))]
