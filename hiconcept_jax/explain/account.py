"""The account of a data set: what each concept holds, and what deleting it really does."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain import deletions
from hiconcept_jax.explain.finder import Concepts
from hiconcept_jax.explain.fitted.report_content import Quote
from hiconcept_jax.explain.relevance import WordRelevance
from hiconcept_jax.explain.shares import (
    MOST_DENSITY,
    NO_CONCEPT,
    shares_of,
    toward_classes,
    with_gains,
)
from hiconcept_jax.explain.text_account import Name, TextAccount, account_for_texts
from hiconcept_jax.explain.titles import passage_keywords, titles
from hiconcept_jax.explain.units import Encode, Unit, Units
from hiconcept_jax.models.classifier import Classifier
from hiconcept_jax.text.excerpts import excerpt
from hiconcept_jax.text.spellings import Spellings
from hiconcept_jax.text.words import term
from hiconcept_jax.trials.effects import UNDECIDED, VERDICTS, Effect
from hiconcept_jax.trials.evidence import Status
from hiconcept_jax.trials.standards import STANDARDS
from hiconcept_jax.trials.statistics import share_interval

_MOST_TESTS = 40  # The texts that one concept is deleted from.
_TITLE_WORDS = 3
_KEYWORDS, _EXAMPLES, _RANKED_WORDS = 12, 3, 60
_CONCEPTS_OF_A_CLASS, _WORDS_OF_A_CLASS, _CLASSES_OF_A_CONCEPT = 4, 8, 3
_LEAST_KEYWORD, _LEAST_SERVED = 0.02, 0.05  # Beside the first keyword, and all of its relevance.
_LEAST_DIRECTION = 0.3  # Below it, what a word speaks for depends on the text.
_WORKED_TEXTS, _WORKED_LENGTH, _LONGEST_WORKED = 2, 40, 1500  # In texts, words and characters.


@dataclasses.dataclass(frozen=True)
class Concept:
    id: int
    title: str  # One of its passages, or its leading words.
    keywords: list[str]
    share: float  # Of all relevance, with every text counting alike.
    pushes_toward: str | None
    direction: float  # 1 if all of its relevance speaks for one class; 0 if it cancels.
    serves: list[str]  # The classes that it speaks for most.
    reach: float  # The share of texts that hold it.
    field: int  # 1 for the second sentence of a pair.
    examples: list[Quote]
    # What deleting it from unseen texts does, as `deletions.Measured` has it.
    status: Status = Status.NOT_TESTED
    shift: float | None = None
    shift_interval: tuple[float, float] | None = None
    control_shift: float | None = None
    removal: Effect = Effect(0)
    verdict: str = UNDECIDED  # The status, as `verify` words it.


@dataclasses.dataclass(frozen=True)
class RankedWord:
    word: str
    share: float
    pushes_toward: str | None
    direction: float
    reach: float
    concept: int | None


@dataclasses.dataclass(frozen=True)
class ClassAccount:
    """What supports the predictions of one class."""

    name: str
    texts: int
    concepts: list[tuple[int, float]]  # Each id, with its net share of those texts' relevance.
    words: list[str]


@dataclasses.dataclass(frozen=True)
class Proof:
    """How the account holds on texts that its concepts never saw. All are shares."""

    texts: int
    covered: float  # The relevance that lies in concepts.
    words: float  # The words that do.
    sign_agreement: float  # Texts where the contributions' sum has the prediction's sign.
    flip_rate: float  # Texts that flip without their leading concepts.
    flip_interval: tuple[float, float]
    control_flip_rate: float  # Texts that flip without as many random units.
    deleted: float  # The words that each of the two deletes.
    borne_out: bool  # Whether the leading concepts flip clearly more than random units do.


@dataclasses.dataclass(frozen=True)
class Account:
    """What `account.json` holds."""

    fitted_texts: int
    paired: bool
    middle: float  # A regression's median. A prediction flips when it crosses it.
    account: Proof
    concepts: list[Concept]  # By falling shift times reach.
    classes: list[ClassAccount]
    words: list[RankedWord]
    examples: list[TextAccount]
    unit: Unit = dataclasses.field(default=Unit.WORD, kw_only=True)

    @property
    def names(self) -> dict[int, Name]:
        return {concept.id: Name(concept.title, concept.keywords) for concept in self.concepts}


class _Text(NamedTuple):
    relevance: WordRelevance  # Calibrated.
    members: Int[np.ndarray, " W"]
    shares: Float[np.ndarray, " W"]
    side: int


def account_for_data(
    classifier: Classifier,
    concepts: Concepts,
    fitted: Sequence[WordRelevance],
    unseen: Sequence[WordRelevance],
    source_rows: Int[np.ndarray, " N"],
    encode: Encode | None = None,
    tests: int = 600,
    seed: int = 0,
    listener: Callable[[list[Concept]], None] = lambda concepts: None,
) -> tuple[Account, Float[np.ndarray, "N K"]]:
    """Describes the concepts by all texts, and measures them on the unseen ones alone.

    It also returns each concept's share of each text. N counts the fitted texts, then the others.
    The concepts share about so many `tests`, each of one text. `listener` hears of them before.
    """
    middle, count, first = 0.0, len(concepts.centres), len(fitted)
    if classifier.output is Output.REGRESSION:
        middle = float(np.median([one.margin for one in fitted]))
    found = [with_gains(one, np.array(concepts.gains)) for one in (*fitted, *unseen)]
    texts = [
        _Text(one, members, shares_of(one), deletions.side_of(one, middle))
        for one, members in zip(found, concepts.members(found, encode), strict=True)
    ]
    held = np.array([np.bincount(t.members + 1, abs(t.shares), count + 1)[1:] for t in texts])
    shown = Spellings(one.text for one in found).shown
    described = [
        _concept(classifier, texts, i, float(share), concepts.fields[i], shown, source_rows)
        for i, share in enumerate(held[first:].mean(axis=0))
    ]
    if concepts.unit is Unit.PASSAGE:
        described = _titled(described, concepts, found, encode, shown)
    listener(sorted(described, key=lambda concept: -concept.share))

    deleting = deletions.Deletions(classifier, found[first:], concepts.unit, middle, seed)
    shares = held[:first].mean(axis=0)
    sizes = np.clip(tests * shares / (shares.sum() or 1), STANDARDS.fewest_texts, _MOST_TESTS)
    labels = [
        label if c.pushes_toward else None
        for c, label in zip(described, concepts.classes, strict=True)
    ]
    members = [text.members for text in texts[first:]]
    measured = deleting.of_concepts(members, concepts.classes, labels, sizes.astype(int))
    described = [
        dataclasses.replace(concept, **own._asdict(), verdict=VERDICTS.get(own.status, UNDECIDED))
        for concept, own in zip(described, measured, strict=True)
        if concept.reach
    ]
    described.sort(
        key=lambda c: (c.status is Status.NOT_TESTED, -max(c.shift or 0, 0) * c.reach, -c.share)
    )
    account = Account(
        fitted_texts=first,
        paired=1 in concepts.fields,
        middle=middle,
        account=_prove(classifier, deleting, texts[first:], concepts),
        concepts=described,
        classes=_by_class(classifier, texts, count, shown),
        words=_ranked_words(classifier, texts, shown),
        examples=[],
        unit=concepts.unit,
    )
    worked = _worked(unseen, middle)
    examples = account_for_texts(classifier, concepts, account.names, worked, middle, encode)
    return dataclasses.replace(account, examples=examples), held


def _titled(
    described: Sequence[Concept],
    concepts: Concepts,
    found: Sequence[WordRelevance],
    encode: Encode | None,
    shown: dict[str, str],
) -> list[Concept]:
    """Names each concept by a passage, and by the words that set its passages apart.

    A title is a claim about whatever says the same, so it keeps a class only if that holds.
    """
    units, count = Units.of(found, concepts.unit, len(concepts.gains) - 1), len(described)
    members, typical = concepts.place(units, found, encode)
    named = titles(units, members, typical, count), passage_keywords(found, units, members, count)
    steadiness = concepts.steadiness(units, found, encode).clip(0).tolist()
    return [
        dataclasses.replace(
            one,
            title=title,
            keywords=[shown.get(k, k) for k in keys] or one.keywords,
            pushes_toward=one.pushes_toward if steady >= _LEAST_DIRECTION else None,
            direction=min(one.direction, steady),
        )
        for one, title, keys, steady in zip(described, *named, steadiness, strict=True)
    ]


def _prove(
    classifier: Classifier,
    deleting: deletions.Deletions,
    texts: Sequence[_Text],
    concepts: Concepts,
) -> Proof:
    count, most = len(concepts.centres), deletions.LEADING[concepts.unit]
    support = [t.side * deletions.contributions_of(t.relevance, t.members, count) for t in texts]
    gone = [
        deletions.leading_words(s, t.members, most) for s, t in zip(support, texts, strict=True)
    ]
    outcome = deleting.of_leading(gone)
    # A text without a supporting concept has nothing to delete, and counts as not flipped.
    tested, flips = max(len(texts) - outcome.skipped, 1), outcome.evidence
    words = sum(text.relevance.read.sum() for text in texts) or 1
    sums = np.array([text.side * s.sum() for text, s in zip(texts, support, strict=True)])
    if classifier.output is Output.REGRESSION:  # A value is high or low only beside others.
        sums -= np.median(sums)
    return Proof(
        texts=len(texts) - outcome.skipped,
        covered=float(np.mean([abs(t.shares[t.members != NO_CONCEPT]).sum() for t in texts])),
        words=float(sum((text.members != NO_CONCEPT).sum() for text in texts) / words),
        sign_agreement=float(np.mean(sums * [text.side for text in texts] > 0)),
        flip_rate=float(flips.own.sum() / tested),
        flip_interval=share_interval(int(flips.own.sum()), tested),
        control_flip_rate=float(flips.control.sum() / tested),
        deleted=float(sum(own.sum() for own in gone) / words),
        borne_out=flips.p_value <= STANDARDS.level / 2,
    )


def _stressed(shares: Float[np.ndarray, " W"]) -> Float[np.ndarray, " W"]:
    """Weighs each share by its size, so that a strong word outranks one that is only frequent."""
    return shares * np.minimum(np.abs(shares) * np.count_nonzero(shares), MOST_DENSITY)


def _direction(
    classifier: Classifier, net: Float[np.ndarray, " C"], total: float
) -> tuple[str | None, float]:
    direction = min(max(float(net.max() / (total or 1)), 0.0), 1.0)
    clear = direction >= _LEAST_DIRECTION
    return classifier.class_names[net.argmax()] if clear else None, direction


def _concept(
    classifier: Classifier,
    texts: Sequence[_Text],
    concept: int,
    share: float,
    field: int,
    shown: dict[str, str],
    source_rows: Int[np.ndarray, " N"],
) -> Concept:
    weights: dict[str, float] = collections.defaultdict(float)
    net, total, strengths = np.zeros(len(classifier.class_names)), 0.0, {}
    for row, (one, members, shares, _) in enumerate(texts):
        if len(places := np.flatnonzero(members == concept)):
            net += toward_classes(one, shares[places], len(net)).sum(axis=0)
            # The product prefers a text where the concept is both strong and the main thing.
            strengths[row] = abs(one.scores[places].sum() * shares[places].sum())
            total += abs(shares[places]).sum()
            stressed = _stressed(shares)
            for place in places:
                if key := term(one.words[place]):
                    weights[shown[key]] += abs(stressed[place])
    best = {texts[row].relevance.text: row for row in sorted(strengths, key=strengths.__getitem__)}
    quotes = []
    for row in sorted(best.values(), key=lambda row: -strengths[row])[:_EXAMPLES]:
        one, members = texts[row][:2]
        marked = excerpt(one.text, one.words, abs(one.scores) * (members == concept))
        predicted = classifier.outcome(one.probabilities, one.decisions)[0]
        quotes.append(Quote(int(source_rows[row]), predicted, marked))
    ranked = sorted(weights, key=lambda word: -weights[word])[:_KEYWORDS]
    served = [i for i in np.argsort(-net)[:_CLASSES_OF_A_CONCEPT] if net[i] > _LEAST_SERVED * total]
    keywords = [word for word in ranked if weights[word] >= _LEAST_KEYWORD * weights[ranked[0]]]
    return Concept(
        concept,
        ", ".join(keywords[:_TITLE_WORDS]),
        keywords,
        share,
        *_direction(classifier, net, total),
        serves=[classifier.class_names[i] for i in served],
        reach=len(strengths) / len(texts),
        field=field,
        examples=quotes,
    )


def _ranked_words(
    classifier: Classifier, texts: Sequence[_Text], shown: dict[str, str]
) -> list[RankedWord]:
    seen = collections.defaultdict(list)
    for row, text in enumerate(texts):
        for place in np.flatnonzero(text.shares).tolist():
            if key := term(text.relevance.words[place]):
                seen[key].append((row, place))
    totals = {key: sum(abs(texts[r].shares[p]) for r, p in own) for key, own in seen.items()}
    nets = {}
    # By net push, since "the" gathers much relevance that cancels.
    for key in sorted(totals, key=lambda key: -totals[key])[: 5 * _RANKED_WORDS]:
        nets[key] = np.zeros(len(classifier.class_names))
        for row, place in seen[key]:
            one, _, shares, _ = texts[row]
            nets[key] += toward_classes(one, shares[[place]], len(nets[key]))[0]

    def ranked(key: str) -> RankedWord:
        concept = collections.Counter(int(texts[r].members[p]) for r, p in seen[key])
        usual = concept.most_common(1)[0][0]
        return RankedWord(
            shown[key],
            float(totals[key]) / len(texts),
            *_direction(classifier, nets[key], totals[key]),
            reach=len({row for row, _ in seen[key]}) / len(texts),
            concept=None if usual == NO_CONCEPT else usual,
        )

    return [ranked(key) for key in sorted(nets, key=lambda key: -nets[key].max())[:_RANKED_WORDS]]


def _class_of(output: Output, one: WordRelevance, side: int) -> int | None:
    """Returns the class that the text's account is about. None where every label is off."""
    return one.classes[0] if side > 0 else one.classes[1] if output is Output.REGRESSION else None


