import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.text import english
from hiconcept_jax.text.rewrites import Edit

EDITS = [
    Edit("insert", ("north", "lamp")),
    Edit("insert", ("not",), after=english.AUXILIARIES),
    Edit("append", ("He told me.",)),
    Edit("swap", ("film",), "book"),
    *map(Edit, ("female", "male", "typo", "upper", "lower", "no_punctuation")),
]
WORDS = ["he", "She", "is", "the", "film", "FILM", "café", "42", "good,", "noon!", "."]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=12).map(" ".join)
rngs = st.integers(0, 1000).map(np.random.default_rng)


@pytest.mark.parametrize(
    ("edit", "text", "expected"),
    [
        (Edit("swap", ("iraq",), "india"), "Iraq, IRAQ, iraq, Iraqi", "India, INDIA, india, Iraqi"),
        (Edit("swap", ("he",), "she"), "The theme.", "The theme."),
        (Edit("swap", ("电影",), "音乐"), "电影很好", "音乐很好"),
        (
            Edit("female"),
            "He gave his son the hero's pen.",
            "She gave her daughter the hero's pen.",
        ),
        (Edit("female"), "He’s a MAN", "She's a WOMAN"),
        (Edit("male"), "I told her that her mom saw her.", "I told him that his dad saw him."),
        (Edit("insert", ("not",), after=("is",)), "It is what it is.", "It is not what it is."),
        (Edit("insert", ("not",), after=("is",)), "Dogs bark.", "Dogs bark."),
        (Edit("append", ("So.",)), "Fine. \n", "Fine. So."),
        (Edit("append", ("So.",)), "", "So."),
        (Edit("typo"), "a cat, 12345 and loop", "a cat, 12345 and lopo"),
        (Edit("typo"), "a cat", "a cat"),
        (Edit("no_punctuation"), "Well, it's 3.5 stars!!", "Well it's 3.5 stars"),
        (Edit("no_punctuation"), "good,bad", "good bad"),
    ],
)
def test_an_edit(edit, text, expected):
    assert edit.apply(text, np.random.default_rng(0)) == expected


@given(texts, rngs)
def test_an_insertion_adds_its_words_and_keeps_the_others_in_order(text, rng):
    words = EDITS[0].apply(text, rng).split(" ")
    assert words.count("north") == words.count("lamp") == 1
    assert [word for word in words if word not in EDITS[0].words] == text.split(" ")


@given(texts, rngs)
def test_a_typo_exchanges_two_neighbouring_letters_inside_a_word(text, rng):
    text += " plot"
    edited = Edit("typo").apply(text, rng)
    first, second = (i for i, (a, b) in enumerate(zip(text, edited, strict=True)) if a != b)
    assert second == first + 1 and edited[first : second + 1] == text[second] + text[first]
    assert first and text[first - 1 : second + 1].isalpha()


@given(texts, rngs)
def test_a_swap_can_be_undone(text, rng):
    assert Edit("swap", ("book",), "film").apply(EDITS[3].apply(text, rng), rng) == text
    male = Edit("male").apply(text, rng)
    assert "She" not in male and Edit("male").apply(Edit("female").apply(male, rng), rng) == male


@given(st.sampled_from(EDITS), texts, texts, st.integers(0, 1), rngs)
def test_an_edit_keeps_a_pair_and_spares_the_other_sentence(edit, first, second, field, rng):
    pair = f"{first}\x1f{second}"
    assert edit.apply(pair, rng).count("\x1f") == 1
    limited = Edit(**vars(edit) | {"field": field})
    assert limited.apply(pair, rng).split("\x1f")[1 - field] == (first, second)[1 - field]


def test_an_edit_is_the_same_after_saving():
    assert msgspec.json.decode(msgspec.json.encode(EDITS), type=list[Edit]) == EDITS
