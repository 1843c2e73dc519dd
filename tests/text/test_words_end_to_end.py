"""What decides a tiny model's class is found as a word and as a keyword."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import hiconcept_jax as hc
from hiconcept_jax.explain.phrases.game import Span
from hiconcept_jax.report.explanation import SideBySide, WordExplanationView, render_words
from hiconcept_jax.report.explanation_terminal import print_side_by_side
from hiconcept_jax.text.words import split_words
from tests.support.browser import open_page
from tests.support.models import VOCABULARY, write_tiny_classifier
from tests.support.runs import Project, command, random_texts, read_json, write_csv


def write_model(folder, *triggers):
    """Writes a model that says "positive" only if it reads one of these tokens, which it adds."""
    write_tiny_classifier(folder, depth=2, vocab_size=len(VOCABULARY) + len(triggers))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([token for token in triggers if token not in VOCABULARY])
    tokenizer.save(str(folder / "tokenizer.json"))
    weights = load_file(folder / "model.safetensors")
    name, signal = "bert.embeddings.word_embeddings.weight", np.eye(32, dtype=np.float32)
    table = np.pad(weights[name], ((0, len(triggers)), (0, 0)))
    # Only the triggers use the first two dimensions, which attention averages into [CLS].
    table[:, :2] = 0
    table[:, 2:] -= table[:, 2:].mean(axis=1, keepdims=True)
    table[VOCABULARY.index("[CLS]")] = signal[2] - signal[3]
    table[[tokenizer.token_to_id(token) for token in triggers]] = signal[0] - signal[1]
    for key in weights:
        if key.endswith(("query.weight", "output.dense.weight")):
            weights[key] = np.zeros_like(weights[key])
    block = "bert.encoder.layer.1.attention"
    weights |= {
        name: table,
        f"{block}.self.value.weight": signal,
        f"{block}.output.dense.weight": signal,
        "bert.pooler.dense.weight": signal,
        "classifier.weight": np.stack([0 * signal[0], 30 * signal[0]]),
        "classifier.bias": np.float32([3, 0]),
    }
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def explainer(folder, *triggers):
    return hc.load_explainer("custom", {"model.name": str(write_model(folder, *triggers))})


def test_an_added_token_has_the_largest_score(tmp_path):
    tokens = ["<url>", "[TITLE]", "@USER", "<s>", "$T$", "อร่อย"]
    model = explainer(tmp_path, *tokens)
    for token in tokens:
        found = model.explain(f"i loved it {token} too")
        assert (found.predicted, found.words) == ("positive", ["i", "loved", "it", token, "too"])
        assert found.words[np.argmax(found.scores)] == token


def test_a_typed_separator_is_hidden_and_the_tokenizers_own_is_not(tmp_path):
    text = explainer(tmp_path, "<url>").masked("good [SEP] film")
    assert text.owners[1, :5].tolist() == [False, False, True, False, False]


def test_words_that_share_a_token_share_its_score(tmp_path):
    text = explainer(tmp_path, "อร่อยมาก").masked("อาหารอร่อยมาก")
    positive = text(~np.eye(3, dtype=bool))[:, 1] > 0.5
    assert positive.tolist() == [True, False, False]
    assert text.per_word(np.ones(text.owners.shape[1])).tolist() == [1, 0.5, 0.5]


def test_a_run_of_marks_ends_a_sentence(tmp_path):
    assert explainer(tmp_path, "<url>").masked("good!!! i loved it").sentence_starts() == [2]


@pytest.mark.parametrize(
    ("spellings", "keyword", "settings"),
    [
        ([":("], ":(", {}),
        ([":("], ":(", {"model__layer": 1, "concepts__method": "kmeans"}),
        (["KIRIK", "kırık"], "kırık", {}),
    ],
)
def test_the_deciding_word_leads_its_concept_and_is_a_shortcut(
    tmp_path, spellings, keyword, settings
):
    write_model(tmp_path / "model", *spellings)
    rows = [
        [f"{text} {spellings[i % len(spellings)]}" if i % 3 == 0 else text]
        for i, text in enumerate(random_texts(300))
    ]
    write_csv(tmp_path / "texts.csv", ["text"], rows)
    assert Project(tmp_path).train(**settings) == 0
    live = hc.load_run(tmp_path / "run").live
    assert keyword in [concept.keywords[0] for concept in live if concept.keywords]
    assert command("verify", f"--workdir={tmp_path / 'run'}") == 0
    assert read_json(tmp_path / "run" / "verify.json")["shortcuts"][0]["word"] == keyword


def tree(text):
    """Returns a hierarchy that parts the first word from the two after it."""
    words = split_words(text)
    spans = [Span(0, 3, 0.9), Span(0, 1, -0.2), Span(1, 3, 0.7), Span(1, 2, 0.4), Span(2, 3, 0.1)]
    view = WordExplanationView(
        *(text, "yes", {"yes": 1.0}, [word.text for word in words], [word[1:] for word in words]),
        *("hedge", "yes", [-0.2, 0.4, 0.1], spans, None, 0, False, []),
    )
    return SideBySide([view])


@pytest.mark.parametrize(
    ("text", "order"),
    [("الطعام لذيذ جدا", -1), ("@USER טעים מאוד", -1), ("very good שלום", 1)],
)
def test_the_tree_and_the_heat_map_follow_the_text(tmp_path, text, order):
    (tmp_path / "page.html").write_text(render_words([tree(text)]), "utf-8")
    with open_page(tmp_path / "page.html") as page:
        for words in (".hcw-maps span", ".hcw-tree tr:last-child td"):
            lefts = [word.bounding_box()["x"] for word in page.locator(words).all()]
            assert np.sign(np.diff(lefts)).tolist() == [order, order]


def test_a_terminal_gets_a_line_for_each_right_to_left_span(capsys):
    print_side_by_side(tree("الطعام لذيذ جدا"))
    assert "\n-0.20 · الطعام\n+0.70 · لذيذ جدا\n" in capsys.readouterr().out


def test_a_quoted_phrase_gains_no_spaces():
    assert tree("电影非常精彩").explanations[0].quote(Span(1, 3, 0)) == "非常精彩"
