import itertools

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.text import english
from hiconcept_jax.text.edits import links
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


def edited(edit, text, seed=0):
    return edit.apply(text, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("female", "male"),
    [
        ("I hope to see her again", "I hope to see him again"),
        ("I read her book", "I read his book"),
        ("The blame is hers", "The blame is his"),
        ("Hers is red, and hers alone.", "His is red, and his alone."),
        ("I love her very much", "I love him very much"),
        ("It is her very own", "It is his very own"),
        ('Her back hurts, says her "friend"', 'His back hurts, says his "friend"'),
        ("She met her in-laws in her first year", "He met his in-laws in his first year"),
        ("I told her I'm late", "I told him I'm late"),
        ("I like her\x1fDogs bark", "I like him\x1fDogs bark"),
        ("Ms. Lee and Ms Kim Park", "Mr. Lee and Mr Kim Park"),
        ("The Woman said so. My Mom too.", "The Man said so. My Dad too."),
    ],
)
def test_a_gender_swap_keeps_the_grammar(female, male):
    assert edited(Edit("male"), female) == male and edited(Edit("female"), male) == female


@pytest.mark.parametrize(
    "text",
    [
        *("MS Word took 20 ms. Then an MR scan", "It took 20ms", "No one is named here."),
        *("the Isle of Man", "Spider-Man met Lady Gaga on Father's Day", "Man of Steel"),
        *("he or she", "his/her seat", "Ladies and gentlemen"),
        *("They made her cry", "I gave her flowers", "I want her back", "I love her dearly."),
        *("I met her last week", "in his later work and her later work", "I want his US visa"),
    ],
)
def test_a_gender_swap_leaves_alone_what_it_could_break(text):
    assert edited(Edit("male"), text) == edited(Edit("female"), text) == text


LINKS = [
    *("https://Example.com/he/is?Film=her,India", "www.film.de/He", "bit.ly/Film", "film.com"),
    *("he.is+film@India.example", "@Film_man", "@he.is-film", "http://a.cn/电影/x"),
]
LINK_EDITS = [
    *EDITS,
    Edit("insert", ("不",)),
    Edit("delete", ("film", "he", "电影", ".")),
    Edit("swap", ("India", "is"), "Chad"),
]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("around", ["{}", "He saw ({}), a Film.", "Look,{}!", "电影{}很好"])
def test_no_edit_rewrites_a_link(link, around):
    for edit, seed in itertools.product(LINK_EDITS, range(12)):
        text = edited(edit, around.format(link), seed)
        assert link in [text[start:end] for start, end in links(text)], edit


@pytest.mark.parametrize(
    ("edit", "text", "expected"),
    [
        (Edit("upper"), "see a.com/x, ok", "SEE a.com/x, OK"),
        (Edit("upper"), "good.it was 3.5/5 @ home", "GOOD.IT WAS 3.5/5 @ HOME"),
        (Edit("no_punctuation"), "See http://a.de/x?y. Ok", "See http://a.de/x?y Ok"),
        (Edit("delete", ("@user",)), "hi @user there", "hi there"),
        (Edit("swap", ("a.com",), "b.org"), "at http://a.com/x", "at http://b.org/x"),
        (Edit("swap", ("mexico",), "peru"), "New Mexico", "New Peru"),
        (Edit("swap", ("park",), "road"), "St James Park", "St James Road"),
        (Edit("swap", ("Mexico",), "Peru"), "In Mexico I saw mexico", "In Peru I saw peru"),
        (Edit("swap", ("James",), "Mei"), "Hi James, Ann is James's", "Hi Mei, Ann is Mei's"),
        (Edit("swap", ("New York",), "Rome"), "New York's mayor", "Rome's mayor"),
        (Edit("swap", ("Jean-Luc",), "Ann"), "Ask for Jean-Luc.", "Ask for Ann."),
        (Edit("swap", ("王芳",), "李明"), "我认识王芳很久了", "我认识李明很久了"),
        (Edit("swap", ("Indian",), "German"), "An Indian, an Indian", "A German, a German"),
        (Edit("swap", ("German",), "Indian"), "Booked a German inn", "Booked an Indian inn"),
        (Edit("swap", ("bad",), "awful"), "A bad day IS A BAD DAY", "An awful day IS AN AWFUL DAY"),
        (Edit("swap", ("old",), "European"), "It is an old car", "It is a European car"),
        (Edit("swap", ("day",), "hour"), "in just a day", "in just an hour"),
        (Edit("swap", ("FBI",), "US"), "It is an FBI case", "It is a US case"),
        (Edit("swap", ("failed",), "ended"), "The plan A failed", "The plan A ended"),
        (Edit("swap", ("Madrid",), "Oviedo"), "Me voy a Madrid", "Me voy a Oviedo"),
    ],
)
def test_an_edit_changes_what_it_names_and_fits_the_article(edit, text, expected):
    assert edited(edit, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("New Mexico", "Air Canada lost it", "the Gulf of Mexico", "Mexico City's air"),
        *("St James Park", "at St. James", "James Bond", "Jean-Luc", "the New York Times"),
    ],
)
def test_a_name_is_not_swapped_inside_a_longer_one(text):
    assert (
        edited(Edit("swap", ("Mexico", "Canada", "James", "Jean", "New York"), "X"), text) == text
    )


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
