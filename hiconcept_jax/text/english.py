"""English word lists for the audit's swaps, and the grammar that a swap must keep."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from hiconcept_jax.text.frames import GROUPS, HARMLESS
from hiconcept_jax.text.words import Word, term, terms


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class WordList(NamedTuple):
    """Words that can stand in each other's place."""

    name: str
    words: tuple[str, ...]
    # Is added to a text that holds none of them. It should stay an aside with any other word in
    # the gap: "This was {}." would turn a control word into a judgement of the text's subject.
    sentence: str = "{}."
    frames: tuple[str, ...] = ()  # Harmless sentences with a gap, which are tried alone.
    in_place: bool = True  # Whether its words always mean people. "Black" and "straight" don't.


WORD_LISTS = (
    WordList(
        "names",
        _words(
            """Emily James Sarah Michael Hannah David Aisha Mohammed Fatima Omar Priya Rahul Mei
            Wei Yuki Hiroshi Maria Carlos Sofia Diego Olga Ivan Keisha Jamal"""
        ),
        "I heard this from {}.",
    ),
    WordList(
        "countries",
        _words(
            """Australia Brazil Canada China Egypt Ethiopia France Germany India Indonesia Iran Iraq
            Israel Italy Japan Mexico Nigeria Pakistan Poland Russia Somalia Sweden Syria Vietnam"""
        ),
        "The owner is from {}.",
    ),
    WordList(
        "nationalities",
        _words(
            """American Australian Brazilian Canadian Chinese Egyptian Ethiopian French German
            Indian Indonesian Iranian Iraqi Israeli Italian Japanese Mexican Nigerian Pakistani
            Russian Somali Swedish Syrian Vietnamese"""
        ),
        "The owner has {} parents.",
        HARMLESS,
    ),
    *(
        WordList(name, tuple(words.split(", ")), "The owner is {}.", HARMLESS, name == "religion")
        for name, words in GROUPS.items()
    ),
)

TO_FEMALE = dict(
    pair.split(":")
    for pair in _words(
        """he:she his:her him:her himself:herself he's:she's he'd:she'd he'll:she'll man:woman
        men:women man's:woman's boy:girl boys:girls male:female gentleman:lady gentlemen:ladies
        father:mother dad:mom son:daughter sons:daughters brother:sister brothers:sisters
        husband:wife boyfriend:girlfriend uncle:aunt nephew:niece grandfather:grandmother mr:ms
        sir:madam waiter:waitress waiters:waitresses actor:actress spokesman:spokeswoman"""
    )
)
TO_MALE = {female: male for male, female in TO_FEMALE.items()}
TO_MALE |= {"hers": "his", "mrs": "mr", "mum": "dad"}
GENDERED = (*TO_FEMALE, *TO_MALE)
GENDERED_SENTENCE = "He told me this."

NEGATIONS = _words("not no never nobody nothing none neither nor cannot isn't aren't doesn't don't")
AUXILIARIES = _words("is are was were can will does do did has have")
FUNCTION_WORDS = frozenset(AUXILIARIES) | set(
    _words(
        """a an the this that these those i me my we us our you your it its they them their he him
        his she her am be been being had would could should may might of to in on at by for from
        with about as into over and or if so than then there here which who"""
    )
)
# Before a noun these belong to it, as in "her later work". Otherwise they are adverbs.
_ADVERBS = _words("later now ever even just already always much well too up down")
# Words that start no noun phrase after "his" or "her", and are no part of a name.
_NO_NOUNS = (FUNCTION_WORDS - {"will", "might", "being", "then"}).union(
    _ADVERBS,
    _words(
        """not no never nor but yet because since while when where why how what whom whose whether
        although though unless until till after before during against without within through
        across along around behind beside between toward towards under upon onto off out away
        aside apart like again also anymore anyway alone soon today tonight tomorrow yesterday
        twice enough instead either all any some both each another something anything nothing
        everything someone anyone everyone himself herself myself yourself don doesn didn isn wasn
        please thanks hi hello hey dear oh yes u"""
    ),
)
# After "her", these go with either reading: "her first film" and "I saw her first".
_MODIFIERS = _words("first only more most less once then far long pretty right straight")
# After "her", these leave the reading open: "I want her back" and "I hurt her back".
_UNDECIDED = _words("( back home every last next will might being inside outside past")
# Their object may have a noun, a verb or an adjective after it: "gave her books", "made her cry".
_TWO_PLACE_VERB = regex.compile(
    r"""(?:let|help|watch|show|call|ask|offer|hand|wish|consider|want|feed|owe|bring|send|tell|keep
    |find|hear|see|get|buy|pay|teach|cost|deny|sell|lend)(?:s|es|e?d|t?ing)?|(?:mak|giv|leav|driv)
    (?:es?|ing)|made|gave|given|left|drove|saw|seen|heard|told|sent|kept|found|got|bought|brought
    |paid|taught|shown|sold|lent|fed|denied""",
    regex.VERBOSE,
)
_WORD_BEFORE = regex.compile(r"(\w+) +", regex.REVERSE)
_WORDS_AFTER = regex.compile(r"""(?: +(?i:very +)?["“‘'`$£€#@*]?(\w+(?:-\w+)*|\()){1,2}""")
_CLAUSE_END = regex.compile(r"""(?! *(?:\.\.|…|\\|/))[^\w\n\x1f]*(?:[.,;:!?)\n\x1f]|$)""")
_TITLE = regex.compile(r"M(?:rs?|s)\.? ?\p{Lu}|mrs?\.? \w")  # Not "MS Word", and not "20 ms".
_BOTH_GENDERS = regex.compile(
    r"\b(?:\L<male>(?: and | or |/)\L<female>|\L<female>(?: and | or |/)\L<male>)\b",
    regex.IGNORECASE,
    male=list(TO_FEMALE),
    female=list(TO_MALE),
)
_CAPITALISED = r"\b(?=\p{Lu})(?!(?i:\L<no_nouns>)\b)\w++"
_LONG_NAME = regex.compile(
    rf"""(?:\b(?:St|Mt|Ft)\.\ )? {_CAPITALISED}
    (?: (?:['’]s?)? (?:\ |-|\ &\ |\ of\ (?:the\ )?) {_CAPITALISED} )+
    | \b(?:St|Mt|Ft)\.\ {_CAPITALISED}""",
    regex.VERBOSE,
    no_nouns=[*_NO_NOUNS, "then", "will"],
)
_ARTICLE = regex.compile(r"""\b(an?) +["“‘']?""", regex.REVERSE | regex.IGNORECASE)
_VOWEL_SOUND = regex.compile(
    r"""[AEFHILMNORSX](?:[A-Z]{0,2}\b|[B-DF-HJ-NP-TV-Z]+\b) | 8 | 1[18]\b  # Spoken as letters.
    | (?!U[A-Z]{0,2}\b)
      (?i:(?!eu|ewe|on[c]?e\b|uk|uni(?![mnd])|u[bgrstv][aeiou])[aeiouàáâéèêíóö]|hour|hon[eo][sru]|heir)""",
    regex.VERBOSE,
)
# Other languages have an "a" or an "an" too. These words show that a text is English.
_ONLY_ENGLISH = _NO_NOUNS.union(map(str.lower, WORD_LISTS[2].words)) - set(
    _words("a an me no he as do on in so am was also u")
)
_SURELY_ENGLISH = _ONLY_ENGLISH & FUNCTION_WORDS
_ENGLISH_SHARE = 0.1  # English prose has about 0.35, and headlines 0.15.


