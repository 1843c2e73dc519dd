"""What `jobs.py` runs in processes of their own: peers, and the making of its inputs.

    python benchmarks/job_peers.py NAME ARGUMENT ...

Each prints a number as its last line, if it times only a part of its work.
"""

import collections
import csv
import re
import sys
import time

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
BATCH = 32


def read(data: str, column: str = "text") -> list[str]:
    with open(data, newline="", encoding="utf-8") as file:
        return [row[column] for row in csv.DictReader(file)]


def train(base: str, data: str, steps: str, rate: str, folder: str) -> None:
    """Trains a classifier as transformers' guides do: each batch is padded to its longest text."""
    import torch
    import transformers

    torch.manual_seed(0)
    texts, labels = read(data), read(data, "label")
    names = sorted(set(labels))
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, model_max_length=128)
    auto = transformers.AutoModelForSequenceClassification
    model = auto.from_pretrained(base, id2label=dict(enumerate(names))).train()
    optimizer = torch.optim.AdamW(model.parameters(), float(rate), fused=True)
    for rows in torch.randint(len(texts), (int(steps), BATCH)).tolist():
        own = [texts[row] for row in rows]
        batch = tokenizer(own, padding=True, truncation=True, return_tensors="pt")
        optimizer.zero_grad()
        gold = torch.tensor([names.index(labels[row]) for row in rows])
        model(**batch, labels=gold).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def predict(name: str, data: str) -> None:
    """Times transformers without its imports and its loading, in batches of like length."""
    import torch
    import transformers

    texts = sorted(read(data), key=len)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    began = time.monotonic()
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]
            model(**tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))
    print(time.monotonic() - began)


def interpreto(name: str, data: str) -> None:
    """Fits ICA on length-sorted texts with right padding, and labels it by its top words."""
    from interpreto import SplitterForClassification
    from interpreto.concepts import ICAConcepts, TopKInputs
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    texts = sorted(read(data), key=len)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    splitter = SplitterForClassification(model, tokenizer=tokenizer, batch_size=64)
    splitter.tokenizer.padding_side = "right"
    activations, _ = splitter.get_activations(texts, forward_kwargs={"truncation": True})
    concepts = ICAConcepts(splitter, nb_concepts=10)
    concepts.fit(activations)
    counts = collections.Counter(re.findall(r"[a-z']+", " ".join(texts).lower()))
    words = [word for word, count in counts.items() if count >= 5]
    labels = TopKInputs(concept_explainer=concepts, k=7).interpret("all", inputs=words)
    print([list(found or ()) for found in labels.values()])


def fit(side: str) -> None:
    """Times a fit at the paper's size. PyTorch runs 4 of its 100 equal epochs."""
    import accelerator
    import jax
    import numpy as np

    import hiconcept_jax as hc

    rows, head = accelerator.random_rows(accelerator.PAPER_ROWS, 768)
    if side == "ours":
        began = time.monotonic()
        jax.block_until_ready(hc.fit(jax.random.key(0), rows, head))
        return print(time.monotonic() - began)
    import torch
    import torch_peer

    values = torch.tensor(rows)
    linear = torch_peer.linear(np.array(head.weight), np.array(head.bias), "cpu")
    torch_peer.fit(values[:1280], linear, 2)
    began = time.monotonic()
    torch_peer.fit(values, linear, 4)
    print(25 * (time.monotonic() - began))


def matrix_rate() -> None:
    """Prints the most floating-point operations a second that a large product reaches."""
    import jax

    x, w, times = jax.numpy.ones((1024, 768)), jax.numpy.ones((768, 3072)), []
    for _ in range(20):
        began = time.perf_counter()
        (x @ w).block_until_ready()
        times.append(time.perf_counter() - began)
    print(2 * x.size * w.shape[1] / min(times))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
