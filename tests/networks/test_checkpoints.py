import numpy as np
import pytest

from hiconcept_jax.networks import checkpoints


@pytest.mark.parametrize("name", ["run[1]", "runs\\imdb", "run.__lock", "a*b?{c}%20#é :|"])
def test_a_checkpoint_is_whole_and_in_its_folder_whatever_the_folder_is_called(tmp_path, name):
    path = tmp_path / name / "concepts"
    checkpoints.save_module(path, (np.arange(3),))
    assert [found.name for found in tmp_path.iterdir()] == [name]
    np.testing.assert_array_equal(checkpoints.load_module(path, [])[0], [0, 1, 2])
    moved = path.parent.rename(tmp_path / "plain") / path.name
    np.testing.assert_array_equal(checkpoints.load_module(moved, [])[0], [0, 1, 2])
