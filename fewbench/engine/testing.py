"""Counts right answers on fixed episodes, for validation and for the test."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fewbench.data.episodes import Episodes
from fewbench.engine.bank import Bank
from fewbench.engine.features import bank_for
from fewbench.engine.runner import Runner
from fewbench.engine.weights import Weights
from fewbench.progress import bar


class Counts(NamedTuple):
    """Right answers in each episode."""

    by_all: list[int]
    """From the summed logits of an ensemble."""
    by_first: list[int]


def count_correct(
    runner: Runner,
    bank: Bank,
    episodes: Episodes,
    label: str,
    ensemble: Sequence[Weights] = ({},),
) -> Counts:
    """The runner's model answers under each set of weights in `ensemble`."""
    counts, size = [], runner.batch_size
    runner.model.load(ensemble[0])
    if len(ensemble) == 1:
        bank = bank_for(runner, bank, episodes, label)
    with bar(label, len(episodes)) as progress:
        for start in range(0, len(episodes), size):
            batch = bank.batch(episodes[start : start + size])
            members = runner.answer_each(batch, ensemble)
            logits = torch.stack([members.sum(0), members[0]])
            # argmax would take NaN for the largest score, and be right by chance.
            right = (logits.argmax(-1) == batch["answers"]) & ~logits.isnan().any(-1)
            counts.append(right.sum(-1))
            progress.advance(len(batch["key"]))
    return Counts(*torch.cat(counts, 1).tolist())
