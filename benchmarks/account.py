"""How well the account holds on unseen texts, over seeds, and beside its peers.

python benchmarks/account.py --config=imdb
python benchmarks/account.py --model=M --data=F --set data.max_rows=3000

Every method is judged by deleting words from the same test texts. A concept method deletes the
words of a text's three leading concepts. A word method deletes its best words, as many as the
account did. A cost is the time for those texts over the time of one forward pass on them.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hiconcept_jax.app.accounting import Accounted, account_for, sample_rows
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.settings import Settings
from hiconcept_jax.app.training import fit
from hiconcept_jax.app.workload import Workload, open_workload, workload_of
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.base.files import fields_of
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.core import scoring
from hiconcept_jax.core.clustering import directions
from hiconcept_jax.data.table import select
from hiconcept_jax.explain import deletions
from hiconcept_jax.explain.fitted.concept_words import code_relevance
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.explain.relevance import WordRelevance, margins_of, word_relevance
from hiconcept_jax.explain.word_concepts import WordConcepts, shares_of
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.reading import Reading
from hiconcept_jax.text.keywords import words_of
from hiconcept_jax.text.pairs import split_pair
from hiconcept_jax.text.words import fold_word, overlaps, term

SAME_CONCEPT = 0.7  # The cosine of two concepts' words, weighed by relevance.
Result = tuple[str, list[np.ndarray], float]  # A method, the words it deletes, and its seconds.


def timed(work: Callable[[], Any], warm: bool = True) -> tuple[Any, float]:
    if warm:
        work()
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def recurrence(runs: list[Accounted], found: list[WordRelevance]) -> list[float]:
    """For each seed, the share of its ten leading concepts that the other seeds find too."""

    def marks(concepts: WordConcepts) -> np.ndarray:
        own = [concepts.calibrated(one) for one in found]
        members = np.concatenate([concepts.members(one) for one in own])
        weights = np.sqrt(np.abs(np.concatenate([shares_of(one) for one in own])))
        return directions((members == np.arange(concepts.count)[:, None]) * weights)

    marked, shares = [marks(run.concepts) for run in runs], np.zeros(len(runs))
    for a, b in itertools.permutations(range(len(runs)), 2):
        leading = marked[a][[concept.id for concept in runs[a].account.concepts[:10]]]
        shares[a] += ((leading @ marked[b].T).max(axis=1) >= SAME_CONCEPT).mean() / (len(runs) - 1)
    return shares.tolist()


def by_account(concepts: WordConcepts, found: list[WordRelevance]) -> list[np.ndarray]:
    gone = []
    for one in map(concepts.calibrated, found):
        members = concepts.members(one)
        support = deletions.contributions_of(one, members, concepts.count)
        gone.append(deletions.leading_words(support, members))
    return gone


def by_concepts(
    settings: Settings, workload: Workload, found: list[WordRelevance], pushes: dict[str, Any]
) -> Iterator[Result]:
    """Fits the settings' method, and marks the words of each text's leading concepts."""
    classifier, layer, texts = workload.classifier, workload.model.layer, [o.text for o in found]
    extracted = extract(workload, settings.cache, settings.concepts.needs_gradients)
    concepts = fit(extracted, settings, None).concepts

    def removals() -> tuple[Any, np.ndarray]:
        rows = activations_of(classifier, layer, texts)
        return rows, scoring.removals(concepts, classifier.psi(layer), rows)

    (rows, masked), seconds = timed(removals)
    odds = classifier.output.log_odds(masked)[
        :, np.arange(len(found)), [o.classes[0] for o in found]
    ]
    falls = (odds[0] - odds[1:]).T
    leading = [[i for i in np.argsort(-own)[: deletions.LEADING] if own[i] > 0] for own in falls]
    reading: Reading = extracted.split("train")
    if reading.token_level:
        inputs, codes = classifier.prepare(texts), scoring.token_codes(concepts, rows)
        gone = [
            code_relevance(texts[row], inputs.offsets(row), codes[row])[:, ids].any(axis=1)
            for row, ids in enumerate(leading)
        ]
        yield settings.concepts.method, gone, seconds
        return
    for name, weights in (("keywords", {}), ("keywords, weighed by relevance", pushes)):
        keywords = Wording(reading).keywords(concepts, pushes=weights)
        lists = [{fold_word(w) for i in ids for w in words_of(keywords[i])} for ids in leading]
        gone = [
            np.array([term(word) in own for word in one.words]) & one.read
            for one, own in zip(found, lists, strict=True)
        ]
        yield f"HI-concept's {name}", gone, seconds


def by_shap(workload: Workload, one: WordRelevance, calls: int) -> np.ndarray:
    """SHAP's partition explainer, with its own tree of the words and the same margin."""
    import shap

    read = np.flatnonzero(one.read)
    spans = [(one.words[i].start, one.words[i].end) for i in read]

    def tokenise(text: str, **_: Any) -> dict[str, Any]:
        own = spans if text else []
        return {"input_ids": [text[start:end] for start, end in own], "offset_mapping": own}

    clustering = shap.maskers.Text(tokenise).clustering(one.text)

    class KeptWords(shap.maskers.Masker):
        def __call__(self, mask: np.ndarray, row: np.ndarray) -> tuple[np.ndarray]:
            return (np.asarray(mask, float)[None],)

    def margins(masks: np.ndarray) -> np.ndarray:
        texts = [one.without(np.isin(np.arange(len(one.words)), read[m == 0])) for m in masks]
        return margins_of(workload.classifier, texts, np.tile(one.classes, (len(texts), 1)))[0]

    masker = KeptWords()
    masker.clustering, masker.shape = clustering, (1, len(read))
    explainer = shap.PartitionExplainer(margins, masker)
    scores = np.zeros(len(one.words))
    scores[read] = explainer(
        np.ones((1, len(read))), max_evals=calls, batch_size=50, silent=True
    ).values[0]
    return scores