def _by_class(
    classifier: Classifier, texts: Sequence[_Text], count: int, shown: dict[str, str]
) -> list[ClassAccount]:
    accounts = []
    for index, name in enumerate(classifier.class_names):
        own = [t for t in texts if _class_of(classifier.output, t.relevance, t.side) == index]
        net = np.zeros(count + 1)
        words: dict[str, float] = collections.defaultdict(float)
        for one, members, shares, side in own:
            net += np.bincount(members + 1, side * shares, count + 1) / len(own)
            for word, share in zip(one.words, side * _stressed(shares), strict=True):
                words[term(word)] += share
        best = np.argsort(-net[1:], kind="stable")[:_CONCEPTS_OF_A_CLASS].tolist()
        strongest = sorted((k for k in words if k and words[k] > 0), key=lambda k: -words[k])
        concepts = [(i, float(net[i + 1])) for i in best if net[i + 1] > 0]
        strongest = [shown[key] for key in strongest[:_WORDS_OF_A_CLASS]]
        accounts.append(ClassAccount(name, len(own), concepts, strongest))
    return accounts


def _worked(unseen: Sequence[WordRelevance], middle: float) -> list[WordRelevance]:
    """Picks texts of different predictions by their length alone, so that none is flattering."""
    short = [one for one in unseen if one.words and len(one.text) <= _LONGEST_WORKED]
    chosen: dict[tuple[int, int], WordRelevance] = {}
    for one in sorted(short, key=lambda one: abs(len(one.words) - _WORKED_LENGTH)):
        chosen.setdefault((one.classes[0], deletions.side_of(one, middle)), one)
    return list(chosen.values())[:_WORKED_TEXTS]
