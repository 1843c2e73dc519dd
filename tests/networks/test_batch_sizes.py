"""Batches and weights fit the device. An accelerator's limits are played by stand-ins."""

import jax
import numpy as np
import pytest

from hiconcept_jax.base.errors import UserError
from hiconcept_jax.core import memory
from hiconcept_jax.core.compiling import quick_jit
from hiconcept_jax.explain.relevance import word_relevance
from hiconcept_jax.models.given import GivenModel
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks import body
from hiconcept_jax.networks.forward import activations_of
from hiconcept_jax.networks.loading.dispatch import load_classifier
from tests.support.compiling import compilations
from tests.support.models import write_tiny_classifier
from tests.support.runs import random_texts

TEXTS = random_texts(32)  # One batch of 32 × 16 tokens.
EXHAUSTED = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 5GiB")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = write_tiny_classifier(tmp_path_factory.mktemp("model"))

    def padding(**settings):
        classifier = load_classifier(ModelSettings(str(folder), **settings), folder)
        classifier.reads_packed = False
        return classifier

    return padding


def watch(monkeypatch, name, fails=lambda sizes: False, error=EXHAUSTED):
    """Returns a list that gets the tokens of each batch that the program is really run on."""
    sizes, program = [], getattr(body, name)

    def watched(network, batch, *arguments, **options):
        result = program(network, batch, *arguments, **options)
        if not isinstance(result[0], jax.core.Tracer):
            sizes.append(jax.tree.leaves(batch)[0].size)
            if fails(sizes):
                raise error
        return result

    monkeypatch.setattr(body, name, watched)
    return sizes


def probabilities(classifier):
    return activations_of(classifier, 1, TEXTS).probabilities


def scores(classifier):
    return np.concatenate([one.scores for one in word_relevance(classifier, TEXTS)])


@pytest.mark.parametrize(
    ("name", "work"), [("body_activations", probabilities), ("_trace", scores)]
)
def test_running_out_halves_the_batch_for_good_and_loses_no_row(load, monkeypatch, name, work):
    expected, classifier = work(load(batch_tokens=128)), load(batch_tokens=256)
    sizes = watch(monkeypatch, name, lambda sizes: len(sizes) == 2)
    np.testing.assert_allclose(work(classifier), expected, atol=1e-5)
    work(classifier)
    assert sizes == [256, 256, *[128] * 8]


def test_rows_that_are_done_do_not_run_again(load, monkeypatch):
    expected = probabilities(load(batch_tokens=128))
    error = RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    sizes = watch(monkeypatch, "body_activations", lambda sizes: len(sizes) == 4, error)
    np.testing.assert_allclose(probabilities(load(batch_tokens=128)), expected, atol=1e-5)
    assert sizes == [*[128] * 4, *[64] * 4]


@pytest.mark.parametrize(
    ("error", "hosts", "kind", "message"),
    [
        (EXHAUSTED, 1, UserError, "on one text .*5GiB"),
        (EXHAUSTED, 2, UserError, "model.batch_tokens=64"),
        (RuntimeError("something else"), 1, RuntimeError, "something else"),
        (ValueError("cannot read 'the app ran out of memory'"), 1, ValueError, "cannot read"),
    ],
)
def test_what_halving_cannot_mend(load, monkeypatch, error, hosts, kind, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(body, "body_activations", fail)
    monkeypatch.setattr(jax, "process_count", lambda: hosts)
    with pytest.raises(kind, match=message):
        probabilities(load(batch_tokens=128))


def test_the_batch_is_sized_from_the_compiled_program(load, monkeypatch):
    needs, measure, free = [], memory.working_bytes, 300_000
    monkeypatch.setattr(memory, "working_bytes", lambda f: needs.append(measure(f)) or needs[-1])
    expected = scores(load())
    assert not needs, "a CPU compiles nothing in order to measure"

    monkeypatch.setattr(memory, "free_bytes", lambda: free)
    sizes, classifier = watch(monkeypatch, "_trace"), load()
    np.testing.assert_allclose(scores(classifier), expected, atol=1e-5)
    assert needs[0] > free > needs[-1] > free / 5 and len(sizes) > 1 and sum(sizes) == 512
    needs.clear()
    scores(classifier)
    assert not needs

    scores(load(batch_tokens=512))
    assert not needs and sizes[-1] == 512, "a size that is given is not measured"


def test_a_program_that_is_too_large_to_compile_is_halved(load, monkeypatch):
    outcomes = iter([EXHAUSTED, 1000])

    def measure(compute):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(memory, "working_bytes", measure)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    sizes = watch(monkeypatch, "_trace")
    scores(load())
    assert sizes == [256, 256]


def test_a_function_gets_batches_of_the_given_size():
    counts = []

    def predict(texts):
        counts.append(len(texts))
        return np.tile([0.3, 0.7], (len(texts), 1))

    GivenModel(predict).called(ModelSettings(batch_tokens=4)).predict(TEXTS)
    assert counts == [4] * 8


def test_a_token_level_head_holds_no_weights_of_its_own(load):
    classifier = load()
    held = {id(array) for array in jax.tree.leaves((classifier.body, classifier.head))}
    assert {id(array) for array in jax.tree.leaves(classifier.psi(1))} <= held


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_bfloat16_is_advised_only_where_it_is_not_in_use(load, monkeypatch, dtype):
    monkeypatch.setattr(memory, "device_bytes", lambda: 10**8)
    with pytest.raises(UserError, match="on each device") as refusal:
        probabilities(load(dtype=dtype))
    assert ("bfloat16" in str(refusal.value)) == (dtype == "float32")


def test_an_accelerators_recomputed_blocks_give_the_same_relevance(load, monkeypatch):
    expected = scores(load())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    trace = body._trace.__wrapped__  # Through a new function, since JAX has cached the CPU's.
    monkeypatch.setattr(body, "_trace", jax.jit(lambda *given: trace(*given), static_argnums=3))
    np.testing.assert_allclose(scores(load()), expected, atol=1e-5)


def test_measuring_a_program_and_running_it_compile_it_once():
    program = quick_jit(lambda x: x @ x.T + 17)
    with compilations() as compiled:
        assert memory.working_bytes(lambda: program(np.ones((64, 3), np.float32))) >= 64 * 64 * 4
        measured = len(compiled)
        assert np.asarray(program(np.ones((64, 3), np.float32)))[0, 0] == 20
    assert measured == len(compiled) > 0


def test_pytorch_batches_suit_its_own_device_and_free_it_after_running_out(load, monkeypatch):
    pytest.importorskip("torch")
    from hiconcept_jax.networks.pytorch.adapter import AdaptedClassifier
    from hiconcept_jax.networks.pytorch.module import TorchModel

    freed, run = [], TorchModel.run
    monkeypatch.setattr(TorchModel, "release_memory", lambda _: freed.append(1))
    files = load()._files
    classifier = AdaptedClassifier(files, ModelSettings(files.name), None, "")
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert classifier.batches.tokens("any") == 1024

    def once_too_large(model, tokens):
        if not freed:
            raise RuntimeError("CUDA out of memory.")
        return run(model, tokens)

    monkeypatch.setattr(TorchModel, "run", once_too_large)
    assert classifier.predict(TEXTS).scored.all() and freed == [1]
