import numpy as np
import pytest
from safetensors.numpy import load_file

from hiconcept_jax.app.monitors import CheckpointMonitor
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.networks.loading.dispatch import load_classifier
from tests.support.models import write_tiny_classifier, write_tiny_tokenizer
from tests.support.runs import command, contents, random_texts, read_json, write_csv

SCRATCH = {
    "finetune.architecture": "transformer",
    "finetune.sizes.depth": 1,
    "finetune.sizes.width": 8,
    "finetune.sizes.hidden_width": 8,
}
TEXTS = random_texts(6, seed=1)


@pytest.fixture
def run(tmp_path):
    """Runs a command on texts whose first word is their label. Some have none."""
    words = ["bad", "great"] * 100
    rows = [
        (f"{word} {text.replace('bad', 'the').replace('great', 'the')}", word if n % 9 else "")
        for n, (word, text) in enumerate(zip(words, random_texts(200), strict=True))
    ]
    source = write_csv(tmp_path / "texts.csv", ["text", "label"], rows)
    usual = {"data.source": source, "finetune.epochs": 15, "finetune.learning_rate": 0.01}

    def run(settings, workdir="model", name="finetune"):
        flags = [f"--config.{key}={value}" for key, value in (usual | settings).items()]
        flags += [f"--workdir={tmp_path / workdir}"] if workdir else []
        return command(name, "--config=custom", *flags)

    return run


def probabilities(folder, **settings):
    classifier = load_classifier(ModelSettings(str(folder), **settings), folder / "cache")
    batch = classifier.prepare(TEXTS).batch(np.arange(len(TEXTS)), 48)
    return classifier.output.probabilities(classifier.logits(batch))


def test_it_learns_resumes_exactly_and_guards_its_folder(run, tmp_path, monkeypatch, capsys):
    assert run(SCRATCH) == 0
    assert read_json(tmp_path / "model/finetune.json")["accuracy"]["test"] > 0.9
    weights = tmp_path / "model/model.safetensors"

    def save_and_stop(monitor, state, update=CheckpointMonitor.update):
        update(monitor, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointMonitor, "update", save_and_stop)
        assert run(SCRATCH | {"checkpoint_seconds": 0}, "stopped") == 130
    assert run(SCRATCH, "stopped") == 0
    assert "Resuming classifier at step 1" in capsys.readouterr().err
    assert (tmp_path / "stopped/model.safetensors").read_bytes() == weights.read_bytes()

    written = weights.stat().st_mtime_ns
    assert run(SCRATCH) == 0
    assert run(SCRATCH | {"finetune.seed": 1}) == 2
    assert "finetune.seed" in capsys.readouterr().err
    assert weights.stat().st_mtime_ns == written
    assert not any(str(tmp_path).encode() in held for held in contents(weights.parent).values())
    weights.unlink()
    assert run(SCRATCH) == 0
    assert (tmp_path / "stopped/model.safetensors").read_bytes() == weights.read_bytes()

    assert run({"model.name": tmp_path / "model", "finetune.epochs": 0.1}, "further") == 0
    assert read_json(tmp_path / "further/finetune.json")["accuracy"]["test"] > 0.9


def test_runs_with_other_seeds_and_layers_share_one_cached_classifier(run, tmp_path):
    settings = SCRATCH | {"cache_dir": tmp_path / "cache", "finetune.max_rows": 200}
    other = {"seed": 3, "concepts.count": 4, "model.layer": 0, "data.max_rows": 60}
    assert run(settings, None, "extract") == run(settings | other, None, "extract") == 0
    assert len(list((tmp_path / "cache/classifiers").iterdir())) == 1


def test_mistakes_are_named_and_leave_nothing_in_the_way(run, tmp_path, capsys):
    base = write_tiny_classifier(tmp_path / "base")
    for settings, workdir, message in [
        ({}, "model", "Set finetune.base"),
        ({"finetune.architecture": "transfomer"}, "model", "Did you mean 'transformer'"),
        (SCRATCH | {"data.label_column": "none"}, "model", "needs labels"),
        (SCRATCH | {"finetune.sizes.heads": 3}, "model", "must divide"),
        ({"finetune.architecture": "toy_cnn", "finetune.sizes.depth": 3}, "model", "not a toy"),
        ({"finetune.base": base}, "base", "already holds"),
    ]:
        assert run(settings, workdir) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_transformers_reads_an_encoder_with_a_new_head(run, tmp_path, family):
    torch = pytest.importorskip("torch")
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=80, num_hidden_layers=2, **sizes)
    torch.manual_seed(0)
    # A bare body with a pooler, and a pre-training model without one.
    auto = transformers.AutoModel if family == "bert" else transformers.AutoModelForMaskedLM
    body = auto.from_config(config)
    body.save_pretrained(tmp_path / "base")
    write_tiny_tokenizer(tmp_path / "base")
    assert run({"finetune.base": tmp_path / "base"}) == 0

    folder = tmp_path / "model"
    assert read_json(folder / "finetune.json")["accuracy"]["test"] > 0.9
    model, notes = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(notes.values())
    assert model.config.id2label == {0: "bad", 1: "great"}
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    expected = model(**batch).logits.softmax(-1).detach()
    np.testing.assert_allclose(probabilities(folder), expected, atol=1e-5)
    before, after = (m.get_input_embeddings().weight.detach() for m in (body, model))
    assert torch.equal(before[60:], after[60:]) and not torch.equal(before, after)


def test_transformers_reads_a_fine_tuned_t5(run, tmp_path):
    torch = pytest.importorskip("torch")
    import transformers

    from tests.support.prompted import write_prompted_model

    base = write_prompted_model(tmp_path / "base", "t5")
    prompt = {"model.prompt": "movie {text}:", "model.label_words": "bad,great"}
    assert run({"finetune.base": base, "finetune.epochs": 30} | prompt) == 0
    folder = tmp_path / "model"
    record = read_json(folder / "finetune.json")
    assert str(tmp_path) not in str(record)
    name = "generation_config.json"
    assert read_json(folder / name) == read_json(tmp_path / "base" / name)
    losses = record["curves"][0]["terms"]["cross_entropy"]
    assert losses[-1] < losses[0] / 4
    saved = load_file(folder / "model.safetensors")
    assert saved.keys() == load_file(tmp_path / "base/model.safetensors").keys()

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer([f"movie {text}:" for text in TEXTS], padding=True, return_tensors="pt")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    logits = model(**batch, decoder_input_ids=torch.zeros((len(TEXTS), 1), dtype=int)).logits
    labels = tokenizer.convert_tokens_to_ids(["▁bad", "▁great"])
    ours = probabilities(folder, prompt="movie {text}:", label_words=("bad", "great"))
    np.testing.assert_allclose(ours[:, :2], logits[:, 0].softmax(-1)[:, labels].detach(), atol=1e-4)