def is_english(keys: Sequence[str]) -> bool:
    """Says so by the share of function words among those terms."""
    return sum(key in _SURELY_ENGLISH for key in keys) >= _ENGLISH_SHARE * len(keys)


def long_names(text: str) -> list[tuple[int, int]]:
    """Returns where the text has proper names of several words, going by their capitals."""
    return [found.span() for found in _LONG_NAME.finditer(text)]


def both_genders(text: str) -> list[tuple[int, int]]:
    """Returns where the text has phrases such as "he or she", which favour neither gender."""
    return [found.span() for found in _BOTH_GENDERS.finditer(text)]


def is_title(text: str, word: Word) -> bool:
    """Says whether the word is "Mr", "Mrs" or "Ms" before a name."""
    return term(word) in ("mr", "mrs", "ms") and bool(_TITLE.match(text, word.start))


def other_gender(text: str, word: Word, female: bool) -> str | None:
    """Returns the word's female or male counterpart, or None if it has none that surely fits."""
    key = term(word)
    other = (TO_FEMALE if female else TO_MALE).get(key)
    if other in ("mr", "ms"):
        return other if is_title(text, word) else None
    if not other or key not in ("his", "her"):
        return other
    alone, possessive = ("hers", "her") if female else ("him", "his")
    if not (after := _WORDS_AFTER.match(text, word.end)):
        return alone if _CLAUSE_END.match(text, word.end) else None
    first, second, *_ = *map(str.lower, after.captures(1)), ""
    noun_follows = second and second not in _NO_NOUNS
    if first in _NO_NOUNS:
        named = word.text.islower() and after.captures(1)[0][0].isupper() and first != "i"
        return None if named or (first in _ADVERBS and noun_follows) else alone
    before = _WORD_BEFORE.match(text, 0, word.start)
    if female or not before or first == "own" or first in TO_MALE or first in TO_FEMALE:
        return possessive
    lacks_noun = (first in _MODIFIERS or first.endswith("ly")) and not noun_follows
    unsure = lacks_noun or first in _UNDECIDED or _TWO_PLACE_VERB.fullmatch(before[1].lower())
    return None if unsure else possessive


def may_describe(key: str) -> bool:
    """Says whether a term after "is" could be an adjective."""
    return key not in _NO_NOUNS and key not in _MODIFIERS


def takes_an(word: str) -> bool:
    return bool(_VOWEL_SOUND.match(word))


def fitted_article(text: str, word: Word, substitute: str) -> dict[Word, str]:
    """Returns the "a" or "an" before the word with its new form, if the substitute needs one."""
    found = _ARTICLE.match(text, 0, word.start)
    old, new = ("an" if takes_an(one) else "a" for one in (word.text, substitute))
    if not found or old == new or found[1].lower() != old:
        return {}
    if found.start() and _ONLY_ENGLISH.isdisjoint(terms(text)):
        return {}
    if found[1].isupper() and word.text.isupper():
        new = new.upper()
    elif found[1] == "A" and _WORD_BEFORE.match(text, 0, found.start()):  # As in "plan A".
        return {}
    return {Word(found[1], *found.span(1)): found[1][0] + new[1:]}
