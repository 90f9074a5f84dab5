"""Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra 2016, "Matching Networks for One Shot
Learning"."""

from math import prod

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Rule, Setup, Task, Tree
from fewbench_metric.balance import balance


class Matching(Rule):
    """A query attends to the support set by cosine, and a class gets its examples' attention."""

    def start(self, task: Task) -> Tree:
        return {"memory": self.embed_support(task.embed(task.support).flatten(1))}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        memory = learner["memory"]
        features = self.embed_queries(task.embed(queries).flatten(1), memory)
        cosines = functional.normalize(features) @ functional.normalize(memory).T
        # Cosines spread attention so evenly that an unweighted vote goes to the largest class.
        members = task.one_hot()
        return (cosines.softmax(1) @ (balance(members) * members)).log()

    def embed_support(self, features: Tensor) -> Tensor:
        return features

    def embed_queries(self, features: Tensor, memory: Tensor) -> Tensor:
        return features


class FullContextMatching(Matching):
    """With full context embeddings: one LSTM runs each way along the support set, and a third
    refines each query by `reads` reads of the result."""

    def __init__(self, setup: Setup, *, reads: PositiveInt = 3) -> None:
        super().__init__(setup)
        width, self.reads = prod(setup.features), reads
        self.support_forwards = Lstm(width, recurrent=width)
        self.support_backwards = Lstm(width, recurrent=width)
        self.reader = Lstm(width, recurrent=2 * width)

    def embed_support(self, features: Tensor) -> Tensor:
        backwards = self.support_backwards(features.flip(0)).flip(0)
        return features + self.support_forwards(features) + backwards

    def embed_queries(self, features: Tensor, memory: Tensor) -> Tensor:
        drive = self.reader.input(features)
        hidden = cell = torch.zeros_like(features)
        for _ in range(self.reads):
            read = (hidden @ memory.T).softmax(1) @ memory
            output, cell = self.reader.step(drive, torch.cat([hidden, read], 1), cell)
            hidden = output + features
        return hidden


class Lstm(nn.Module):
    """Torch's own cannot run under vmap, nor take a recurrent input wider than its cell."""

    def __init__(self, width: int, recurrent: int) -> None:
        super().__init__()
        self.input = nn.Linear(width, 4 * width)
        self.recurrent = nn.Linear(recurrent, 4 * width, bias=False)

    def step(self, drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the next cell. `drive` comes from `input`, which needs no loop."""
        write, keep, candidate, show = (drive + self.recurrent(recurrent)).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell

    def forward(self, sequence: Tensor) -> Tensor:
        output = cell = torch.zeros_like(sequence[0])
        outputs = []
        for drive in self.input(sequence):
            output, cell = self.step(drive, output, cell)
            outputs.append(output)
        return torch.stack(outputs)
