"""A cell: one method, trained and tested on one dataset and episode shape, with one seed."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from fewbench.data.episodes import Shape
from fewbench.hashing import digest
from fewbench.recipe import Pretraining, Recipe, Training

RESULTS_VERSION = 1
"""Raise this when a change to the core changes results: it makes every stored cell stale."""


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    title: str
    dataset: str
    shape: Shape
    recipe: Recipe
    seed: int
    episode_seed: int
    validation_episodes: int
    validate_every: int
    episodes: int
    """Test episodes: none, if the run only validates."""
    code: str
    """A hash of the code of the recipe's parts."""
    row_place: str
    column_place: str
    all_classes: bool = False
    """Whether it tests on the classes of every split. It then neither trains nor validates."""
    sources: tuple["Cell", ...] = ()
    """The cells whose trained weights this one starts from."""
    search: tuple["Cell", ...] = ()
    """The candidates, if options are searched. `recipe` is then that of the first."""
    choice: dict[str, Any] = field(default_factory=dict)
    """For a candidate, the values that set it apart."""

    @property
    def name(self) -> str:
        words = [f"{self.row}/{self.column}", *(f"{k}={value}" for k, value in self.choice.items())]
        return " ".join([*words, f"seed {self.seed}"] if self.seed else words)

    @property
    def candidates(self) -> tuple["Cell", ...]:
        return self.search or (self,)

    @property
    def is_pretraining(self) -> bool:
        return self.shape.ways == 0

    def with_seed(self, seed: int) -> "Cell":
        sources = tuple(cell.with_seed(seed) for cell in self.sources)
        search = tuple(cell.with_seed(seed) for cell in self.search)
        return replace(self, seed=seed, sources=sources, search=search)

    def pretraining(self, options: Pretraining, code: Callable[[Recipe], str]) -> "Cell":
        """The stage before this cell, with nothing in it that the backbone's weights do not need,
        so that all the rows and columns that need the same weights share it."""
        train = options.model_dump(include=set(Training.model_fields))
        recipe = Recipe(
            backbone=self.recipe.backbone,
            image_size=self.recipe.image_size,
            precision=self.recipe.precision,
            wrappers=options.wrappers,
            augmentations=options.augmentations,
            rule=None,
            frozen=options.frozen,
            train=Training(**train, meta_batch=1),
        )
        return replace(
            self,
            row=recipe.backbone.name,
            column="pretraining",
            shape=Shape(0, 0, options.batch),
            recipe=recipe,
            episode_seed=0,
            validation_episodes=0,
            validate_every=options.iterations,
            episodes=0,
            code=code(recipe),
            choice={},
        )

    @property
    def training_shape(self) -> Shape:
        given = self.recipe.train.model_dump(include=set(asdict(self.shape)), exclude_none=True)
        return replace(self.shape, **given)

    @cached_property
    def options(self) -> dict[str, Any]:
        """All that the user chose. Names, titles, devices and workers are not among it."""
        return {
            "dataset": self.dataset,
            **asdict(self.shape),
            # Defaults are left out, so a release that adds a key does not disown stored cells.
            "recipe": self.recipe.model_dump(mode="json", exclude_defaults=True),
            "seed": self.seed,
            "episode_seed": self.episode_seed,
            "validation_episodes": self.validation_episodes,
            "validate_every": self.validate_every,
            "episodes": self.episodes,
        } | {
            name: value
            for name, value in (
                ("sources", [cell.identity for cell in self.sources]),
                ("search", [cell.identity for cell in self.search]),
                ("all_classes", self.all_classes),
            )
            if value
        }

    @cached_property
    def identity(self) -> str:
        """Shared by every record of this cell, whatever code and copy of the data made it."""
        return digest(self.options)

    def training_key(self, fingerprint: str) -> str:
        recipe = {k: v for k, v in self.options["recipe"].items() if k != "test_statistics"}
        options = self.options | {"recipe": recipe, "episodes": None}
        earlier = [cell.training_key(fingerprint) for cell in (*self.sources, *self.search)]
        return digest(options, fingerprint, self.code, RESULTS_VERSION, *earlier)

    def key(self, fingerprint: str) -> str:
        return digest(self.training_key(fingerprint), self.identity)
