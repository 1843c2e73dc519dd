"""Opening, refusing and fingerprinting models. None of this needs torch."""

import functools
import http.server
import shutil
import socket
import subprocess
import sys
import threading
import time

import huggingface_hub
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from safetensors.numpy import load_file, save_file

from hiconcept_jax.base import hashing
from hiconcept_jax.base.errors import UserError
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from hiconcept_jax.networks.transformer_layers import attention_scores
from hiconcept_jax.text.pairs import join_pair
from tests.support.models import write_tiny_classifier

TEXTS = ["a good film", "the plot was dull and the acting was awful"]


@pytest.fixture
def folder(tmp_path):
    return write_tiny_classifier(tmp_path / "model")


@pytest.fixture
def load(tmp_path):
    return lambda name, **options: load_classifier(
        ModelSettings(str(name), **options), tmp_path / "cache"
    )


def batch_of(classifier):
    return classifier.prepare(TEXTS).batch(np.arange(2), 12)


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "no Flax port"),
        ({"architectures": ["BertForMaskedLM"]}, "untrained"),
        ({"architectures": ["BertForTokenClassification"]}, "untrained"),
        ({"problem_type": "regression"}, "regression"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "mish"),
        ({"vocab_size": 7}, "shape"),
        ({"id2label": {0: "same", 1: "same"}}, "name of its own"),
    ],
)
def test_refuses_configs(tmp_path, load, config, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # With it, the adapter would take over.
    with pytest.raises(UserError, match=message):
        load(write_tiny_classifier(tmp_path, **config))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "classifier" not in k}, "lacks.*classifier"),
        (lambda w: w | {"bert.adapter.weight": np.zeros(1)}, "bert.adapter.weight"),
        (lambda w: {k: v.astype(np.int8) for k, v in w.items()}, "quantised"),
    ],
)
def test_refuses_weights(folder, load, edit, message):
    edit_weights(folder, edit)
    with pytest.raises(UserError, match=message):
        load(folder)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_refuses_damaged_and_missing_files(folder, load, file):
    (folder / file).write_text("{cut off")
    with pytest.raises(UserError, match="again"):
        load(folder).prepare(TEXTS)
    (folder / file).unlink()
    with pytest.raises(UserError, match="has no"):
        load(folder).prepare(TEXTS)


def test_refuses_a_missing_folder_and_a_layer_beyond_the_model(folder, load):
    with pytest.raises(UserError, match="not a folder"):
        load(folder / "absent")
    with pytest.raises(UserError, match="Use 0 to 1"):
        load(folder, layer=2)


