import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fewbench import Setup, Task, Tree
from fewbench_metric.balance import balance
from fewbench_solvers.linear import ScaledRule, identity_like, solve_positive_definite


class Ridge(ScaledRule):
    """Regress the one-hot labels on the features, in closed form.

    Bertinetto, Henriques, Torr and Vedaldi 2019, "Meta-learning with differentiable closed-form
    solvers". As in its release, `penalty` weighs against the mean squared error, bias included.
    Classes of unequal size count alike.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        penalty: PositiveFloat = 50.0,
        scale: PositiveFloat = 1.0,
        random_shots: bool = False,
    ) -> None:
        super().__init__(setup, scale=scale)
        self.penalty, self.random_shots = penalty, random_shots
        self.log_penalty_gain = nn.Parameter(torch.zeros(()))

    def start(self, task: Task) -> Tree:
        members = self._members(task)
        roots = balance(members).sqrt()  # weighted least squares scales each row by these
        inputs = roots * functional.pad(task.embed(task.support).flatten(1), (0, 1), value=1.0)
        # Woodbury's identity: one equation for each example, rather than for each feature.
        kernel = inputs @ inputs.T
        penalty = self.penalty * self.log_penalty_gain.exp() * members.sum()
        duals = solve_positive_definite(kernel + penalty * identity_like(kernel), roots * members)
        solution = inputs.T @ duals
        return {"weight": solution[:-1], "bias": solution[-1]}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        features = task.embed(queries).flatten(1)
        logits: Tensor = self.scale * (features @ learner["weight"] + learner["bias"])
        return logits

    def _members(self, task: Task) -> Tensor:
        """One-hot, with a row of zeros for each example that this episode leaves out."""
        members = task.one_hot()
        if not (self.random_shots and task.context.training):
            return members
        shots = (task.shots * task.context.noise("shots", ())).ceil()
        return members * (members.cumsum(0) <= shots)
