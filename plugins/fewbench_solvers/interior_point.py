"""The dual of Crammer and Singer's SVM, by Mehrotra's predictor and corrector.

With one-hot `targets` Y, and `duals` A of the same (examples, ways) shape:

    minimise tr(Aᵀ K A) / 2 - tr(Yᵀ A),  where A ≤ cost · Y and each row of A sums to 0.

An iterate is the bounds' `slack`, cost · Y - A, and their `multipliers`. Both stay positive.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fewbench_solvers.linear import identity_like, solve_positive_definite

TOWARDS_BOUNDARY = 0.995
SMALLEST_GAP = 1e-24
"""Steps after convergence aim here, so that nothing underflows."""


@dataclass(frozen=True)
class Dual:
    kernel: Tensor
    targets: Tensor
    cost: Tensor
    """(examples, 1)"""

    def duals(self, slack: Tensor) -> Tensor:
        return self.cost * self.targets - slack

    def start(self) -> tuple[Tensor, Tensor]:
        """The best point on a feasible ray, so that the start has the solution's scale."""
        ray = self.targets - self.targets.mean(1, keepdim=True)
        length = (ray * self.targets).sum() / (ray * (self.kernel @ ray)).sum()
        slack = self.cost * self.targets - length.clamp(max=self.cost) * ray
        return slack, slack.min() / slack

    def step(self, slack: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        respond = self.response(slack, multipliers)
        descent = self.targets - self.kernel @ self.duals(slack)

        def newton(products: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
            """The changes that aim at `slack * multipliers == products`, and their safe length."""
            of_slack = -respond(descent - products / slack)
            of_multipliers = (products - multipliers * of_slack) / slack - multipliers
            fall = -torch.minimum(of_slack / slack, of_multipliers / multipliers).min()
            return of_slack, of_multipliers, TOWARDS_BOUNDARY / fall.clamp(min=TOWARDS_BOUNDARY)

        of_slack, of_multipliers, length = newton(0.0)
        gap = (slack * multipliers).mean()
        predicted = ((slack + length * of_slack) * (multipliers + length * of_multipliers)).mean()
        aim = (gap * (predicted / gap) ** 3).clamp(min=SMALLEST_GAP)
        of_slack, of_multipliers, length = newton(aim - of_slack * of_multipliers)
        return slack + length * of_slack, multipliers + length * of_multipliers

    def response(self, slack: Tensor, multipliers: Tensor) -> Callable[[Tensor], Tensor]:
        """How the duals move when the objective's gradient falls by `force`, by the linearised
        optimality conditions.

        Only the rows' sums tie the classes together. So this takes ways + 1 systems with one
        equation for each example, rather than one system that is `ways` times as wide.
        """
        identity = identity_like(self.kernel)
        barriers = (multipliers / slack).T[:, None] * identity
        by_class = solve_positive_definite(self.kernel + barriers, identity)
        coupling = solve_positive_definite(by_class.sum(0), identity)

        def respond(force: Tensor) -> Tensor:
            free = by_class @ force.T[:, :, None]
            return (free - by_class @ (coupling @ free.sum(0))).squeeze(2).T

        return respond
