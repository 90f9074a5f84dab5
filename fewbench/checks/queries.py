"""What one query's answer may depend on."""

import torch
from torch import Tensor

from fewbench.blame import definition
from fewbench.checks.outcomes import Fault, Skipped
from fewbench.checks.trial import Trial, agree, first

FEW = 3


def order_is_irrelevant(trial: Trial) -> str:
    count = trial.batch["queries"].shape[1]
    # Every query moves, and most get new neighbours.
    shuffled = torch.cat([torch.arange(1, count, 2), torch.arange(0, count, 2).flip(0)])
    if part := part_that_notices(trial, shuffled):
        raise Fault(
            f"{part} gives a query another result when the queries are shuffled. Their order is "
            "random, and must tell the learner nothing"
        )
    return "shuffling the queries changes no answer"


def is_inductive(trial: Trial) -> str:
    statistics = f"`statistics: {trial.recipe.tested_statistics}`"
    if trial.recipe.transductive:
        raise Skipped(f"by {statistics}, tables show it as transductive")
    if part := part_that_notices(trial, torch.arange(FEW)):
        raise Fault(
            f"by {statistics}, tables show it as inductive, but what {part} gives a query depends "
            "on the other queries. Treat each alone, run a network with batch norm through "
            "`task.apply`, or else say `statistics: queries`"
        )
    return "a query's answer does not depend on the other queries"


def part_that_notices(trial: Trial, chosen: Tensor) -> str | None:
    """If the answers to the `chosen` queries change when just they are asked, in that order:
    the first part whose result does."""
    trial.require_repeatable()
    episode, model = first(trial.batch), trial.model
    asked = trial.by_stage(episode | {"queries": episode["queries"][:, chosen]})
    same = [
        agree(found, expected[chosen])
        for (_, found), (_, expected) in zip(asked, trial.first_by_stage, strict=True)
    ]
    if same[-1]:
        return None
    stage = asked[same.index(False)][0]
    backbone = f"the backbone {definition(model.backbone)}"
    score = definition(model.rule.score) + (f" or {backbone}" if model.adapts_backbone else "")
    return {"embed": backbone, "score": score, "answer": definition(model.combiner.forward)}[stage]
