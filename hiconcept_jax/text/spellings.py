"""How a collection of texts spells each of its terms."""

import collections
from collections.abc import Iterable

from hiconcept_jax.text.words import fold_word, lower_case, split_words

_TURKISH_SHARE = 0.02  # Texts count as Turkish if this share of their words holds "ı" or "İ".


class Spellings:
    """For each term of the texts: its count, its usual spelling, and the one to show."""

    def __init__(self, texts: Iterable[str]) -> None:
        forms = collections.Counter(word.text for text in texts for word in split_words(text))
        self.counts: collections.Counter[str] = collections.Counter()
        self.usual: dict[str, str] = {}
        small: dict[str, str] = {}
        for form, count in forms.most_common():
            if key := fold_word(form):
                self.counts[key] += count
                self.usual.setdefault(key, form)
                if form == form.lower():
                    small.setdefault(key, form)
        turkish = sum(count for form, count in forms.items() if "ı" in form or "İ" in form)
        # Lower case would misspell a word with one of these capitals: "KIRIK" is not "kirik".
        unsafe = set("Iİ" if turkish > _TURKISH_SHARE * forms.total() else "İ")
        chosen = self.usual | small
        self.shown = {
            key: form if unsafe & set(form) else lower_case(form) for key, form in chosen.items()
        }
