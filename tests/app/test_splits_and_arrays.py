import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import hiconcept_jax as hc
from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.workload import open_workload
from hiconcept_jax.base.outputs import Output
from hiconcept_jax.explain.fitted.mistakes import check_predictions
from hiconcept_jax.models.classifier import Answers
from tests.support.arrays import clustered, random_bottleneck
from tests.support.runs import Project, command, random_texts, read_csv, read_json


def test_a_token_level_run_stores_no_padding(tmp_path):
    project = Project.create(tmp_path)
    assert project.train(model__layer=1) == 0
    stored = sum(len(np.load(path)) for path in project.stores()[0].glob("*.values.npy"))
    assert stored == sum(len(text.split()) + 2 for text in random_texts(150))
    assert read_json(tmp_path / "run/concepts.json")["concepts"]


def test_explain_uses_the_layer_that_a_method_chose_for_itself(tmp_path):
    assert Project.create(tmp_path, rows=60).train(concepts__method="grounded") == 0
    run = hc.load_run(tmp_path / "run")
    assert run.settings.model.layer == 1
    test = [row for row in read_csv(run.folder / "predictions.csv") if row["split"] == "test"]
    explanations = list(run.explain_all([row["text"] for row in test]))
    assert run.live
    for concept in run.live:
        effects = [
            abs(c.effect) for one in explanations for c in one.concepts if c.id == concept.id
        ]
        assert sum(effects) / len(test) == pytest.approx(concept.cace, abs=1e-4)


def test_memory_stays_bounded_as_concepts_are_added():
    values = jax.ShapeDtypeStruct((64, 128, 256), np.float32)

    def scratch_bytes(count):
        effects = jax.jit(lambda model, x: hc.removal_effects(model, _deep_head, x))
        compiled = effects.lower(random_bottleneck(256, count), values).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(100) < 2 * scratch_bytes(10)


def _deep_head(x):
    return (jax.nn.softmax(x @ x.swapaxes(1, 2)) @ x)[:, 0, :2]


@pytest.mark.parametrize("form", ["npz", "safetensors"])
def test_train_on_saved_arrays(tmp_path, form):
    values, head = clustered(positions=None if form == "npz" else 3)
    weight, bias = np.asarray(head.weight), np.asarray(head.bias)
    labels = (values.reshape(240, -1, 12).mean(axis=1) @ weight + bias).argmax(axis=1)
    source, flags = tmp_path / f"rows.{form}", ["--config=custom", "--config.concepts.steps=200"]
    if form == "npz":
        np.savez(source, activations=values, labels=labels, weight=weight, bias=bias)
    else:
        save_file({"activations": values, "labels": labels}, source)
        save_file({"weight": weight, "bias": bias}, tmp_path / "head.safetensors")
        flags.append(f"--config.model.name={tmp_path / 'head.safetensors'}")
    assert command("train", *flags, f"--config.data.source={source}", f"--workdir={tmp_path}") == 0
    rows = read_csv(tmp_path / "predictions.csv")
    assert [int(row["predicted"]) for row in rows] == labels.tolist()
    assert read_json(tmp_path / "metrics.json")["classifier_accuracy"] == 1


def test_a_concept_that_the_validation_rows_miss_is_shown_or_else_warned_of(tmp_path):
    source, flags = tmp_path / "a.npz", ["--config=custom", "--config.concepts.method=pca"]
    flags += [f"--config.data.source={source}", "--config.concepts.count=2"]
    values = np.random.default_rng(0).normal(size=(100, 2))
    np.savez(source, activations=values, weight=np.eye(2))
    examples = open_workload(load_settings("custom", {"data.source": str(source)})).examples
    train, validation = (examples.source_rows[examples.rows_of(s)] for s in ("train", "validation"))
    values[validation] = values[train].mean(axis=0)  # At the mean no concept is present.
    np.savez(source, activations=values, weight=np.eye(2))
    assert command("train", *flags, f"--workdir={tmp_path}") == 0
    assert len(read_json(tmp_path / "concepts.json")["concepts"]) == 2
    flags += ["--config.concepts.dead_below=0.005", f"--workdir={tmp_path / 'given'}"]
    assert command("train", *flags) == 0
    assert "hidden as dead" in read_json(tmp_path / "given/metrics.json")["warnings"][-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activations": np.full((240, 12), np.nan)}, "NaN"),
        ({"weight": np.ones((3, 12))}, "transpose"),
        ({"texts": np.array(["a"] * 240, object)}, "not objects"),
        ({"labels": np.zeros(7, int)}, "240 rows"),
        ({"labels": np.arange(240) % 3 + 1}, "from 0 to 2"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, capsys, change, message):
    values, head = clustered()
    np.savez(tmp_path / "a.npz", **{"activations": values, "weight": head.weight, **change})
    assert command("extract", "--config=custom", f"--config.data.source={tmp_path / 'a.npz'}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shares", "output", "message"),
    [
        ([0.1, 0.2, 0.7], Output.LABEL_WORDS, 'are "Other"'),
        ([0.96, 0.04, 0], Output.LABEL_WORDS, "are one class"),
        ([0.02, 0.02, 0.96], Output.SOFTMAX, "are one class"),
        ([0.5, 0.3, 0.2], Output.LABEL_WORDS, None),
    ],
)
def test_lopsided_answers_get_a_warning(shares, output, message):
    logits = np.eye(3)[np.random.default_rng(0).choice(3, 200, p=shares)]
    warnings = check_predictions(
        Answers(logits, logits.argmax(axis=1)[:, None]), None, output, "abc"
    )
    assert [message in warning for warning in warnings] == ([True] if message else [])


@pytest.mark.parametrize("asked", [False, True])
def test_a_model_at_chance_is_pointed_to_its_prompt_if_it_has_one(asked):
    decisions = np.arange(40)[:, None] % 2
    answers, unrelated = Answers(np.eye(2)[decisions[:, 0]], decisions), np.sort(decisions, axis=0)
    [warning] = check_predictions(answers, unrelated, Output.SOFTMAX, "ab", asked=asked)
    assert "data.label_map" in warning and ("prompt" in warning) == asked
    assert check_predictions(answers, decisions, Output.SOFTMAX, "ab", asked=asked) == []
