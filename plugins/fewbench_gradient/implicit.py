from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.func import grad, vjp

from fewbench import GradientRule, Reduction, Setup, Task, Tree
from fewbench_gradient.conjugate_gradient import conjugate_gradient


class ImplicitGradient(GradientRule):
    """iMAML: descend loss(φ) + λ/2 ‖φ − θ‖², and differentiate the minimum instead of the path.

    The meta-gradient x solves (I + H/λ) x = g, for the support loss's Hessian H and the query
    loss's gradient g. The defaults are those equations, with `strength` as λ. The release adds
    `damping` to the diagonal and `strength_damping` to that λ, and applies the proximal term
    `once`: as one further step, in training only.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        strength: PositiveFloat = 2.0,
        proximal: Literal["every-step", "once"] = "every-step",
        cg_steps: PositiveInt = 5,
        damping: NonNegativeFloat = 0.0,
        strength_damping: NonNegativeFloat = 0.0,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(setup, reduction=reduction)
        self.strength, self.proximal, self.cg_steps = strength, proximal, cg_steps
        self.damping, self.strength_damping = damping, strength_damping

    def support_loss(self, weights: Tree, task: Task) -> Tensor:
        loss = super().support_loss(weights, task)
        return loss if self.proximal == "once" else loss + self.proximal_term(weights, task)

    def proximal_term(self, weights: Tree, task: Task) -> Tensor:
        squares = [(weights[name] - task.weights[name]).square().sum() for name in weights]
        return self.strength / 2 * torch.stack(squares).sum()

    def meta_gradient(
        self, learner: Tree, task: Task, query_loss: Callable[[Tree], Tensor]
    ) -> Tree:
        if self.proximal == "once":
            learner = self.descend(self.proximal_term, learner, task)
        weights = learner["weights"]
        query_gradient = grad(lambda at: query_loss(learner | {"weights": at}))(weights)
        # One pass over the support set serves every product with the Hessian.
        times_hessian = vjp(grad(partial(super().support_loss, task=task)), weights)[1]
        diagonal, divisor = 1 + self.damping, self.strength + self.strength_damping

        def times_matrix(vector: Tree) -> Tree:
            [curved] = times_hessian(vector)
            return {name: diagonal * vector[name] + curved[name] / divisor for name in vector}

        return conjugate_gradient(times_matrix, query_gradient, self.cg_steps)
