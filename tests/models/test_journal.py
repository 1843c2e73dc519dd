import math

import numpy as np

from hiconcept_jax.models.journal import Journal


class Counting:
    """Answers with a third of each text's length, and remembers what it was asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, texts):
        self.asked += texts
        return np.float32([[len(text) / 3, 1] for text in texts])


def test_each_text_is_run_once_and_saved_answers_are_exact(tmp_path):
    first, second, texts = Counting(), Counting(), ["a", "电影", "a", "", "long one"]
    journal = Journal(first, tmp_path / "edits", math.inf)
    journal(texts[:3])
    journal.save()
    journal(texts)
    journal.save()
    again = Journal(second, tmp_path / "edits", math.inf)([*texts, "new"])
    assert (first.asked, second.asked) == (["a", "电影", "", "long one"], ["new"])
    np.testing.assert_array_equal(again, Counting()([*texts, "new"]), strict=True)


def test_it_saves_by_itself_only_when_the_time_is_up(tmp_path):
    Journal(Counting(), tmp_path, math.inf)(["lost"])
    Journal(Counting(), tmp_path, 0)(["kept"])
    Journal(later := Counting(), tmp_path, 0)(["lost", "kept"])
    assert later.asked == ["lost"]


def test_a_damaged_file_costs_only_its_own_answers(tmp_path, caplog):
    Journal(Counting(), tmp_path, 0)(["lost"])
    [damaged] = tmp_path.iterdir()
    Journal(Counting(), tmp_path, 0)(["kept"])
    damaged.write_bytes(damaged.read_bytes()[:40])
    Journal(later := Counting(), tmp_path, 0)(["lost", "kept"])
    assert later.asked == ["lost"] and damaged.name in caplog.text
