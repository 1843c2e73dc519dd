"""Times each stage beside its peer, in one run, on whatever device JAX finds.

    python benchmarks/speed.py [--rows=fit,impact,float32,bfloat16]

It uses the store of `imdb_full`, and extracts it first if need be. PyTorch runs on a GPU if there
is one, and otherwise on the CPU, also beside a TPU.
"""

import argparse
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_peer

import hiconcept_jax as hc
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.opening import open_classifier
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.cli.process import keep_freed_memory
from hiconcept_jax.concepts.bottleneck.model import Bottleneck
from hiconcept_jax.core import scoring, sharding
from hiconcept_jax.core.arrays import as_set
from hiconcept_jax.core.layers import Affine
from hiconcept_jax.networks import forward
from hiconcept_jax.networks.batch_sizes import batch_positions

PAPER_ROWS, PAPER_EPOCHS = 37_500, 100
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The shortest of the repeats."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def show(row: str, ours: float, peer: float, note: str) -> None:
    print(f"{row:9} ours {ours:.3f} s, peer {peer:.3f} s: {peer / ours:.1f}x. {note}", flush=True)


class Bench:
    def __init__(self, peer_epochs: int, texts: int) -> None:
        self.settings, self.peer_epochs = load_settings("imdb_full", {}), peer_epochs
        rows = extract(open_workload(self.settings), self.settings.cache)
        self.head, self.texts = rows.reading.head, rows.examples.texts[:texts]
        self.torch_head = torch_peer.linear(
            *map(np.array, (self.head.weight, self.head.bias)), DEVICE
        )
        train, self.test = (
            next(rows.split(s).activations.vectors(10**6)) for s in ("train", "test")
        )
        self.train = np.resize(train, (PAPER_ROWS, train.shape[1]))  # Repeated to the paper's size.
        jax.config.update("jax_enable_compilation_cache", False)

    @functools.cached_property
    def peer_fit_seconds(self) -> float:
        """Every step costs the same, so fewer epochs are timed and scaled up."""
        values = torch.tensor(self.train, device=DEVICE)
        torch_peer.fit(values[:1280], self.torch_head, 2)
        seconds, _ = timed(lambda: torch_peer.fit(values, self.torch_head, self.peer_epochs))
        return seconds * PAPER_EPOCHS / self.peer_epochs

    def fit(self) -> None:
        self._fit("fit", "paper/imdb_bert", steps=PAPER_EPOCHS * (PAPER_ROWS // 128))

    def _fit(self, row: str, preset: str, **changes: Any) -> None:
        settings = dataclasses.asdict(load_settings(preset, {}).concepts) | changes
        settings = {k: v for k, v in settings.items() if not k.startswith(("min_", "dead_"))}
        jax.clear_caches()
        seconds, concepts = timed(
            lambda: hc.fit(jax.random.key(0), self.train, self.head, **settings)
        )
        scores = hc.score(concepts, self.head, self.test)
        quality = f"recovering accuracy {scores.recovering_accuracy:.3f}, CACE {scores.cace:.3f}"
        show(row, seconds, self.peer_fit_seconds, f"{settings['steps']} steps; {quality}")

    def impact(self) -> None:
        values = self.train[:2500]
        tensor = torch.tensor(values, device=DEVICE)
        peer = torch_peer.Bottleneck(tensor, 100, 500).requires_grad_(False)
        peer.directions.data = tensor[:100] - peer.mean
        arrays = [
            jnp.asarray(x.cpu().numpy()) for x in (peer.mean, peer.deviation, peer.directions)
        ]
        layers = [
            Affine(*(jnp.asarray(x.cpu().numpy()) for x in (d.weight.T, d.bias)))
            for d in peer.decoder[::2]
        ]
        concepts, rows = Bottleneck(*arrays, jnp.float32(0.1), *layers), as_set(values, self.head)

        def ours() -> tuple[float, float]:
            found = scoring.removals(concepts, self.head, rows)
            decisions, reference = found.argmax(axis=-1), rows.probabilities.argmax(axis=-1)
            delta = hc.metrics.delta_accuracy(reference, decisions[0], decisions[1:])
            return hc.metrics.cace(found[0], found[1:]).mean(), delta.mean()

        seconds, found = timed(ours, 4)
        peer_seconds, expected = timed(lambda: torch_peer.impact(peer, self.torch_head, tensor), 2)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        show("impact", seconds, peer_seconds, "K = 100, 2,500 rows, once compiled; equal results")

    def float32(self) -> None:
        self._extract("float32")

    def bfloat16(self) -> None:
        self._extract("bfloat16")

    def _extract(self, dtype: str) -> None:
        from transformers import AutoModelForSequenceClassification

        settings = self.settings.replace({"model.dtype": dtype})
        classifier = open_classifier(settings, settings.cache)
        inputs = classifier.prepare(self.texts)
        plan_of = functools.partial(forward.plan, inputs, rows=np.arange(len(self.texts)))
        plan = plan_of(False, positions=2 * batch_positions())
        model = AutoModelForSequenceClassification.from_pretrained(settings.model.name, dtype=dtype)
        model.to(DEVICE).eval()

        @torch.inference_mode()
        def peer() -> None:
            for step in plan:
                ids, mask, _ = inputs.batch(step.rows, inputs.lengths[step.rows].max())
                model(*(torch.tensor(x, device=DEVICE).long() for x in (ids, mask))).logits.cpu()

        ours = plan_of(True, positions=batch_positions(), shape_cost=classifier.shape_cost)
        for step in {step.shape: step for step in ours}.values():
            with scoring.full_precision():  # Compiles each shape.
                batch = hc.Activations(*classifier.phi(-1)(sharding.split_rows(step.batch())))
            jax.block_until_ready(scoring.classify(self.head, batch))
        seconds, _ = timed(lambda: list(forward.run_batches(classifier, inputs, -1)))
        width, lengths = classifier.width, inputs.lengths.astype(float)
        # The last block is computed for one token, so it is left out.
        work = (classifier.depth - 1) * np.sum(24 * width**2 * lengths + 4 * width * lengths**2)
        rate = matmul_rate(dtype, width)
        note = f"{work / seconds / rate:.0%} of the matmul rate, {rate / 1e9:.0f} GFLOP/s"
        show(dtype, seconds, timed(peer)[0], note)


def matmul_rate(dtype: str, width: int) -> float:
    x, w = (
        jnp.ones((batch_positions(), width), dtype),
        jnp.ones((width, 4 * width), dtype),
    )
    product = jax.jit(
        functools.partial(jnp.matmul, precision="highest", preferred_element_type="float32")
    )
    return 2 * x.size * w.shape[1] / timed(lambda: product(x, w), 12)[0]


def main() -> None:
    keep_freed_memory()  # As the commands do. The peers gain from it too.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="fit,impact,float32,bfloat16")
    parser.add_argument("--peer-epochs", type=int, default=20, help="An even number, up to 100.")
    parser.add_argument("--texts", type=int, default=1100)
    flags = parser.parse_args()
    print(f"JAX on {jax.device_count()} x {jax.devices()[0].device_kind}, PyTorch on {DEVICE}")
    bench = Bench(flags.peer_epochs, flags.texts)
    for row in flags.rows.split(","):
        getattr(bench, row)()


if __name__ == "__main__":
    main()
