"""What differs between writing systems: spaces between words, and the direction of a line."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable

# These are character classes for the `regex` module, under its V1 flag.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ーｰﾞﾟ〆"
UNSPACED_LETTER = rf"[\w&&[{_UNSPACED_SCRIPTS}]]"
SPACED_LETTER = rf"[\w--[{_UNSPACED_SCRIPTS}]]"
# With the full-width punctuation of Chinese and Japanese, which brings its own room.
UNSPACED = rf"[{_UNSPACED_SCRIPTS}\u3001-\u301f・！（），：；？]"


def unspaced_spans(run: str) -> Iterable[tuple[int, int]]:
    """Returns where the words of a run of unspaced letters lie, by ICU's dictionaries."""
    from icu4py.breakers import WordBreaker  # It is large, and most texts never need it.

    # Its own offsets count UTF-16 units, of which a rare Chinese character has two.
    return itertools.pairwise(itertools.accumulate(map(len, WordBreaker(run, "")), initial=0))


def direction(words: Iterable[str]) -> str:
    """Returns "rtl" if most words run from right to left, and otherwise "ltr".

    Browsers go by the first letter alone, which a leading name or `@USER` would mislead.
    """
    kinds = collections.Counter(unicodedata.bidirectional(word[0]) for word in words)
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"
