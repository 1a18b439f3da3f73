import numpy as np
import pytest

import datalayer
from tests.support.records import Integers, read


def test_positions_come_with_the_records_in_every_form(storage):
    ref = storage.submit(({"n": n, "row": np.arange(n % 3)} for n in range(10)), "d", 1)
    options = {"shuffle": True, "rank": 1, "world_size": 2, "start": 6, "epochs": 2}
    expected = list(zip(range(7, 20, 2), (r["n"] for r in ref.stream(**options)), strict=True))

    def stream():
        return ref.stream(with_position=True, **options)

    assert [(position, record["n"]) for position, record in stream()] == expected
    assert [(int(position), int(record["n"])) for position, record in stream().to_tf_dataset()] == expected
    for batches in (stream().batches(3), stream().to_tf_dataset().padded_batch(3).as_numpy_iterator()):
        assert [pair for where, batch in batches for pair in zip(where, batch["n"], strict=True)] == expected


def test_positions_go_on_from_pass_to_pass():
    stream = Integers(3).stream(with_position=True)
    assert [position for _ in range(2) for position, _ in stream] == list(range(6))


@pytest.mark.parametrize("names", [("HOROVOD_RANK", "HOROVOD_SIZE"), ("RANK", "WORLD_SIZE")])
def test_the_launchers_rank_is_used_only_on_request(monkeypatch, names):
    assert read(Integers(5).stream(rank="auto")) == [0, 1, 2, 3, 4]
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "3")
    assert read(Integers(5).stream(rank="auto")) == [1, 4]
    assert read(Integers(5).stream()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"RANK": "1"}, {}, "WORLD_SIZE=''"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, {}, "a rank below a size"),
        ({"RANK": "0", "WORLD_SIZE": "1", "HOROVOD_RANK": "1", "HOROVOD_SIZE": "2"}, {}, "disagree"),
        ({}, {"world_size": 2}, "sets both"),
    ],
)
def test_a_doubtful_rank_is_refused(monkeypatch, variables, options, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(datalayer.DataLayerError, match=message):
        Integers(5).stream(rank="auto", **options)
