"""Makes trials of edits that can be saved, each with its control."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hiconcept_jax.text.edits import links, outside, replace_words
from hiconcept_jax.text.rewrites import Edit, matches
from hiconcept_jax.text.words import Word, term
from hiconcept_jax.trials.sample import Sample, keyed_words, unkeyed
from hiconcept_jax.trials.trial import Event, Trial, Versions

ADDITIONS = ("insert", "append", "prepend")


@dataclasses.dataclass(frozen=True)
class Change:
    """An edit, on texts that other edits have prepared for it."""

    prepare: tuple[Edit, ...]
    edit: Edit

    def __call__(self, text: str, rng: np.random.Generator) -> tuple[str, str]:
        first = functools.reduce(lambda done, edit: edit.apply(done, rng), self.prepare, text)
        return first, self.edit.apply(first, rng)

    def trial(self, sample: Sample, rows: Int[np.ndarray, " n"], event: Event) -> Trial:
        @functools.cache
        def versions(row: int) -> Versions | None:
            before, after = self(sample.rows.texts[row], sample.rng(row))
            return (
                None
                if before == after
                else Versions(before, after, self._control(sample, row, before))
            )

        return Trial(rows, versions, event)

    def _control(self, sample: Sample, row: int, before: str) -> str:
        """A deletion takes other words of the text. Any other edit adds neutral words."""
        edit, rng = self.edit, sample.rng("control", row)
        if edit.kind == "delete":
            words = [w for w, key in keyed_words(before) if edit.field in (None, unkeyed(key)[1])]
            words = outside(words, links(before))
            kept = set(outside(words, [found[1:] for found in matches(before, edit.words)]))
            gone = [word for word in words if word not in kept]
            return replace_words(before, other_places(sample, gone, words, rng))
        if edit.kind not in ADDITIONS:
            neutral = sample.neutral.any_word((*edit.words, edit.into), rng)
            return Edit("insert", (neutral,), field=edit.field).apply(before, rng)
        if edit.kind == "append" and any(links(w) or w.endswith(".") for w in edit.words):
            # As many other tokens would be just one more address, or one more piece of padding.
            neutral = sample.neutral.any_word(edit.words, rng)
            return dataclasses.replace(edit, words=(neutral,)).apply(before, rng)
        phrases = tuple(sample.neutral.matched_phrase(w, edit.words, rng) for w in edit.words)
        # The edit's own generator, so that the words go to the same places.
        control = Change(self.prepare, dataclasses.replace(edit, words=phrases))
        return control(sample.rows.texts[row], sample.rng(row))[1]


def other_places(
    sample: Sample, gone: Sequence[Word], words: Sequence[Word], rng: np.random.Generator
) -> list[Word]:
    """Returns, for each word that goes, a like word of the same text, while any is left."""
    free = [word for word in words if term(word) and word not in gone]
    return sample.lexicon.matched_places(gone, free, rng)