@pytest.fixture(params=["offline mode", "no answer"])
def without_hub(request, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", request.param != "no answer")
    with socket.socket() as closed:  # Bound but not listening, so it refuses every connection.
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        download = functools.partial(huggingface_hub.snapshot_download, endpoint=endpoint)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        yield


def test_offline_uses_the_hub_cache_or_says_what_is_wrong(tmp_path, load, monkeypatch, without_hub):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match="could not be fetched"):
        load("someone/tiny")
    repository, commit = tmp_path / "models--someone--tiny", "a" * 40
    snapshot = write_tiny_classifier(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert load("someone/tiny").fingerprint == load(snapshot).fingerprint


def test_warns_about_a_freshly_initialised_head(folder, load, caplog):
    load(folder)
    assert not caplog.text
    edit_weights(folder, lambda w: w | {"classifier.weight": w["classifier.weight"] * 0.04})
    load(folder)
    assert "looks untrained" in caplog.text


def test_reads_old_names_for_norms(folder, load):
    batch = batch_of(load(folder))
    expected = load(folder).logits(batch)
    edit_weights(
        folder, lambda w: {k.replace("Norm.weight", "Norm.gamma"): v for k, v in w.items()}
    )
    np.testing.assert_array_equal(load(folder).logits(batch), expected)


def test_fingerprint_follows_content_not_location(folder, tmp_path, load, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLED_SECONDS", 0)  # So that hashes are remembered.
    original = load(folder).fingerprint
    assert load(shutil.copytree(folder, tmp_path / "copy")).fingerprint == original
    others = [load(folder, max_length=8).fingerprint, load(folder, dtype="bfloat16").fingerprint]
    others.append(load(write_tiny_classifier(folder, seed=1)).fingerprint)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    others.append(load(folder).fingerprint)
    assert len({original, *others}) == 5


def test_a_later_run_imports_neither_transformers_nor_torch(folder, tmp_path, load):
    load(folder).prepare(TEXTS)
    script = (
        "import pathlib, sys; from hiconcept_jax.models.settings import ModelSettings;"
        "from hiconcept_jax.networks.loading.dispatch import load_classifier;"
        "model = load_classifier(ModelSettings(sys.argv[1]), pathlib.Path(sys.argv[2]));"
        "model.fingerprint, model.psi(-1), model.prepare(['good']);"
        "print({'transformers', 'torch'} & set(sys.modules), 'body' in vars(model))"
    )
    command = [sys.executable, "-c", script, folder, tmp_path / "cache"]
    assert subprocess.check_output(command, text=True).strip() == "set() False"


def test_offsets_and_truncation(folder, load):
    texts = [join_pair("Good films", "a plot"), "good " * 6, "good " * 7, ""]
    texts.append(join_pair("good " * 3, "bad " * 3))
    inputs = load(folder, max_length=8).prepare(texts)
    words = [texts[0][start:end] for start, end in inputs.offsets(0)]
    assert words == ["", "Good", "film", "s", "", "a", "plot", ""]
    assert inputs.lengths.tolist() == [8, 8, 8, 2, 8]
    assert inputs.truncated.tolist() == [False, False, True, False, True]


def test_bfloat16_stays_close(folder, load):
    exact, rough = load(folder), load(folder, dtype="bfloat16")
    batch = batch_of(exact)
    logits = rough.psi(-1)(*rough.phi(-1)(batch))
    assert logits.dtype == np.float32
    assert 0 < np.abs(logits - exact.logits(batch)).max() < 0.1


def test_a_deep_head_can_be_mapped_and_differentiated(folder, load):
    classifier = load(folder)
    values, mask = classifier.phi(0)(batch_of(classifier))
    psi = classifier.psi(0)
    head = jax.jit(lambda x: psi(x, mask))
    stack = np.stack([values, 0.5 * values])
    np.testing.assert_allclose(jax.vmap(head)(stack), [head(x) for x in stack], atol=1e-4)
    check_grads(head, (values + 0.1 * values[:, 1:2],), 1, ["rev"], 0.05, 0.05, eps=1e-3)


def test_a_block_takes_another_attention_function(folder, load):
    classifier = load(folder)
    states, mask = classifier.phi(0)(batch_of(classifier))

    def plain(queries, keys, values, mask):
        return jax.nn.softmax(attention_scores(queries, keys, mask)) @ values

    block = classifier.body.blocks.at(0)
    result = jax.jit(lambda x: block(x, mask, plain))(states)
    np.testing.assert_allclose(result, classifier.phi(1)(batch_of(classifier))[0], atol=1e-5)


@given(st.lists(st.sampled_from(["good", "films", ".", " " * 90, "x" * 120, "é"]), max_size=200))
def test_a_long_text_gets_the_tokens_of_the_whole_text(tmp_path_factory, words):
    folder, text = tmp_path_factory.getbasetemp() / "long_texts", " ".join(words * 3)
    if not folder.exists():
        write_tiny_classifier(folder)
    tokenizer = load_classifier(ModelSettings(str(folder), max_length=12), folder).tokenizer
    found, expected = tokenizer([text]), tokenizer.backend.encode(text)
    assert found.ids[0].tolist() == expected.ids
    assert list(map(tuple, found.offsets(0).tolist())) == expected.offsets
    assert found.truncated[0] == bool(expected.overflowing)


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [(403, "GatedRepo", "Ask for access"), (403, "", "Ask for access"), (500, "", "the network")],
)
def test_the_hubs_refusal_is_passed_on_whole(load, monkeypatch, status, code, advice):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Error-Message", "You are not in the authorized list.")
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = functools.partial(
            huggingface_hub.snapshot_download,
            endpoint=f"http://127.0.0.1:{server.server_port}",
            token=False,
        )
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        with pytest.raises(UserError, match=advice) as raised:
            load("someone/gated")
        server.shutdown()
    assert status != 403 or "not in the authorized list" in str(raised.value)
