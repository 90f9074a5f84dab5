from dataclasses import replace

import torch

from fewbench import GradientRule, Reduction, Setup, Task, Tree
from fewbench_conditioned.conditioning import means, perceptron


class AttenuatedGradient(GradientRule):
    """L2F: descend from γθ, where the support set's gradient at θ decides each tensor's γ."""

    exact_gradient = False

    def __init__(self, setup: Setup, *, reduction: Reduction = "mean") -> None:
        super().__init__(setup, reduction=reduction)
        self.names = list(setup.adapted)
        self.attenuator = perceptron(len(self.names))

    def start(self, task: Task) -> Tree:
        gradients = torch.func.grad(self.support_loss)(task.weights, task)
        # As in the release, no meta-gradient passes through this gradient.
        gammas = self.attenuator(means(gradients, self.names).detach()).sigmoid()
        weights = {
            name: gamma * task.weights[name] for name, gamma in zip(self.names, gammas, strict=True)
        }
        return super().start(replace(task, weights=weights))
