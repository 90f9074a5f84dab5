"""The standard few-shot datasets, and one that needs no download."""

from fewbench import Dataset, hookimpl
from fewbench_datasets.glyphs import GLYPHS
from fewbench_datasets.standard import (
    CIFAR_FS,
    CUB,
    FC100,
    MINIIMAGENET,
    OMNIGLOT,
    OMNIGLOT_SHUFFLED,
    TIEREDIMAGENET,
)


@hookimpl
def fewbench_datasets() -> dict[str, Dataset]:
    return {
        "miniimagenet": MINIIMAGENET,
        "tieredimagenet": TIEREDIMAGENET,
        "fc100": FC100,
        "cifar-fs": CIFAR_FS,
        "cub": CUB,
        "omniglot": OMNIGLOT,
        "omniglot-shuffled": OMNIGLOT_SHUFFLED,
        "glyphs": GLYPHS,
    }
