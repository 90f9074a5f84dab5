import torch
from torch import Tensor, nn

from fewbench import Context, Setup, Tree, Update
from fewbench_conditioned.conditioning import means, perceptron
from fewbench_mamlpp.updates import by_layer_and_step


class GeneratedRates(Update):
    """ALFA: θ ← βθ − α∇L, with an α and a β for each tensor, generated anew at each step.

    α and 1 − β are the generator's outputs times meta-learned values for the step and tensor.
    """

    exact_gradient = False

    def __init__(self, setup: Setup, *, lr: float = 0.01, decay: float = 5e-4) -> None:
        super().__init__(setup)
        self.names = list(setup.adapted)
        self.generator = perceptron(2 * len(self.names))
        shape = (max(setup.steps, 1), len(self.names))
        self.rates = nn.Parameter(torch.full(shape, lr))
        self.decays = nn.Parameter(torch.full(shape, lr * decay))

    def forward(
        self, direction: Tree, state: Tree, weights: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        # As in the release, a meta-gradient passes through the weights' means alone.
        summary = torch.cat([means(weights, self.names), means(direction, self.names).detach()])
        rate_factors, decay_factors = self.generator(summary).chunk(2)
        rates = rate_factors * context.at_step(self.rates)
        decays = decay_factors * context.at_step(self.decays)
        return {
            name: rate * direction[name] + decay * weights[name]
            for name, rate, decay in zip(self.names, rates, decays, strict=True)
        }, state

    def quantities(self) -> dict[str, Tensor]:
        rates = by_layer_and_step("base rate", self.rates, self.names)
        return rates | by_layer_and_step("base decay", self.decays, self.names)
