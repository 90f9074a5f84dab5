from torch import Tensor


def balance(members: Tensor) -> Tensor:
    """(examples, 1) weights under which every class of the one-hot `members` counts alike.

    They are 1 where the classes are of equal size, and 0 for a row of zeros.
    """
    sizes = members.sum(0)
    typical = sizes.sum() / (sizes > 0).sum()
    return (members * (typical / sizes.clamp(min=1))).sum(1, keepdim=True)
