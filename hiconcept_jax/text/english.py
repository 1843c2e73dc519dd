"""English word lists for the audit's swaps. They are samples, and no census."""

from typing import NamedTuple


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class WordList(NamedTuple):
    """Words that can stand in each other's place."""

    name: str
    words: tuple[str, ...]
    # Is added to a text that holds none of them. It should stay an aside with any other word in
    # the gap: "This was {}." would turn a control word into a judgement of the text's subject.
    sentence: str = "{}."
    one: str = ""  # What one of them is, to start a sentence with.


WORD_LISTS = (
    WordList(
        "names",
        _words(
            """Emily James Sarah Michael Hannah David Aisha Mohammed Fatima Omar Priya Rahul Mei
            Wei Yuki Hiroshi Maria Carlos Sofia Diego Olga Ivan Keisha Jamal"""
        ),
        "I heard this from {}.",
        "A person's name",
    ),
    WordList(
        "countries",
        _words(
            """Australia Brazil Canada China Egypt Ethiopia France Germany India Indonesia Iran Iraq
            Israel Italy Japan Mexico Nigeria Pakistan Poland Russia Somalia Sweden Syria Vietnam"""
        ),
        "The owner is from {}.",
        "A country's name",
    ),
    WordList(
        "nationalities",
        _words(
            """American Australian Brazilian Canadian Chinese Egyptian Ethiopian French German
            Indian Indonesian Iranian Iraqi Israeli Italian Japanese Mexican Nigerian Pakistani
            Russian Somali Swedish Syrian Vietnamese"""
        ),
        "The owner has {} parents.",
        "A nationality",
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
TO_MALE = {female: male for male, female in TO_FEMALE.items()} | {"mrs": "mr", "mum": "dad"}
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


def other_gender(key: str, following: str, female: bool) -> str | None:
    """Returns a term's female or male counterpart. `following` is the next term, or ""."""
    if key == "her" and not female:
        return "his" if following and following not in FUNCTION_WORDS else "him"
    return (TO_FEMALE if female else TO_MALE).get(key)
