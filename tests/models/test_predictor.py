import numpy as np
import pytest

import hiconcept_jax as hc
from hiconcept_jax.models.function import FunctionClassifier
from hiconcept_jax.models.predictor import OverBudget, Predictor


class Counting(FunctionClassifier):
    """Answers with each text's length, and remembers what it was asked."""

    def __init__(self, scale=1 / 3, opaque=False):
        super().__init__(self.lengths, output="regression")
        self.asked, self.scale, self.opaque = [], scale, opaque
        self.settle(1)

    def lengths(self, texts):
        self.asked += texts
        return [len(text) * self.scale for text in texts]


def test_each_text_is_run_once_and_saved_answers_are_exact(tmp_path):
    first, second, texts = Counting(), Counting(), ["a", "电影", "a", "", "long one"]
    with Predictor(first, 1.0, tmp_path) as predictor:
        predictor(texts[:3])
        predictor(texts)
    resumed = Predictor(second, 1.0, tmp_path)
    again = resumed.predict_edits([*texts, "new!"])
    assert (first.asked, second.asked) == (["a", "电影", "long one"], ["new!"])
    np.testing.assert_array_equal(
        again.probabilities[:, 1], np.array([1, 2, 1, np.nan, 8, 4]) * (1 / 3) - 1
    )
    assert again.decisions[:, 0].tolist() == [0, 0, 0, -1, 1, 1]
    assert (resumed.spent, resumed.skipped) == (predictor.spent + 2, 1)


def test_it_saves_by_itself_only_when_the_time_is_up(tmp_path):
    Predictor(Counting(), folder=tmp_path)(["lost"])
    Predictor(Counting(), folder=tmp_path, seconds=0)(["kept"])
    Predictor(later := Counting(), folder=tmp_path)(["lost", "kept"])
    assert later.asked == ["lost"]


def test_a_damaged_file_costs_only_its_own_answers(tmp_path, caplog):
    Predictor(Counting(), folder=tmp_path, seconds=0)(["lost"])
    [damaged] = tmp_path.iterdir()
    Predictor(Counting(), folder=tmp_path, seconds=0)(["kept"])
    damaged.write_bytes(damaged.read_bytes()[:40])
    Predictor(later := Counting(), folder=tmp_path)(["lost", "kept"])
    assert later.asked == ["lost"] and damaged.name in caplog.text


def test_an_opaque_model_is_asked_for_some_stored_answers_again(tmp_path):
    texts = [f"text {number}" for number in range(100)]
    Predictor(Counting(opaque=True), folder=tmp_path, seconds=0)(texts)
    Predictor(same := Counting(opaque=True), folder=tmp_path)(texts)
    assert 0 < len(same.asked) < 10
    with pytest.raises(hc.UserError, match="has changed"):
        Predictor(Counting(scale=0.5, opaque=True), folder=tmp_path)(texts)


def test_what_the_budget_cannot_cover_is_not_run():
    predictor = Predictor(model := Counting())
    predictor.budget = 3
    predictor(["two words"])
    with pytest.raises(OverBudget):
        predictor(["one", "more"])
    assert (model.asked, predictor.spent) == (["two words"], 2)
