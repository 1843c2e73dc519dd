"""HEDGE and integrated gradients against PyTorch peers, on the same model in the same run.

python benchmarks/phrases.py hedge
python benchmarks/phrases.py integrated_gradients

It needs the `benchmarks` extra. Times are wall-clock, after a warm-up that includes compiling.
"""

import argparse
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

import hiconcept_jax as hc
from hiconcept_jax.explain.phrases.masking import MaskedText

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TWENTY_WORDS = (
    "the story is not bad at all but a good cast is wasted on dull jokes and a slow ending"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=PEERS)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--text", default=TWENTY_WORDS)
    parser.add_argument("--repeats", type=int, default=3, help="HEDGE's peer runs once.")
    options = parser.parse_args()
    explainer = hc.load_explainer("custom", {"model.name": options.model})
    model = AutoModelForSequenceClassification.from_pretrained(options.model).eval()
    model.requires_grad_(False)

    ours = functools.partial(explainer.explain, options.text, options.method)
    first, _ = timed(ours)
    seconds, found = timed(ours, options.repeats)
    print(f"{options.model}, {len(found.words)} words, {torch.get_num_threads()} threads")
    print(f"ours: {seconds:.3f} s, {found.calls} calls (the first time: {first:.1f} s)")
    text = explainer.masked(options.text)
    for name, peer_seconds, verdict in PEERS[options.method](model, text, found, options.repeats):
        ratio = peer_seconds / seconds
        print(f"{name}: {peer_seconds:.3f} s; ours is {ratio:.2f}x as fast; {verdict}")


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


def hedge_peers(model: Any, text: MaskedText, found: Any, repeats: int) -> Any:
    length = int(text.tokens.mask.sum())
    ids, calls = torch.tensor(text.tokens.ids[:, :length]).long(), 0

    @torch.inference_mode()
    def value(visible: frozenset[int]) -> float:
        nonlocal calls
        calls += 1
        hidden = text.owners[[word not in visible for word in range(text.count)]].any(axis=0)
        mask = torch.tensor(~hidden[None, :length])
        logits = model(input_ids=ids.where(mask, text.pad_id), attention_mask=mask.long()).logits
        return logits.softmax(-1)[0, text.target].item()

    value(frozenset())
    ours = [(span.start, span.end) for span in found.spans]
    calls = 0
    seconds, tree = timed(functools.partial(plain_hedge, functools.cache(value), text.count))
    same = "the same tree" if set(tree) == set(ours) else "A DIFFERENT TREE"
    order = "the same" if tree == ours else "another"
    yield (
        "PyTorch, a call per distinct mask",
        seconds,
        f"{calls} calls, {same}, cut in {order} order",
    )


def plain_hedge(value: Callable[[frozenset[int]], float], count: int) -> list[tuple[int, int]]:
    """The algorithm as its authors' code runs it: each step scores every cut afresh."""
    partition, tree = [range(count)], [(0, count)]
    while len(partition) < count:
        cuts = []
        for index, span in enumerate(partition):
            near = partition[max(0, index - 2) : index] + partition[index + 1 : index + 3]
            for point in range(1, len(span)):
                left, right, phi = frozenset(span[:point]), frozenset(span[point:]), 0.0
                for size in range(len(near) + 1):
                    for chosen in itertools.combinations(near, size):
                        seen = frozenset().union(*chosen)
                        gain = value(seen | left | right) - value(seen | left)
                        gain -= value(seen | right) - value(seen)
                        phi += gain / ((len(near) + 1) * math.comb(len(near), size))
                cuts.append((phi, index, point))
        _, index, point = min(cuts)
        halves = [partition[index][:point], partition[index][point:]]
        partition[index : index + 1] = halves
        tree += [(half.start, half.stop) for half in halves]
    return tree


def captum_peers(model: Any, text: MaskedText, found: Any, repeats: int) -> Any:
    from captum.attr import LayerIntegratedGradients

    length = int(text.tokens.mask.sum())
    ids = torch.tensor(text.tokens.ids[:, :length]).long()
    baseline = ids.where(torch.tensor(~text.owners.any(axis=0)[:length]), text.pad_id)
    peer = LayerIntegratedGradients(
        lambda ids: model(input_ids=ids).logits.softmax(-1), model.get_input_embeddings()
    )
    work = functools.partial(
        peer.attribute, ids, baseline, text.target, n_steps=found.calls, method="riemann_middle"
    )
    work()
    seconds, result = timed(work, repeats)
    theirs = text.owners[:, :length] @ result[0].sum(-1).detach().numpy()
    gap, largest = np.abs(theirs - found.scores).max(), np.abs(theirs).max()
    yield "Captum", seconds, f"scores differ by at most {gap:.1e}, the largest being {largest:.2f}"


PEERS = {"hedge": hedge_peers, "integrated_gradients": captum_peers}

if __name__ == "__main__":
    main()
