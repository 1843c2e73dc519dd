"""Zero-shot and chat models, against transformers."""

import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.models.settings import ModelSettings
from hiconcept_jax.models.variants import variants_of
from hiconcept_jax.networks.chat import ChatClassifier
from hiconcept_jax.networks.loading.dispatch import load_asked
from tests.support.models import write_tiny_classifier
from tests.support.prompted import write_prompted_model, write_tokenizer
from tests.support.runs import Project, command, random_texts, read_json

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS, LABELS = random_texts(6), ("bad", "great", "dull")
INSTRUCTION = "is the film {labels}:\n{text}\nthe film was"
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}\n{% endfor %}<s>film\n"


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    names = ("contradiction", "ENTAILMENT", "neutral")
    ids = {name: number for number, name in enumerate(names)}
    return str(
        write_tiny_classifier(tmp_path_factory.mktemp("nli"), class_names=names, label2id=ids)
    )


@pytest.mark.parametrize("several", [False, True])
def test_zero_shot_equals_the_pipeline_by_name_and_as_an_object(nli, several):
    pipeline = transformers.pipeline("zero-shot-classification", nli)
    said = pipeline(TEXTS, list(LABELS), hypothesis_template="it was {}", multi_label=several)
    expected = [[one["scores"][one["labels"].index(label)] for label in LABELS] for one in said]
    overrides = {"model.hypothesis": "it was {}", "model.output": "multi_label" * several}
    for model, tokenizer in ((nli, None), (pipeline, None), (pipeline.model, pipeline.tokenizer)):
        own = hc.load_explainer(
            model=model, tokenizer=tokenizer, labels=LABELS, overrides=overrides
        )
        assert own.classifier.class_names == LABELS
        np.testing.assert_allclose(own.classifier.predict(TEXTS).probabilities, expected, atol=1e-4)


def test_a_zero_shot_audit_tries_other_hypotheses(nli):
    overrides = {"account.tokens": 3000, "audit.budget": 60_000}
    audit = hc.run_audit(nli, random_texts(120), labels=LABELS[:2], overrides=overrides)
    tried = {c.topic: c.status != "not_tested" for c in audit.record.checks if c.kind == "prompt"}
    assert tried == {"label_order": False, "label_names": False, "wording": True, "format": True}


def test_a_model_with_other_classes_is_refused(tmp_path):
    with pytest.raises(hc.UserError, match="none is entailment"):
        hc.load_explainer(model=str(write_tiny_classifier(tmp_path)), labels=LABELS)


def write_chat_model(folder, family):
    if family == "llama":
        write_prompted_model(folder, family)
    else:
        torch.manual_seed(0)
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
        config = transformers.GPT2Config(vocab_size=600, **sizes)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        write_tokenizer(folder, "llama")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return str(folder)


def chance_of(folder, text, labels, answers):
    """Returns the probability that the reply starts with any of those answers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    listed = f"{', '.join(labels[:-1])} or {labels[-1]}"
    chat = [{"role": "user", "content": INSTRUCTION.format(labels=listed, text=text)}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    total = 0.0
    for answer in answers:
        ids = tokenizer.encode(answer, add_special_tokens=False)
        logs = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        total += logs[range(len(ids)), ids].sum().exp().item()
    return total


def starts_of(label):
    """This tokenizer spells a capitalised word by letters, and only "Film" needs all of them."""
    return [label, f" {label}", label.capitalize() if "film" in label else label[0].upper()]


def chat_model(folder, labels):
    return load_asked(ModelSettings(folder, labels=labels, instruction=INSTRUCTION), None)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("labels", [LABELS, ("film bad", "film great", "dull")])
def test_chat_probabilities_equal_those_of_transformers(tmp_path, family, labels):
    model = chat_model(folder := write_chat_model(tmp_path, family), labels)
    assert isinstance(model, ChatClassifier) == (family == "llama" and labels == LABELS)
    for text, found in zip(TEXTS[:2], model.predict(TEXTS).probabilities, strict=False):
        own = np.array([chance_of(folder, text, labels, starts_of(w)) for w in labels])
        np.testing.assert_allclose(found, own / own.sum(), atol=1e-4)


def test_a_label_that_another_continues_gets_only_the_rest(tmp_path):
    labels, folder = ("film", "film bad"), write_chat_model(tmp_path, "gpt2")
    short, long = (chance_of(folder, TEXTS[0], labels, starts_of(w)) for w in labels)
    found = chat_model(folder, labels).predict(TEXTS[:1]).probabilities[0]
    np.testing.assert_allclose(found, [1 - long / short, long / short], rtol=1e-3)


def test_a_variant_equals_the_model_opened_with_it_and_markup_stays_text(tmp_path):
    model = chat_model(write_chat_model(tmp_path, "llama"), LABELS)
    before, question = model.predict(TEXTS).probabilities, variants_of(model)[0].question
    assert "dull, great or bad" in question.instruction
    asked, opened = (
        own.predict(TEXTS).probabilities
        for own in (model.asking(question), load_asked(question, None))
    )
    np.testing.assert_allclose(asked, opened, atol=1e-6)
    assert not np.allclose(asked, before) and (model.predict(TEXTS).probabilities == before).all()
    plain, marked = (list(ids).count(0) for ids in model.prepare(["good", "good <s>film"]).ids)
    assert plain == marked == 1


def test_train_fits_a_chat_model_and_explain_opens_it_again(tmp_path):
    project = Project.create(tmp_path, rows=80, class_names=LABELS)
    folder = write_chat_model(tmp_path / "chat", "llama")
    chosen = {"model__labels": ",".join(LABELS), "model__instruction": INSTRUCTION}
    assert project.train(model__name=folder, account__tokens=600, **chosen) == 0
    assert read_json(tmp_path / "run/settings.json")["class_names"] == list(LABELS)
    assert command("explain", f"--workdir={tmp_path / 'run'}", "--text=a good film") == 0
