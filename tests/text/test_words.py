import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.text.edits import find_phrases, insert_phrase, join_words, replace_words
from hiconcept_jax.text.keywords import stem
from hiconcept_jax.text.spellings import Spellings
from hiconcept_jax.text.words import split_words, terms, word_scores
from hiconcept_jax.trials.lexicon import Lexicon

THAI = "อาหารร้านนี้อร่อยมาก"
UNSPACED = [
    "อาหาร|ร้าน|นี้|อร่อย|มาก",
    "电影|非常|精彩|。",
    "𠮷|の|コーヒー|を|飲む",
    "「|レストラン|」|の|料理",
    "2024|年|的|电影",
    "ອາຫານ|ແຊບ|ຫຼາຍ",
    "ម្ហូប|នេះ|ឆ្ងាញ់|ណាស់",
    "ဒီ|အစားအစာ|က|အရမ်း|ကောင်း|တယ်",
]
SINGLE = (  # noqa: SIM905
    "<url> <user> <s> </s> <title> <extra_id_0> <|im_end|> <｜end▁of▁sentence｜> [TITLE] [SEP] "
    "[/INST] [unused1] @USER __url__ $T$ {{URL}} :( :-) ;) :D :'( :/ :))) <3 ^_^ -_- "
    "1/10 3.5 2024 10,000 12:30 $ € % !!! ?! ? !"
).split()


def words(text):
    return [word.text for word in split_words(text)]


@pytest.mark.parametrize("word", SINGLE)
def test_it_is_one_word_a_keyword_and_an_edit(word):
    text = f"read {word} now"
    assert words(text) == ["read", word, "now"]
    assert words(f"ดี{word}มาก") == ["ดี", word, "มาก"]
    assert list(Spellings([text]).shown.values()) == ["read", word, "now"]
    [places] = find_phrases(text, [word])
    assert replace_words(text, places) == "read now"
    assert insert_phrase("read now", Lexicon([text]).written(word), 1) == text


@pytest.mark.parametrize(
    "pieces",
    [
        "It's| |a| |well|-|made| |U.S.| |film|,| |I| |think|.|.|.",
        "he| |[|sic|]| |wrote| |me|@|home|.|com",
        "http|:|/|/|a|.|b| |C|:|\\| |note|:|(|see| |8|)| |Re|:|Do",
        "x|<|3| |and| |1| |<| |2|,| |3|.",
        "$|5| |or| |5|%",
    ],
)
def test_prose_holds_no_placeholder_or_emoticon(pieces):
    assert words(pieces.replace("|", "")) == pieces.replace("|", " ").split()


def test_layout_tags_are_markup_and_plain_punctuation_is_no_term():
    assert words("a<br /><br />:(<BR><i>b</i><p><a href='x'>c</a>") == ["a", ":(", "b", "c"]
    assert terms(', . ; : - " ( ) … 。 、 ___ * / \u200b') == []


@pytest.mark.parametrize("pieces", UNSPACED)
def test_unspaced_scripts_go_by_words_and_edits_add_no_space(pieces):
    text, rng = pieces.replace("|", ""), np.random.default_rng(0)
    found, lexicon = split_words(text), Lexicon([text])
    assert [text[word.start : word.end] for word in found] == pieces.split("|")
    assert join_words(words(text)) == text
    last = terms(text)[-1]
    for word in found:
        before, after = text[: word.start], text[word.end :]
        assert replace_words(text, [word]) == before + after
        assert replace_words(text, [word], [last]) == before + last + after
    for place in np.linspace(0, 1, 9):
        assert len(insert_phrase(text, last, place)) == len(text + last)
    assert " " not in lexicon.matched_phrase(text, {"2024"}, rng)


def test_an_edit_fuses_no_words():
    assert insert_phrase("iPhone很好", "new", 1) == "iPhone new很好"
    assert insert_phrase("a film", "电影", 1) == "a 电影 film"
    assert replace_words("only $5", split_words("only $5")[1:2], ["for"]) == "only for 5"


def test_a_phrase_is_found_however_it_is_split():
    text = "这家餐厅的菜很好吃"
    assert words(text)[-2:] == ["很好", "吃"]
    [places] = find_phrases(text, ["很 好吃"])
    assert replace_words(text, places) == "这家餐厅的菜"


def test_a_token_that_straddles_words_scores_each():
    offsets, scores = np.array([[0, 0], [0, 12], [12, 14], [14, 20]]), np.c_[[9.0, 1, 3, 2]]
    assert word_scores(split_words(THAI), offsets, scores)[:, 0].tolist() == [1, 1, 1, 3, 2]


@given(st.lists(st.sampled_from([*SINGLE, THAI, "𠮷", "é", "\u0301", " ", "a", "\ud83d"])))
def test_words_lie_in_order_and_lose_nothing(parts):
    text = "".join(parts)
    found = split_words(text)
    assert all(text[word.start : word.end] == word.text for word in found)
    assert "".join(words(text)).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("KIRIK KIRIK kırık Kırık", "kırık"),
        ("İYİ İYİ iyi İyi", "iyi"),
        ("İYİ", "İYİ"),
        ("STRASSE STRASSE Straße Straße Straße", "straße"),
        ("café café " + unicodedata.normalize("NFD", "café CAFÉ"), "café"),
        ("ΟΔΟΣ οδος", "οδος"),
        ("IT it It", "it"),
        ("IMDb", "imdb"),
        ("Don’t don't", "don't"),
        ("!!! !!! !!!!!", "!!!"),
    ],
)
def test_spellings_are_one_keyword(text, shown):
    assert list(Spellings([text]).shown.values()) == [shown]
    assert [word for found in find_phrases(text, [shown]) for word in found] == split_words(text)


def test_turkish_capitals_stay_if_no_lower_case_occurs():
    assert list(Spellings(["KIRIK kapı Geldi"]).shown.values()) == ["KIRIK", "kapı", "geldi"]


def test_controls_are_real_spellings_and_never_the_tested_words():
    lexicon, rng = Lexicon(["kırık KIRIK kırık ılık kapı [URL]"]), np.random.default_rng(0)
    drawn = {lexicon.matched_phrase("kırık", {"ılık", "[URL]"}, rng) for _ in range(20)}
    assert drawn == {"kapı"}


def test_numbers_are_no_forms_of_each_other():
    assert len({stem(number) for number in ("10", "100", "1000", "201", "2011")}) == 5


def test_english_does_not_load_the_dictionaries():
    code = (
        "import sys; from hiconcept_jax.text.words import split_words; split_words('a café'); "
        "sys.exit('icu4py' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
