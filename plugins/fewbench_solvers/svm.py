from pydantic import PositiveFloat
from torch import Tensor

from fewbench import Setup, Task, Tree
from fewbench_metric.balance import balance
from fewbench_solvers.interior_point import Dual
from fewbench_solvers.linear import ScaledRule, identity_like


class SupportVectorMachine(ScaledRule):
    """Fit a multi-class linear SVM, one solver iteration a step, and differentiate its optimum.

    Lee, Maji, Ravichandran and Soatto 2019, "Meta-Learning with Differentiable Convex
    Optimization". Its release adds a `jitter` of 1 to the kernel's diagonal. Classes of unequal
    size count alike.
    """

    def __init__(
        self, setup: Setup, *, cost: PositiveFloat = 0.1, jitter: PositiveFloat = 1.0
    ) -> None:
        super().__init__(setup)
        if not setup.steps:
            raise ValueError("its solver needs `steps`, about 15")
        self.cost, self.jitter = cost, jitter

    def start(self, task: Task) -> Tree:
        # Features share a large mean, which leaves their kernel too ill-conditioned for float32.
        support = task.embed(task.support).flatten(1).detach().double()
        kernel = support @ support.T
        kernel = kernel + self.jitter * identity_like(kernel)
        slack, multipliers = self._dual(kernel, task).start()
        return {"kernel": kernel, "slack": slack, "multipliers": multipliers}

    def step(self, learner: Tree, task: Task) -> Tree:
        dual = self._dual(learner["kernel"], task)
        slack, multipliers = dual.step(learner["slack"], learner["multipliers"])
        return learner | {"slack": slack, "multipliers": multipliers}

    def score(self, learner: Tree, task: Task, queries: Tensor) -> Tensor:
        support = task.embed(task.support).flatten(1)
        dual = self._dual(learner["kernel"], task)
        duals = dual.duals(learner["slack"])
        if task.context.training:
            # The implicit function theorem: this adds zero, whose derivative is the optimum's.
            margins = support @ (support.T @ duals.to(support.dtype))
            respond = dual.response(learner["slack"], learner["multipliers"])
            duals = duals + respond((margins.detach() - margins).double())
        return self.scale * (task.embed(queries).flatten(1) @ (support.T @ duals.to(support.dtype)))

    def _dual(self, kernel: Tensor, task: Task) -> Dual:
        targets = task.one_hot().double()
        return Dual(kernel, targets, self.cost * balance(targets))
