"""`to_torch_loader` in one process. Ranks are given as numbers."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import datalayer
from tests.support.records import Integers, lists
from tests.support.torch_loaders import WORKERS, epochs, loader_of, stored_numbers

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def ref(tmp_path):
    return stored_numbers(tmp_path)


@pytest.mark.parametrize(
    "options", [*WORKERS, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}]
)
def test_workers_change_neither_the_batches_nor_the_state(ref, options):
    expected = epochs(ref, 4, rank=1, world_size=2)
    loader = ref.stream(shuffle=True, rank=1, world_size=2).to_torch_loader(8, **options)
    assert isinstance(loader, DataLoader) and (len(loader), loader.batch_size) == (7, 8)
    assert lists(loader) == expected[0]
    assert lists(loader, 3) == expected[1][:3]
    state = json.loads(json.dumps(loader.state_dict()))
    assert state["position"] == 103 + 3 * 16
    assert lists(loader) == expected[2]
    loader.load_state_dict(state)
    assert len(loader) == 7
    assert [lists(loader), lists(loader)] == [expected[1][3:], expected[2]]
    loader.set_epoch(3)
    assert lists(loader) == lists(loader) == expected[3]


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equally_many_batches_and_one_state(drop_last):
    loaders = [
        Integers(97).stream(rank=r, world_size=2).to_torch_loader(8, drop_last=drop_last) for r in (0, 1)
    ]
    found = []
    for batches in zip(*loaders, strict=True):
        assert loaders[0].state_dict() == loaders[1].state_dict()
        found.append([batch.tolist() for batch in batches])
    assert len(found) == len(loaders[0]) == len(loaders[1])
    assert sorted(n for step in found for batch in step for n in batch) == list(range(97 - drop_last))
    assert [list(map(len, step)) for step in found[5:]] == ([[8, 8]] if drop_last else [[4, 4], [5, 4]])


def test_ranks_that_cannot_get_equally_many_batches_are_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(datalayer.DataLayerError, match="even=True"):
        list(Integers(5).stream(rank="auto").to_torch_loader(1))
    assert lists(Integers(5).stream(rank="auto", even=True).to_torch_loader(1)) == [[0], [2]]


def test_an_unshuffled_stream_takes_shuffle_false(ref):
    assert lists(ref.stream().to_torch_loader(3, shuffle=False), 1) == [[0, 1, 2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_numbers_become_tensors_and_the_rest_lists(tmp_path, workers):
    records = [
        {
            "image": np.full((2, 2), n, "uint8"),
            "pair": (n, n > 0),
            "half": np.array([n + 0.5], ml_dtypes.bfloat16),
            "tokens": np.arange(n + 1),
            "name": f"n{n}",
        }
        for n in range(2)
    ]
    ref = datalayer.open_storage(tmp_path).submit(records, "d", 1)
    (batch,) = ref.stream().to_torch_loader(2, num_workers=workers)
    torch.testing.assert_close(
        batch["image"], torch.tensor([[[0] * 2] * 2, [[1] * 2] * 2], dtype=torch.uint8)
    )
    torch.testing.assert_close(batch["pair"], (torch.tensor([0, 1]), torch.tensor([False, True])))
    torch.testing.assert_close(batch["half"], torch.tensor([[0.5], [1.5]], dtype=torch.bfloat16))
    torch.testing.assert_close(batch["tokens"], [torch.tensor([0]), torch.tensor([0, 1])])
    assert batch["name"] == ["n0", "n1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, r"ref.stream\(shuffle=True\)"),
        ({"shuffle": False}, r"the stream decides.*Leave it out.*shuffle=False"),
        ({"sampler": [1, 2]}, "subset"),
        ({"batch_sampler": [[1]]}, "subset"),
        ({"in_order": False, "num_workers": 1}, "in_order=False"),
        ({"workers": 2}, "no option workers.*num_workers"),
    ],
)
def test_options_that_would_break_the_order_are_refused(ref, options, message):
    with pytest.raises(datalayer.DataLayerError, match=message):
        loader_of(ref, **options)


def test_a_loader_that_is_rebuilt_from_its_parts_is_refused(ref):
    loader = loader_of(ref)
    for options in ({"batch_size": 4}, {"batch_size": None, "sampler": loader.sampler}):
        with pytest.raises(datalayer.DataLayerError, match=r"stream.to_torch\(\)"):
            list(DataLoader(loader.dataset, **options))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_collate_fn_that_is_set_later_gets_each_batch(ref, workers):
    loader = loader_of(ref, num_workers=workers)
    loader.collate_fn = torch.Tensor.tolist
    assert list(loader) == epochs(ref, 1)[0]


def test_a_collate_fn_runs_only_when_its_batch_is_asked_for(ref):
    calls = []
    batches = iter(loader_of(ref, collate_fn=calls.append))
    for step in range(1, 5):
        next(batches)
        assert len(calls) == step


def test_the_profiler_sees_the_loader(ref):
    with torch.autograd.profiler.profile() as profile:
        lists(loader_of(ref), 3)
    assert sum(event.name.startswith("enumerate(DataLoader)") for event in profile.function_events) == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_that_raises_stop_iteration_does_not_end_the_pass(ref, workers):
    two = iter(range(2))
    with pytest.raises(datalayer.DataLayerError, match="StopIteration after 2 of 13"):
        list(loader_of(ref, num_workers=workers, collate_fn=lambda _: next(two)))
