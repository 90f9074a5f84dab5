"""Everything that changes between calls of a part, held as tensors so that tracing keeps it."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from math import prod
from typing import Self

import torch
from torch import Tensor

_LOW_32_BITS = 0xFFFFFFFF


@dataclass(frozen=True)
class Context:
    training: bool
    """True in meta-training, false in validation and testing."""
    step: Tensor
    """The inner step under way, from 0. While queries are scored: the step last taken."""
    progress: Tensor
    """The fraction of training done, from 0 to 1. It is 1 outside training."""
    key: Tensor
    """Identifies the seed, iteration and episode."""
    remembered: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    pass_name: str = ""
    """Inside a backbone, whose images it has: `support`, `queries` or `both`."""

    def at_step(self, table: Tensor) -> Tensor:
        """The row of `table` for this step. Steps past its end reuse its last row."""
        return table.index_select(0, self.step.clamp(max=len(table) - 1).view(1)).squeeze(0)

    def noise(
        self, name: str, shape: Sequence[int], *, per_step: bool = False, per_pass: bool = False
    ) -> Tensor:
        """Uniform noise in (0, 1). One name gives one draw an episode, or a step if `per_step`.

        In a backbone, pass `per_pass` for noise that differs between support set and queries.
        """
        stream = self.apart(f"{name} {self.pass_name}" if per_pass else name).key
        if per_step:
            stream = _scramble(stream + self.step)
        position = torch.arange(prod(shape), device=self.key.device).view(tuple(shape))
        bits = _scramble(_scramble(position + stream) ^ stream)
        # 23 bits, so that float32 holds the result exactly and it never rounds to 1.
        return ((bits >> 9).to(self.progress.dtype) + 0.5) / 2**23

    def apart(self, name: str) -> Self:
        """The same context, with noise of its own."""
        return replace(self, key=_scramble(self.key ^ zlib.crc32(name.encode())))

    def remember(self, buffer: Tensor, value: Tensor) -> None:
        """After this training iteration, set `buffer` to the mean of `value` over its episodes."""
        if self.training:
            self.remembered.append((buffer, value.detach()))

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Context] = ContextVar("context")


def current_context() -> Context:
    """The context of the running episode, for backbones, whose `forward` takes only images."""
    return _active.get()


def _scramble(bits: Tensor) -> Tensor:
    """A 32-bit hash whose products fit in int64, so that every device gives the same bits."""
    bits = bits & _LOW_32_BITS
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & _LOW_32_BITS
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _LOW_32_BITS
    return bits ^ (bits >> 15)
