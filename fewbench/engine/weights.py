"""Tensors on disk, as safetensors: loading them never runs code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewbench.engine.model import Model
from fewbench.errors import FewbenchError, some
from fewbench.files import write

Weights = dict[str, Tensor]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], note: str = "") -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write(path, save(on_cpu, metadata={"fewbench": note}))


def read_tensors(path: Path) -> tuple[Weights, str]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            return tensors, (file.metadata() or {}).get("fewbench", "")
    except (SafetensorError, OSError) as error:
        raise FewbenchError(f"{path}: cannot read it as safetensors: {error}") from error


def read_weights(path: Path, model: Model) -> Weights:
    """A file that has all of the model's parameters, and nothing that the model lacks."""
    tensors, _ = read_tensors(path)
    own, recipe = model.tensors(), model.recipe
    needed = set(own)
    if recipe.tested_statistics != "running":
        needed = {name for name in own if not name.endswith(("running_mean", "running_var"))}
    faults = [f"{name} is missing" for name in sorted(needed - set(tensors) - model.given_names)]
    faults += [f"{name} is not in the model" for name in tensors if name not in own]
    faults += [
        f"{name} has shape {tuple(tensor.shape)}, not {tuple(own[name].shape)}"
        for name, tensor in tensors.items()
        if name in own and tensor.shape != own[name].shape
    ]
    faults += [
        f"{name} does not hold finite floats"
        for name, tensor in tensors.items()
        if name in own
        and own[name].is_floating_point()
        and not (tensor.is_floating_point() and tensor.isfinite().all())
    ]
    if faults:
        raise FewbenchError(f"{path}: these weights do not fit the row: {some(faults)}")
    return tensors
