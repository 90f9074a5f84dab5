import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewbench import Rule, Setup, Task, Tree
from fewbench_metric.balance import balance
from fewbench_solvers.linear import identity_like, solve_positive_definite


class LogisticRegression(Rule):
    """Minimise the support set's summed cross-entropy, plus `penalty` / 2 × the squared weights.

    The weights are a mix of the examples, with no bias, and classes count alike. Half the kernel
    bounds the loss's curvature (Böhning 1992), so Newton's steps under that bound need no rate.
    Nesterov's momentum makes up for the bound's slack.
    """

    def __init__(self, setup: Setup, *, penalty: PositiveFloat = 0.05) -> None:
        super().__init__(setup)
        if not setup.steps:
            raise ValueError("its solver needs `steps`, about 50")
        self.penalty = penalty

    def start(self, task: Task) -> Tree:
        support, zeros = task.embed(task.support).flatten(1), 0 * task.one_hot()
        kernel = support @ support.T
        penalties = self.penalty / balance(task.one_hot())
        identity = identity_like(kernel)
        inverse = solve_positive_definite(kernel / 2 + penalties * identity, identity)
        return {"kernel": kernel, "inverse": inverse, "penalties": penalties} | dict.fromkeys(
            ("mix", "ahead"), zeros
        )

    def step(self, learner: Tree, task: Task) -> Tree:
        ahead, step = learner["ahead"], task.context.step
        errors = torch.softmax(learner["kernel"] @ ahead, 1) - task.one_hot()
        mix = ahead - learner["inverse"] @ (errors + learner["penalties"] * ahead)
        return learner | {"mix": mix, "ahead": mix + (mix - learner["mix"]) * step / (step + 3)}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        weights = task.embed(task.support).flatten(1).T @ learner["mix"]
        return task.embed(queries).flatten(1) @ weights
