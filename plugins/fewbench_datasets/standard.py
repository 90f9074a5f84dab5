"""The published datasets. docs/data.md credits them, and their splits."""

import json
from dataclasses import replace
from importlib.resources import files

from PIL import Image

from fewbench import Dataset, Download, split_by_hash
from fewbench_datasets.pickled import read_cifar_batches

_SPLITS = json.loads(files("fewbench_datasets").joinpath("splits.json").read_bytes())
_ZENODO = "https://zenodo.org/record/7978538/files"
_LAKE = "https://github.com/brendenlake/omniglot/raw/master/python"
_IMAGENET_TERMS = "Its images are ImageNet's, for non-commercial research and education only."


MINIIMAGENET = Dataset(
    title="miniImageNet",
    splits=_SPLITS["miniimagenet"],
    size=84,
    images_per_class=600,
    downloads=[
        Download(f"{_ZENODO}/mini-imagenet-cache-train.pkl", "ee4e80dc7b716f3ceec891d199b5277a"),
        Download(
            f"{_ZENODO}/mini-imagenet-cache-validation.pkl", "c1145a80890b88d54a67d6e0022d53a5"
        ),
        Download(f"{_ZENODO}/mini-imagenet-cache-test.pkl", "389b6c59d348b2e1ae9610f00a5e6724"),
    ],
    terms=_IMAGENET_TERMS,
)

# No download: no checksum of its label files is known.
TIEREDIMAGENET = Dataset(
    title="tieredImageNet",
    splits={split: list(classes) for split, classes in _SPLITS["tieredimagenet"].items()},
    size=84,
    images=779_165,
    terms=_IMAGENET_TERMS,
    # The release calls each class by its words in WordNet, and not by its id.
    aliases={
        words: label
        for classes in _SPLITS["tieredimagenet"].values()
        for label, words in classes.items()
    },
)

FC100 = Dataset(
    title="FC100",
    splits=_SPLITS["fc100"],
    size=32,
    images_per_class=600,
    downloads=[
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
            "eb9058c3a382ffc7106e4002c42a8d85",
        )
    ],
    read=read_cifar_batches,
)

CIFAR_FS = replace(FC100, title="CIFAR-FS", splits=_SPLITS["cifar-fs"])

CUB = Dataset(
    title="CUB-200-2011",
    splits=_SPLITS["cub"],
    size=84,
    images=11_788,
    downloads=[
        Download(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "97eceeb196236b17998738112f37df78",
        )
    ],
    terms="Its images are for non-commercial research and education only.",
)

OMNIGLOT = Dataset(
    title="Omniglot",
    splits={
        split: [
            f"{alphabet}/character{number:02}"
            for alphabet, (first, last) in alphabets.items()
            for number in range(first, last + 1)
        ]
        for split, alphabets in _SPLITS["omniglot"].items()
    },
    size=28,
    images_per_class=20,
    grey=True,
    invert=True,
    # Pillow resizes 1-bit images this way whatever filter it is asked for, so these are the
    # pixels that the releases of MAML, Reptile and Prototypical Networks trained on.
    resample=Image.Resampling.NEAREST,
    rotate=True,
    downloads=[
        Download(f"{_LAKE}/images_background.zip", "68d2efa1b9178cc56df9314c21c6e718"),
        Download(f"{_LAKE}/images_evaluation.zip", "6b91aef0f799c5bb55b94e3f2daec811"),
    ],
)

OMNIGLOT_SHUFFLED = replace(
    OMNIGLOT,
    title="Omniglot, split by character as in MAML's release",
    splits=split_by_hash(OMNIGLOT.labels, 1100, 100),
)