def by_captum(
    model: Any, tokenizer: Any, one: WordRelevance, length: int, steps: int
) -> np.ndarray:
    """Captum's integrated gradients of the same margin, from padding tokens."""
    import torch
    from captum.attr import LayerIntegratedGradients

    first, second = split_pair(one.text)
    encoded = tokenizer(
        first, second, truncation=True, max_length=length, return_offsets_mapping=True
    )
    offsets, sentences = np.array(encoded.pop("offset_mapping")), encoded.sequence_ids()
    offsets[[sentence == 1 for sentence in sentences]] += len(first) + 1
    ids, rest = torch.tensor([encoded.pop("input_ids")]), dict(encoded)

    def margin(ids: Any) -> Any:
        logits = model(ids, **{k: torch.tensor([v] * len(ids)) for k, v in rest.items()}).logits
        return logits[:, one.classes[0]] - logits[:, one.classes[1]]

    baseline = ids.where(torch.tensor([s is None for s in sentences]), tokenizer.pad_token_id)
    peer = LayerIntegratedGradients(margin, model.get_input_embeddings())
    scores = peer.attribute(ids, baseline, n_steps=steps)[0].sum(-1).detach().numpy()
    return overlaps(one.words, offsets) @ scores


def best_words(one: WordRelevance, scores: np.ndarray, count: int) -> np.ndarray:
    order = [i for i in np.argsort(-scores) if term(one.words[i]) and one.read[i] and scores[i] > 0]
    return np.isin(np.arange(len(scores)), order[:count])


PeerResult = tuple[str, dict[str, float]]


