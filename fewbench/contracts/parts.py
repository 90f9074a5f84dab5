"""The parts of a method. Each is plain PyTorch for one episode, and keeps no episode's state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fewbench.contracts.context import Context
from fewbench.contracts.task import Task, Tree


@dataclass(frozen=True)
class Setup:
    """What a part may size itself by."""

    channels: int
    image_size: int
    ways: int
    shots: int
    steps: int
    """Inner steps in training."""
    classes: int = 0
    """In the dataset's training split."""
    pretraining: bool = False
    """Whether this is the backbone's many-shot stage, in which `ways` counts all the classes."""
    features: tuple[int, ...] = ()
    """The shape of one image's features. Empty until the backbone is built."""
    adapted: Mapping[str, Tensor] = field(default_factory=dict)
    """The parameters that the inner loop changes. Empty for backbones and wrappers."""
    updates: Mapping[str, "Update"] = field(default_factory=dict)
    """The recipe's chain, in order. Given to the rule alone."""


@dataclass(frozen=True)
class Network:
    backbone: nn.Module
    head: nn.Linear | None


class Part(nn.Module):
    """A module whose parameters are meta-learned."""

    exact_gradient: bool = True
    """False if it detaches or estimates a gradient on purpose, even late in training.

    `fewbench check` then does not hold the meta-gradient to finite differences. Any module of a
    backbone may set this too.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    def quantities(self) -> Mapping[str, Tensor]:
        """Scalars to record as curves over training, named `group/line`.

        Any module of a backbone may define this too.
        """
        return {}


class Rule(Part):
    """Turns a support set into a sequence of base-learners, each a tree of tensors.

    As it stands, it adapts nothing, and scores with the network as it is.
    """

    def prepare(self, images: Tensor, labels: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Change the support set, before any network sees it."""
        return images, labels

    def start(self, task: Task) -> Tree:
        """Base-learner 0. A closed-form rule needs no other."""
        return {}

    def step(self, learner: Tree, task: Task) -> Tree:
        """The next base-learner, with the same names and shapes. Runs `steps` times."""
        return learner

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        """One base-learner's (queries, ways) logits."""
        return task.logits(queries)

    def classify(self, task: Task, inputs: Tensor) -> Tensor:
        """(inputs, `setup.classes`) logits for a many-shot batch. The task has no support set."""
        return task.logits(inputs)

    def extra_loss(self, learner: Tree, task: Task) -> Tensor | float:
        """Added to the outer loss. `learner` is the last one."""
        return 0.0

    def meta_gradient(
        self, learner: Tree, task: Task, query_loss: Callable[[Tree], Tensor]
    ) -> Tree:
        """Override to replace autograd through the inner loop: gradients by parameter name.

        `learner` is the last one, and `query_loss` gives any base-learner's loss on the queries.
        """
        raise NotImplementedError


class Update(Part):
    """A link in a chain that turns a gradient into the step that is subtracted from weights."""

    def start(self, weights: Tree, context: Context) -> Tree:
        """This link's state at the start of an episode."""
        return {}

    def forward(
        self, direction: Tree, state: Tree, weights: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        """The direction for the next link, and this link's next state."""
        raise NotImplementedError


class Combiner(Part):
    """Turns the scores of base-learners into the answer and the outer loss.

    As it stands, it answers with the last base-learner.
    """

    def needs(self, steps: int, training: bool, progress: float) -> Sequence[int]:
        """Which of the base-learners 0 to `steps` score the queries. The others cost nothing."""
        return [steps]

    def forward(self, scores: Tensor, context: Context) -> Tensor:
        """From (needed base-learners, queries, ways) to (queries, ways)."""
        return scores[-1]

    def loss(self, scores: Tensor, labels: Tensor, context: Context) -> Tensor:
        """The mean loss over the queries."""
        return functional.cross_entropy(self(scores, context), labels)


Augmentation = Callable[[Tensor, Context], Tensor]
"""Changes (images, channels, side, side) in [0, 1], in training only, by `context.noise`."""


class Extension:
    """Extra training behaviour. It runs between iterations, outside the compiled code."""

    def __init__(self, setup: Setup) -> None:
        self.state: dict[str, Any] = {}
        """Plain JSON values. This is what a checkpoint keeps of the extension."""

    def observe(self, classes: NDArray[np.int64], accuracy: NDArray[np.float32]) -> None:
        """See each class's query accuracy in a regular meta-batch. Both are (episodes, ways)."""

    def extra_episodes(self, iteration: int, random: np.random.Generator) -> list[list[int]]:
        """Episodes to train on before the next iteration, each as distinct classes.

        An episode with too few classes is filled with random ones.
        """
        return []

    def many_shot_images(self, progress: float, random: np.random.Generator) -> int:
        """The size of a batch of all the training classes on which to train the rule's `classify`
        before the next iteration, or 0 for none."""
        return 0
