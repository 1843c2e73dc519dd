"""Settings under `scores.` and `compare.`."""

import dataclasses

from hiconcept_jax.core.errors import require


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    # Masks for the concepts' Shapley values, which are exact from 2^K on. 0: none.
    # -1: 1,024 where ψ is one linear layer, and none where it costs more.
    shapley_masks: int = -1
    coherence: bool = True
    text_edits: bool = False  # In compare: also test each fit as verify does.

    def __post_init__(self) -> None:
        require(-1 <= self.shapley_masks <= 2**16, "scores.shapley_masks must be from -1 to 65536.")


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    methods: tuple[str, ...] = ("hiconcept", "conceptshap", "pca", "kmeans", "tcvae", "random")
    seeds: tuple[str, ...] = ("0", "1", "2")
    sweep: str = ""  # A setting's key, to run at each of `values`.
    values: tuple[str, ...] = ()
    # Further cases, each "KEY=VALUE" or several joined by ";". "" is the unchanged case.
    variants: tuple[str, ...] = ()
    # Other configs to run in this one's place. Whatever this one changes applies to each.
    configs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.methods and self.seeds, "compare.methods and compare.seeds may not be empty.")
        require(
            bool(self.sweep) == bool(self.values),
            "Set compare.sweep and compare.values together, such as concepts.count and 5,10,20.",
        )
