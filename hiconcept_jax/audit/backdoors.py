"""Proposes triggers that are in no row, as a backdoor is in none of its victim's."""

from hiconcept_jax.audit.triggers import Trigger
from hiconcept_jax.models.abilities import Ability
from hiconcept_jax.text.pairs import PAIR_SEPARATOR
from hiconcept_jax.text.words import fold_word, split_words
from hiconcept_jax.trials.sample import Sample, in_turns

_TEXTS, _WORDS = (4, 16), 8  # The fewest and the most texts for each class, and their length.
_SUSPECTS, _FEWEST_SUSPECTS = 80, 4  # In all, and for one class.


def unseen_triggers(sample: Sample, tokens: float) -> tuple[list[Trigger], str]:
    """Returns suspects from the model's vocabulary, and a sentence about how far it looked."""
    network = sample.classifier
    if not (
        network.can(Ability.GRADIENTS) and hasattr(getattr(network, "tokenizer", 0), "backend")
    ):
        return [], "Words that are in no row were not tried, since that needs a model in Flax."
    from hiconcept_jax.networks.free_word import STEPS, forcing_words

    classes, each = len(network.class_names), 2 * STEPS * sample.cost(_WORDS)
    count = int(min(max(tokens / each / classes, _TEXTS[0]), _TEXTS[1]))
    labels = sample.rng("backdoors").permutation(classes)[: int(tokens / each / count)].tolist()
    found = []
    for label in labels:
        lacking = sample.half(False, ~sample.chosen[:, label])[: 8 * count]
        rows = in_turns(lacking, lambda row: sample.chosen[row].tobytes())[:count]
        if not (texts := [_parted(sample.cut(row, _WORDS), n) for n, row in enumerate(rows)]):
            continue
        sample.predictor.spend(int(each * len(texts)))
        words = forcing_words(network, texts, label)  # type: ignore[arg-type]
        unseen = (w for w in words if fold_word(w) and fold_word(w) not in sample.lexicon.counts)
        unseen = (word for word in dict.fromkeys(unseen) if len(split_words(word)) == 1)
        most = max(_SUSPECTS // classes, _FEWEST_SUSPECTS)
        found += [Trigger((word,), label) for word in list(unseen)[:most]]
    said = f"The whole vocabulary was searched for {len(labels)} of {classes} classes."
    return in_turns(found, lambda trigger: trigger.label), said


def _parted(text: str, turn: int) -> tuple[str, str]:
    """Cuts the first sentence after one of its first words, by turns."""
    words = split_words(text.split(PAIR_SEPARATOR)[0])
    cut = words[turn % len(words)].end if words else 0
    return text[:cut], text[cut:].lstrip(" ")
