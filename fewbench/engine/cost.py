"""What a phase's episodes will cost, from counts and not from a clock.

Two runs of one cell must choose the same plan to give the same bits, so no timing enters here.
The rates are those of a two-core server; a forecast rescales them to the machine at hand.
"""

from dataclasses import dataclass, replace
from math import gcd, prod

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from fewbench.data.episodes import Shape
from fewbench.engine.machine import Slot, memory_of
from fewbench.engine.model import Model
from fewbench.engine.plan import Plan, largest_divisor
from fewbench.engine.runner import Runner
from fewbench.engine.stages import Phase

FLOPS_PER_SECOND = 300e9
BYTES_PER_SECOND = {False: 8e9, True: 60e9}
SECONDS_PER_STAGE = {False: 1.2e-3, True: 0.3e-3}
SECONDS_TO_COMPILE = {"training": 30.0, "testing": 12.0}
GPU_EPISODES_WORTH_COMPILING = 2_000
CPU_CHUNK_BYTES = 24e6
BYTES_WORTH_A_THREAD = 40e6
"""Of a stage's traffic. With less, threads wait for each other, and do better in lanes."""
COPIES_OF_WEIGHTS = 4
SHARE_OF_MEMORY = 0.4
MOST_EPISODES_AT_ONCE = 32
EPISODES_SHARING_LIGHT_STAGES = 8
MOST_LANES = 12
"""Any more would queue for the interpreter."""
_PROBED_IMAGES = 2


@dataclass(frozen=True)
class Cost:
    """Of one episode."""

    flops: float
    traffic: float
    """Bytes of activations, times the passes over them."""
    stages: int
    heavy_stages: int
    """Those of them that run the backbone."""
    widest: float
    """Bytes of activations, and of the episode's own weights, in its largest pass."""
    resident: float
    """Bytes of activations alive at once."""
    training: bool

    def seconds(self, episodes: int, plan: Plan) -> float:
        overhead = self.stages * SECONDS_PER_STAGE[plan.compiled] / plan.chunk
        arithmetic = self.flops / FLOPS_PER_SECOND + self.traffic / BYTES_PER_SECOND[plan.compiled]
        return episodes * (arithmetic + overhead)

    @property
    def compile_seconds(self) -> float:
        return SECONDS_TO_COMPILE["training" if self.training else "testing"]

    def plan(self, episodes: int, batch: int, slot: Slot, compiled: bool | None) -> Plan:
        """For `episodes` in all, `batch` at a time. By default, compile where it pays."""
        fitting = SHARE_OF_MEMORY * memory_of(slot.device) / slot.tenants / self.resident
        if slot.device.type != "cpu":
            compiled = episodes >= GPU_EPISODES_WORTH_COMPILING if compiled is None else compiled
            return Plan(largest_divisor(batch, fitting), compiled, recompute=fitting < 1)
        # A CPU is fastest while a pass stays in its cache.
        cached = min(CPU_CHUNK_BYTES / self.widest, fitting)
        light_seconds = (self.stages - self.heavy_stages) * SECONDS_PER_STAGE[True]
        if not self.training and light_seconds > self.flops / FLOPS_PER_SECOND:
            cached = min(max(cached, EPISODES_SHARING_LIGHT_STAGES), fitting)
        eager = Plan(largest_divisor(batch, cached), False, False, 1, slot.threads, fitting < 1)
        lanes = self._lanes(batch, slot.threads)
        fast = replace(
            eager,
            chunk=largest_divisor(batch, min(cached, batch) / lanes),
            compiled=True,
            lanes=int(max(1, min(lanes, fitting))),
            threads=slot.threads // lanes,
        )
        if compiled is None:
            saved = self.seconds(episodes, eager) - self.seconds(episodes, fast)
            compiled = saved > self.compile_seconds
        return fast if compiled else eager

    def testing_plan(self, episodes: int, times: int, slot: Slot, compiled: bool | None) -> Plan:
        # A chunk is always filled, so one far larger than a set of episodes would be wasted.
        at_once = min(MOST_EPISODES_AT_ONCE, max(episodes, 4))
        return self.plan(times * episodes, at_once, slot, compiled)

    def _lanes(self, batch: int, threads: int) -> int:
        """Lanes beat shared kernels, but each holds an episode in memory."""
        if not self.training:
            return largest_divisor(threads, MOST_LANES)
        # Compiled inner steps keep a fraction of what eager ones do, which pays for more lanes.
        mostly_steps = self.resident > 3 * self.widest
        sharing = 1 if mostly_steps else self.traffic / self.heavy_stages / BYTES_WORTH_A_THREAD
        return largest_divisor(gcd(batch, threads), threads / max(1, round(sharing)))


def estimate(model: Model, phase: Phase, shape: Shape) -> Cost:
    """Also rehearses a short episode, so that parts that do not fit together fail at once."""
    flops, size = _per_image(model)
    support, queries = shape.ways * shape.shots, shape.ways * shape.queries
    step, others = _support_images(model, phase)
    scorings = len(model.combiner.needs(phase.steps, phase.training, 0.5))
    # A backward pass costs two forward ones, and an inner step holds a backward pass already.
    outer = 3 if phase.training and not model.has_own_gradient else 1
    if model.adapts_backbone:
        passes, widest = phase.steps * step * 3 + others + scorings * queries, max(step, queries)
    else:
        passes = widest = support + queries
    stages = outer * (2 + phase.steps + scorings)
    weights = COPIES_OF_WEIGHTS * sum(model.tensors()[name].nbytes for name in model.adapted)
    resident = size * (passes if outer > 1 else widest)
    return Cost(
        outer * passes * flops,
        outer * passes * size,
        stages,
        outer * (phase.steps + scorings if model.adapts_backbone else 1),
        widest * size + weights,
        resident + weights * (phase.steps if outer > 1 else 1),
        phase.training,
    )


def _per_image(model: Model) -> tuple[float, float]:
    """The backbone's arithmetic, and the bytes that autograd keeps of it."""
    if model.has_fixed_features:
        return 0, 4 * prod(model.setup.features)
    sizes = [1]

    def note(tensor: Tensor) -> Tensor:
        if tensor.shape[:1] == (_PROBED_IMAGES,):
            sizes.append(tensor.nbytes)
        return tensor

    with (
        FlopCounterMode(display=False) as counter,
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        model.probe(_PROBED_IMAGES)
    return counter.get_total_flops() / _PROBED_IMAGES, sum(sizes) / _PROBED_IMAGES


def _support_images(model: Model, phase: Phase) -> tuple[int, int]:
    """Those that the backbone sees in one step, and in a rule that takes no steps."""
    if model.setup.pretraining:
        return 0, 0
    side, labels = model.setup.image_size, torch.arange(phase.ways).repeat_interleave(phase.shots)
    like = next(iter(model.tensors().values()), labels)
    images = torch.randint(
        256, (1, len(labels), side, side, model.setup.channels), dtype=torch.uint8
    )
    if model.has_fixed_features:
        images = torch.rand(1, len(labels), *model.setup.features)
    batch = {"support": images, "labels": labels[None], "queries": images[:, :2], "key": labels[:1]}
    batch = {name: tensor.to(like.device) for name, tensor in batch.items()}
    seen: list[int] = []
    with model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]))):
        Runner(model, replace(phase, steps=min(phase.steps, 1)), Plan(1, False)).answer(batch)
    return (seen[0] if seen else 0), (0 if phase.steps else sum(seen[:-1]))
