"""The passage splitter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiconcept_jax.text.passages import passage_numbers, split_passages
from hiconcept_jax.text.words import split_words


@pytest.mark.parametrize(
    "cut",
    [
        "Great!| We came back,| and they knew us.",
        "The food was good| but the wait was long.",
        "The food was good| and the service was slow.",
        "We had fish and chips, salad and a well-made tea.",
        'He said "no."| Then Mr. J. Li left (sadly).| Fine!!',
        "A fine cast -| a dull plot;| no ending",
        "It costs 3.5 dollars at www.a.com/b.c in the U.S. today",
        "nothing but",
        "菜很好吃，|但是服务太慢了。|不会再来！",
        "อาหารอร่อยมาก| แต่บริการช้ามาก",
        "खाना अच्छा था।| सेवा धीमी थी।",
        "هل الطعام جيد؟| لا أعرف",
        "a premise|\x1fa hypothesis",
        "one line|\nanother",
    ],
)
def test_where_a_text_is_cut(cut):
    assert split_passages(cut.replace("|", "")) == [part.strip() for part in cut.split("|")]


def test_a_text_without_punctuation_is_still_cut():
    assert [len(own.split()) for own in split_passages("word " * 200)] == [50] * 4


@given(st.text(' .,;!-\n"aI。好') | st.text())
def test_every_word_lies_in_one_passage_and_passages_are_in_order(text):
    numbers = passage_numbers(text, words := split_words(text))
    assert len(numbers) == len(words) and set(np.diff(numbers, prepend=0)) <= {0, 1}
