"""Proto-MAML, the method of Triantafillou et al. 2020, on the network and settings of MAML."""

from dataclasses import replace

from fewbench import GradientRule, Method, Task, Tree, hookimpl


class PrototypeHead(GradientRule):
    """Descend from the head that scores as the nearest class mean does."""

    def start(self, task: Task) -> Tree:
        members = task.one_hot()
        means = (members / members.sum(0)).T @ task.embed(task.support).flatten(1)
        # −‖x − c‖² = 2c·x − ‖c‖², but for a term that is the same for every class.
        head = {"head.weight": 2 * means, "head.bias": -means.square().sum(1)}
        return super().start(replace(task, weights=task.weights | head))


@hookimpl
def fewbench_rules() -> dict[str, type[GradientRule]]:
    return {"prototype-head": PrototypeHead}


@hookimpl
def fewbench_methods() -> dict[str, Method]:
    # Each episode makes its own head, so the outer loop has none to learn.
    recipe = {"rule": "prototype-head", "frozen": ["head.*"]}
    return {"proto-maml": Method("Proto-MAML", recipe, extends="maml")}
