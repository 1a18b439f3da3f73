import numpy as np
import pytest

import datalayer
from harness import HarnessError
from harness.tf.feed.arrays import Arrays

ROWS = [
    {"n": 1, "pair": [1.5, 2.5], "tokens": [1, 2, 3], "text": "a", "words": ["a", "b"], "nothing": None},
    {"n": None, "pair": None, "tokens": None, "text": None, "words": None, "nothing": None},
    {"n": 3, "pair": [0.5, 0.5], "tokens": [4], "text": "c", "words": ["c"], "nothing": None},
]


@pytest.fixture
def ref(storage):
    return storage.submit(ROWS, "rows", 1)


@pytest.mark.parametrize("key", ROWS[0])
def test_a_null_is_refused_by_name(ref, key):
    with pytest.raises(
        datalayer.DataLayerError, match=rf"field {key} has nulls.*fill_nulls\({{'{key}': 0}}\)"
    ):
        ref.select([key]).stream(with_position=True).to_tf_dataset()


def test_objects_are_refused_by_name(storage):
    ref = storage.submit([{"n": 1, "messages": [{"role": "user"}]}], "chats", 1)
    with pytest.raises(datalayer.DataLayerError, match=r"field messages holds Python objects.*ref\.select"):
        ref.stream().to_tf_dataset()
    assert list(ref.select("n").stream().to_tf_dataset()) == [1]


def test_every_path_gives_the_filled_values(ref):
    filled = ref.fill_nulls({"n": -1, "pair": 9, "tokens": [7, 7], "text": "?", "words": ["?"], "nothing": 5})
    second = list(filled.stream().to_tf_dataset().as_numpy_iterator())[1]
    expected = {"n": -1, "pair": [9, 9], "tokens": [7, 7], "text": b"?", "words": [b"?"], "nothing": 5}
    assert {key: np.asarray(value).tolist() for key, value in second.items()} == expected
    dataset = filled.select(["n", "pair", "text", "tokens"]).stream().to_tf_dataset()
    [padded], [ragged] = dataset.padded_batch(3), dataset.ragged_batch(3)
    assert padded["tokens"].numpy().tolist() == [[1, 2, 3], [7, 7, 0], [4, 0, 0]]
    assert ragged["tokens"].to_list() == [[1, 2, 3], [7, 7], [4]]
    for batch in padded, ragged:
        assert [batch[key].numpy().tolist()[1] for key in ("n", "pair", "text")] == [-1, [9, 9], b"?"]


def test_a_trial_s_arrays_keep_their_masks(ref):
    with pytest.raises(HarnessError, match=r"field \[1\] has masked values.*fill_nulls"):
        Arrays((np.zeros(3), ref[:]["n"]), "training")
