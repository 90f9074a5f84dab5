"""No episode may leave anything behind for the next."""

from fewbench.blame import mention
from fewbench.checks.outcomes import Fault, Skipped
from fewbench.checks.remains import Remains
from fewbench.checks.trial import EARLY, Trial, agree, first
from fewbench.engine.model import Model
from fewbench.errors import some


def nothing_leaks(trial: Trial) -> str:
    alone = trial.tester().answer({name: tensor[-1:] for name, tensor in trial.batch.items()})
    _check_nothing_is_kept(trial)
    if trial.recipe.train.iterations:
        trial.trainer().learn(first(trial.training_batch), EARLY)
        _check_nothing_is_kept(trial)
    if not alone.isfinite().all():
        raise Skipped("its answers are not finite")
    if not (agree(trial.answers[-1:], alone) and trial.repeatable):
        raise Fault(
            "one episode gets another answer each time. Does a part keep values in a closure or "
            "another module, or draw from `random` or NumPy? Use `context.noise`"
        )
    return "no attribute, global or buffer changes, and earlier episodes change no answer"


def _check_nothing_is_kept(trial: Trial) -> None:
    model = trial.model
    written = [
        f"{name} changes as episodes run{_by(*owner_of(model, name))}"
        for name, tensor in model.tensors().items()
        if name not in trial.start
        or not tensor.allclose(trial.start[name], rtol=0, atol=0, equal_nan=True)
    ]
    if written:
        raise Fault(f"{some(written, 3)}. To change a buffer, use `context.remember`")
    if changed := Remains(model, trial.log.packages).changes_since(trial.as_built):
        lines = [f"{label} changes as episodes run{_by(*rest)}" for *rest, label in changed]
        raise Fault(
            f"{some(lines, 3)}. Keep an episode's values in the rule's `learner` or an update's "
            "`state`, and make constants in `__init__`"
        )


def owner_of(model: Model, name: str) -> tuple[type, str]:
    """The class of the module that holds a tensor, and its name there."""
    path, _, attribute = name.rpartition(".")
    root = model.backbone if name in model.backbone_names else model
    return type(root.get_submodule(path)), attribute


def _by(owner: object, name: str) -> str:
    line = mention(owner, name, in_constructor=False)
    return f" (see {line})" if line else ""
