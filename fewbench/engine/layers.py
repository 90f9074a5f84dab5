"""Gives any module's norms and dropout the meaning that an episode needs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fewbench.contracts.context import Context
from fewbench.errors import FewbenchError


class Layers(TorchFunctionMode):
    """Intercepts one pass through a network.

    Batch norm takes its statistics from the first `rows` inputs (all of them if None), or from
    its running averages, and changes no buffer in place. Dropout draws the context's noise.
    """

    eager = True

    def __init__(
        self,
        context: Context,
        *,
        rows: int | None = None,
        running: bool = False,
        track: bool = False,
        name: str = "",
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.context, self.rows, self.running, self.track = context, rows, running, track
        self._name, self._bfloat16 = name, bfloat16
        self._dropouts = 0
        self.handlers: dict[object, Callable[..., Any]] = {
            functional.batch_norm: self.batch_norm,
            functional.group_norm: self.group_norm,
            functional.layer_norm: self.layer_norm,
            functional.instance_norm: self.instance_norm,
            functional.dropout: self.dropout,
        }
        if bfloat16:
            self.handlers[functional.conv2d] = self.conv2d

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.handlers.get(func, func)(*args, **(kwargs or {}))

    def conv2d(
        self, input: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Any, **named: Any
    ) -> Tensor:
        operands = (input.bfloat16(), weight.bfloat16()) if self._bfloat16 else (input, weight)
        output = self.convolve(*operands, *rest, **named).to(input.dtype)
        return output if bias is None else self.add_bias(output, bias)

    def convolve(self, input: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
        return functional.conv2d(input, weight, None, *rest, **named)

    def add_bias(self, output: Tensor, bias: Tensor) -> Tensor:
        return output + bias[:, None, None]

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if self.running:
            if running_mean is None or running_var is None:
                raise FewbenchError("this backbone's batch norm keeps no running statistics")
            if self.eager and not torch.is_grad_enabled():  # one pass over the pixels, not three
                return functional.batch_norm(
                    input, running_mean, running_var, weight, bias, eps=eps
                )
            return self.normalize(input, running_mean, running_var, weight, bias, eps)
        output, mean, variance = self.normalize_batch(input, weight, bias, eps)
        if self.track and running_mean is not None and running_var is not None:
            count = input[: self.rows].numel() / input.shape[1]
            unbiased = variance * (count / max(count - 1, 1))
            for average, value in ((running_mean, mean), (running_var, unbiased)):
                self.context.remember(average, average + momentum * (value - average))
        return output

    def normalize_batch(
        self, input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the mean and variance that it used."""
        if self.rows is None:
            output, mean, inverse_deviation = torch.native_batch_norm(
                input, None, None, None, None, True, 0.0, eps
            )
            return self.affine(output, weight, bias), mean, inverse_deviation**-2 - eps
        variance, mean = torch.var_mean(
            input[: self.rows], [0, *range(2, input.ndim)], correction=0
        )
        return self.normalize(input, mean, variance, weight, bias, eps), mean, variance

    def normalize(
        self,
        input: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
    ) -> Tensor:
        scale = (variance + eps).rsqrt() if weight is None else weight * (variance + eps).rsqrt()
        return self.affine(input - self.spread(mean, input), scale, bias)

    def affine(self, output: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """Kept out of torch's own norms: under vmap, those differentiate the gradient of their
        scale as if their statistics were constants, which spoils a second-order step."""
        output = output if weight is None else output * self.spread(weight, output)
        return output if bias is None else output + self.spread(bias, output)

    def group_norm(
        self,
        input: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        grouped = input.reshape(len(input), num_groups, -1)
        normalized = self.layer_norm(grouped, grouped.shape[2:], eps=eps)
        return self.affine(normalized.view(input.shape), weight, bias)

    def layer_norm(
        self,
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        axes = list(range(-len(normalized_shape), 0))
        variance, mean = torch.var_mean(input, axes, correction=0, keepdim=True)
        output = (input - mean) * (variance + eps).rsqrt()
        output = output if weight is None else output * weight
        return output if bias is None else output + bias

    def instance_norm(
        self,
        input: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        return self.affine(functional.instance_norm(input, **options), weight, bias)

    def spread(self, vector: Tensor, like: Tensor) -> Tensor:
        """One value a channel, as an operand for `like`."""
        return vector.view(-1, *[1] * (like.ndim - 2))

    def dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        if not training or p == 0:
            return input
        self._dropouts += 1
        name = f"dropout {self._name} {self._dropouts}"
        kept = self.context.noise(name, input.shape, per_step=True) >= p
        return torch.where(kept, input / (1 - p), 0)
