"""Concepts and the accounts, on models whose true reasons are known."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import hiconcept_jax as hc
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.account import account_for_data
from hiconcept_jax.explain.finder import find_concepts
from hiconcept_jax.explain.fitted.report_content import parts_of
from hiconcept_jax.explain.relevance import WordRelevance, word_relevance
from hiconcept_jax.explain.shares import NO_CONCEPT
from hiconcept_jax.explain.text_account import account_for_texts
from hiconcept_jax.explain.units import Unit
from hiconcept_jax.report.waterfall import shaded, steps
from hiconcept_jax.text.pairs import join_pair
from hiconcept_jax.text.words import split_words

WEIGHTS = {"good": 2.0, "great": 3.0, "bad": -2.0, "awful": -3.0}
FILLER = ["the", "a", "film", "was", "plot", "and", "of", "it"]
BIAS = 0.25


def texts(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        " ".join(rng.permutation([*rng.choice(FILLER, 8), *rng.choice(list(WEIGHTS), 1 + n % 2)]))
        for n in range(count)
    ]


def logit(text):
    return BIAS + sum(WEIGHTS.get(word.text, 0) for word in split_words(text))


def additive(batch):
    return softmax([[0, logit(text)] for text in batch], axis=1)


def opened(function, names=("no", "yes"), **options):
    return hc.load_explainer(model=function, class_names=names, **options).classifier


def accounted(classifier, count=2, found=None, unit=Unit.WORD, encode=None):
    found = found or word_relevance(classifier, texts(120))
    first = 2 * len(found) // 3
    concepts = find_concepts(found[:first], classifier.output, unit, count, 0, encode)
    rows = np.arange(len(found))
    return concepts, account_for_data(
        classifier, concepts, found[:first], found[first:], rows, encode
    )[0]


def test_an_additive_model_gets_its_own_words_back():
    concepts, account = accounted(opened(additive))
    by_class = {concept.pushes_toward: concept for concept in account.concepts}
    assert set(by_class["yes"].keywords) == {"great", "good"}
    assert set(by_class["no"].keywords) == {"awful", "bad"}
    reach = np.mean([bool({"good", "great"} & set(text.split())) for text in texts(120)])
    assert by_class["yes"].reach == pytest.approx(reach)
    assert by_class["yes"].direction == pytest.approx(1, abs=1e-3)
    proof = account.account
    assert proof.covered == pytest.approx(1, abs=1e-3) and proof.words < 0.2 and proof.borne_out
    assert sum(concept.share for concept in account.concepts) == pytest.approx(proof.covered)
    assert {word.word for word in account.words[:4]} == set(WEIGHTS)
    assert [set(own.words[:2]) for own in account.classes] == [{"awful", "bad"}, {"great", "good"}]

    def flips(text):  # By hand: delete the words that support the prediction.
        kept = [w for w in text.split() if WEIGHTS.get(w, 0) * logit(text) <= 0]
        return logit(" ".join(kept)) * logit(text) < 0

    assert proof.flip_rate == pytest.approx(np.mean(list(map(flips, texts(120)[80:]))))
    assert concepts.pushes["great"] > (1, 3) and concepts.pushes["bad"][0] == 0
    assert concepts.pushes["the"][1] < 0.1


def test_a_texts_parts_add_up_and_its_deletions_are_real():
    classifier = opened(additive)
    concepts, account = accounted(classifier)
    found = word_relevance(classifier, ["A great, great film. It was bad.", "", "…"])
    one, *empty = account_for_texts(classifier, concepts, account.names, found)
    assert (one.toward, one.against, one.margin) == ("yes", "no", pytest.approx(4.25, abs=1e-3))
    assert [(part.words, part.flips) for part in one.concepts] == [([1, 3], True), ([8], False)]
    assert [part.measured for part in one.concepts] == pytest.approx([6, -2], abs=1e-3)
    assert [part.contribution for part in one.concepts] == pytest.approx([6, -2], rel=0.1)
    assert not one.notes and all("baseline" in own.notes[0] for own in empty)
    for own in (one, *empty):
        parts = own.baseline + own.remainder + sum(part.contribution for part in own.concepts)
        assert parts == pytest.approx(own.margin)
        *drawn, last = steps(own)
        assert sum(step.value for step in drawn) == pytest.approx(last.value)
        assert all(0 <= step.left <= step.right <= 1 for step in drawn)
        assert "".join(piece for piece, _ in shaded(own)) == own.text
    assert {piece: level for piece, level in shaded(one) if level} == {"great": 3, "bad": -2}


def test_a_model_that_ignores_the_words_has_no_concepts():
    _, account = accounted(opened(lambda batch: [[0.3, 0.7]] * len(batch)))
    assert not account.concepts and not account.words and not account.account.borne_out


def test_false_relevance_is_not_borne_out():
    classifier, rng = opened(additive), np.random.default_rng(0)
    found = word_relevance(classifier, texts(120))
    noise = [one._replace(scores=rng.normal(size=len(one.words))) for one in found]
    assert not accounted(classifier, 6, noise)[1].account.borne_out


def test_a_regression_flips_at_its_median():
    classifier = opened(lambda batch: [10 + logit(t) for t in batch], None, output="regression")
    _, account = accounted(classifier)
    assert account.middle == pytest.approx(np.median([10 + logit(t) for t in texts(80)]), abs=1e-3)
    assert {c.pushes_toward: set(c.keywords) for c in account.concepts} == {
        "higher": {"great", "good"},
        "lower": {"awful", "bad"},
    }
    assert [np.sign(WEIGHTS[own.words[0]]) for own in account.classes] == [-1, 1]
    assert account.account.flip_rate > account.account.control_flip_rate


def test_each_label_of_a_multi_label_model_has_its_own_words():
    def labels(batch):
        return expit([[4 * (w in t.split()) - 2 for w in ("good", "awful")] for t in batch])

    _, account = accounted(opened(labels, ("praise", "scorn"), output="multi_label"))
    assert {c.pushes_toward: c.keywords for c in account.concepts} == {
        "praise": ["good"],
        "scorn": ["awful"],
    }
    assert [own.words for own in account.classes] == [["good"], ["awful"]]


TOPICS = [("rain", "snow", "hail"), ("cat", "dog", "hen"), ("best", "finest"), ("worst", "poorest")]
DIRECTIONS = np.random.default_rng(0).normal(size=(5, 24))[[0, 1, 2, 2, 4]]  # Antonyms share one.


def planted(text, rng, lean=1.0):
    words = split_words(text)
    topic = [
        next((n for n, own in enumerate(TOPICS) if w.text.rstrip("s") in own), 4) for w in words
    ]
    true = np.array([1, 1, 1, -1, 0])[topic] * rng.uniform(1, 2, len(words))
    sign = 1 if true.sum() > 0 else -1
    return WordRelevance(
        text,
        words,
        read=np.ones(len(words), bool),
        tokens=np.ones(len(words), int),
        scores=sign * true * np.where(true > 0, lean, 1),
        states=DIRECTIONS[topic] + 0.2 * rng.normal(size=(len(words), 24)),
        margin=abs(true.sum()),
        classes=(1, 0) if sign > 0 else (0, 1),
        probabilities=np.array([0.5, 0.5]),
        decisions=np.array([int(sign > 0)]),
    )


def sentences(rng, count=200):
    strong = [word for topic in TOPICS for word in topic]
    return [" ".join([*rng.choice(strong, 3), *rng.choice(FILLER, 4)]) for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_states_part_topics_and_pushes_part_antonyms(seed):
    rng = np.random.default_rng(seed)
    concepts = find_concepts(
        [planted(t, rng) for t in sentences(rng)], Output.SOFTMAX, Unit.WORD, 4
    )
    ids = [{concepts.lexicon[0][word] for word in topic} for topic in TOPICS]
    assert sorted(map(tuple, ids)) == [(0,), (1,), (2,), (3,)]
    members = concepts.members([planted("the cats , snow", rng)])[0].tolist()  # "cats" is new.
    assert members == [NO_CONCEPT, *ids[1], NO_CONCEPT, *ids[0]]


def test_relevance_that_leans_to_one_class_is_set_straight():
    rng = np.random.default_rng(0)
    found = [planted(text, rng, lean=3) for text in sentences(rng, 1000)]
    gains = find_concepts(found, Output.SOFTMAX, Unit.WORD, 4).gains
    assert gains[:2] == pytest.approx([1, 1 / 3], rel=0.15)


def test_each_sentence_of_a_pair_has_concepts_of_its_own():
    rng = np.random.default_rng(0)
    pairs = map(join_pair, sentences(rng), sentences(rng))
    concepts = find_concepts([planted(text, rng) for text in pairs], Output.SOFTMAX, Unit.WORD, 8)
    members = concepts.members([planted(join_pair("rain cats", "rain cats"), rng)])[0]
    assert len(set(members)) == 4 and [concepts.fields[i] for i in members] == [0, 0, 1, 1]


def test_a_concept_is_made_of_what_rises_with_it_and_of_nothing_by_chance():
    rng = np.random.default_rng(0)
    shares, noise = rng.random((150, 32)), rng.normal(size=(40, 150))
    assert [i for i, _ in parts_of(2 * shares[:, 5] + shares[:, 9] - shares[:, 3], shares)] == [
        5,
        9,
    ]
    assert sum(bool(parts_of(own, shares)) for own in noise) <= 3


CLAIMS = {  # What each adds to the log-odds. The weather's two never move the model.
    ("food", "tasty"): 2.0,
    ("food", "stale"): -2.0,
    ("staff", "kind"): 1.0,
    ("staff", "rude"): -3.0,
    ("sky", "blue"): 0.0,
    ("sky", "grey"): 0.0,
}
AXES = [*dict.fromkeys(word for claim in CLAIMS for word in claim), "7"]


def reviews(count=240):
    """Each says something of the food, the staff and the sky. Some claims hold a number."""
    rng, claims = np.random.default_rng(0), list(CLAIMS)

    def passage(topic):
        subject, verdict = claims[2 * topic + rng.integers(2)]
        extra = rng.choice(["7", *FILLER], 2)
        return f"The {subject} was {verdict} {' '.join(extra)}."

    return [" ".join(map(passage, rng.permutation(3))) for _ in range(count)]


def by_claims(batch):
    return softmax([[0, sum(v * (c[1] in t) for c, v in CLAIMS.items())] for t in batch], axis=1)


def by_subject(passages):
    return np.array(
        [[(3 if w in ("food", "staff", "sky") else 1) * (w in p) for w in AXES] for p in passages]
    )


def of_passages(function, encode=by_subject):
    classifier = opened(function)
    found = word_relevance(classifier, reviews())
    assert Unit.suiting(found) is Unit.PASSAGE
    return accounted(classifier, 40, found, Unit.PASSAGE, encode)


def test_a_passage_that_waters_down_every_prediction_speaks_for_no_class():
    weights = {"tasty": 4, "stale": -4, "kind": 2, "rude": -2}

    def averaging(batch):
        odds = [sum(v * (word in t) for word, v in weights.items()) for t in batch]
        return softmax([[0, o / (1 + ("sky" in t))] for o, t in zip(odds, batch, strict=True)], 1)

    concepts = of_passages(averaging)[1].concepts
    neutral = [concept for concept in concepts if "sky" in concept.title]
    assert {(concept.pushes_toward, concept.status) for concept in neutral} == {(None, "ruled_out")}
    assert all(concept.shift < 0 for concept in neutral)
    claims = {word: "yes" if value > 0 else "no" for word, value in weights.items()}
    assert {c.keywords[0]: c.pushes_toward for c in concepts if c not in neutral} == claims


def test_passages_form_claims_whose_shifts_are_the_models_own():
    concepts, account = of_passages(by_claims)
    found = {next(c for c in CLAIMS if c[1] in one.title): one for one in account.concepts}
    assert len(account.concepts) == 4 and set(found) == {c for c in CLAIMS if CLAIMS[c]}
    for claim, concept in found.items():
        assert concept.shift == pytest.approx(abs(CLAIMS[claim]), abs=1e-3)
        assert concept.status == "found" and concept.control_shift <= 0
        assert concept.pushes_toward == ("yes" if CLAIMS[claim] > 0 else "no")
        assert concept.reach == pytest.approx(np.mean([claim[1] in text for text in reviews()]))
        assert any(concept.title in text for text in reviews()) and "7" not in concept.title
        assert concept.keywords[0] == claim[1]
    assert account.concepts[0] is found["staff", "rude"]

    classifier, text = opened(by_claims), "The sky was blue. The staff was rude, but I stayed."
    [one] = account_for_texts(
        classifier, concepts, account.names, word_relevance(classifier, [text]), encode=by_subject
    )
    [part] = one.concepts
    assert [one.words[i] for i in part.words] == ["The", "staff", "was", "rude", ","]
    assert one.baseline + one.remainder + part.contribution == pytest.approx(one.margin)


def test_a_model_that_only_counts_words_proves_no_concept():
    _, account = of_passages(
        lambda batch: softmax([[0, len(split_words(t)) / 7] for t in batch], 1)
    )
    assert account.concepts and all(concept.status != "found" for concept in account.concepts)


def test_passages_that_share_no_meaning_form_no_concept():
    def noise(passages):
        return np.random.default_rng(len(passages)).normal(size=(len(passages), 384))

    assert not of_passages(by_claims, noise)[1].concepts


def test_texts_of_one_clause_keep_words_as_their_units():
    assert Unit.suiting(word_relevance(opened(additive), texts(20))) is Unit.WORD