def peers(
    settings: Settings, workload: Workload, run: Accounted, options: argparse.Namespace
) -> Iterator[PeerResult]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    classifier, concepts = workload.classifier, run.concepts
    texts = select(workload.examples.texts, workload.examples.rows_of("test")[: options.texts])
    forward = timed(lambda: activations_of(classifier, -1, texts))[1]
    found, seconds = timed(lambda: word_relevance(classifier, texts, concepts.layer))
    own = by_account(concepts, found)

    def line(name: str, gone: list[np.ndarray], seconds: float) -> PeerResult:
        rng = np.random.default_rng(0)
        control = [
            deletions.random_words(o, g.sum(), rng) for o, g in zip(found, gone, strict=True)
        ]
        flips = deletions.after_deleting(classifier, found * 2, gone + control)[1].reshape(2, -1)
        deleted = sum(g.sum() for g in gone) / sum(one.read.sum() for one in found)
        figures = map(float, (*flips.mean(axis=1), deleted, seconds / forward))
        return name, dict(zip(("flips", "control", "deleted", "cost"), figures, strict=True))

    def by_words(name: str, work: Callable[[WordRelevance], np.ndarray]) -> PeerResult:
        work(found[0])
        scores, seconds = timed(lambda: [work(one) for one in found], warm=False)
        return line(name, list(map(best_words, found, scores, [g.sum() for g in own])), seconds)

    yield line("The account", own, seconds)
    best = [best_words(one, one.scores, gone.sum()) for one, gone in zip(found, own, strict=True)]
    yield line("Its relevance, word by word", best, seconds)
    yield from itertools.starmap(line, by_concepts(settings, workload, found, concepts.pushes))
    # Token states and their gradients are costly, so `grounded` gets the account's own sample.
    sample = select(workload.examples.texts, np.array(run.rows[: run.account.fitted_texts]))
    grounded = Settings(model=settings.model, cache_dir=settings.cache_dir).replace(
        {"concepts.method": "grounded", "concepts.count": concepts.count}
    )
    try:
        on_sample = workload_of(grounded, classifier, data=sample)
        yield from itertools.starmap(line, by_concepts(grounded, on_sample, found, {}))
    except UserError as error:
        print(f"grounded does not apply: {error}")
    yield by_words("SHAP's partition explainer", lambda o: by_shap(workload, o, options.calls))
    model = AutoModelForSequenceClassification.from_pretrained(workload.location).eval()
    tokenizer = AutoTokenizer.from_pretrained(workload.location)
    length = int(classifier.prepare(texts).lengths.max())
    yield by_words(
        "Captum's integrated gradients",
        lambda one: by_captum(model.requires_grad_(False), tokenizer, one, length, options.steps),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="custom")
    parser.add_argument("--model")
    parser.add_argument("--data")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=3, help="How many. The peers get the first.")
    parser.add_argument("--texts", type=int, default=30, help="For the peers. 0 leaves them out.")
    parser.add_argument("--calls", type=int, default=300, help="SHAP's, for each text.")
    parser.add_argument("--steps", type=int, default=20, help="Captum's, for each text.")
    parser.add_argument("--results", type=Path, help="A JSON file to write the figures to.")
    options = parser.parse_args()
    results: dict[str, Any] = {"seeds": [], "peers": {}}
    keep_freed_memory()
    named = {"model.name": options.model, "data.source": options.data}
    changes = {key: value for key, value in named.items() if value}
    settings = load_settings(options.config, changes | dict(x.split("=", 1) for x in options.set))
    workload, runs = open_workload(settings), []
    for seed in range(options.seeds):
        # New splits too: in a small file, every sample would be the whole training split.
        own = settings.replace({"account.seed": seed, "data.split_seed": seed})
        rows = workload_of(own, workload.classifier)
        run, _ = account_for(rows, own.account, settings.cache)
        assert run
        runs.append(run)
    if len(runs) > 1:
        texts = select(workload.examples.texts, sample_rows(workload, "test", 16_000, 0))
        recurs = recurrence(
            runs, word_relevance(workload.classifier, texts, runs[0].concepts.layer)
        )
        for seed, run, share in zip(range(len(runs)), runs, recurs, strict=True):
            print(
                f"Seed {seed}: {run.concepts.count} concepts, {share:.0%} recur, "
                f"{run.account.account}"
            )
            own = {"concepts": run.concepts.count, "recurs": float(share)}
            results["seeds"].append(fields_of(run.account.account) | own)
    for concept in runs[0].account.concepts[:10]:
        print(
            f"{concept.share:.1%} {concept.pushes_toward or '-'}: {', '.join(concept.keywords[:7])}"
        )
    if options.texts:
        for name, figures in peers(settings, workload, runs[0], options):
            print(name, *(f"{key} {value:.2f}" for key, value in figures.items()), sep=", ")
            results["peers"][name] = figures
    if options.results:
        options.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
