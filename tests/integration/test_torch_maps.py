"""Streams with transforms, through PyTorch."""

import threading

import pytest
import torch
from torch.utils.data import DataLoader

import datalayer
from tests.support.records import Integers, lists

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def noisy():
    stream = Integers(53).stream(shuffle=True)
    return stream.random_map(lambda n, rng: torch.tensor([n, rng.integers(10**9)]), threads=2)


@pytest.mark.parametrize("options", [{}, {"num_workers": 3, "persistent_workers": True}])
def test_workers_and_resumes_change_no_draw(options):
    stream = noisy()
    expected = [lists(stream.batches(8)) for _ in range(2)]
    loader = noisy().to_torch_loader(8, **options)
    assert lists(loader) == expected[0]
    assert not [thread for thread in threading.enumerate() if thread.name == "datalayer-map"]
    assert lists(loader, 3) == expected[1][:3]
    resumed = noisy().to_torch_loader(8, collate_fn=torch.stack)
    resumed.load_state_dict(loader.state_dict())
    assert lists(resumed) == expected[1][3:]
    assert lists(DataLoader(noisy().to_torch(8), batch_size=None, **options)) == expected[0]
    assert lists(DataLoader(noisy().to_torch(), batch_size=8, **options)) == expected[0]


def test_a_map_may_remove_nulls_but_not_pass_them_on(storage):
    stream = storage.submit([{"age": 3}, {"age": None}], "d", 1).stream()
    assert lists(stream.map(lambda record: record["age"] or -1).to_torch_loader(2)) == [[3, -1]]
    with pytest.raises(datalayer.DataLayerError, match="age has nulls"):
        list(stream.map(dict).to_torch_loader(2))


def test_an_exception_in_a_worker_names_its_record():
    loader = Integers(9).stream().map(lambda n: 1 / (int(n) - 5)).to_torch_loader(2, num_workers=1)
    with pytest.raises(ZeroDivisionError, match="record 5, at position 5"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_map_that_is_made_again_for_each_epoch_is_refused(workers):
    stream, epochs = Integers(9).stream(shuffle=True), []
    with pytest.raises(datalayer.DataLayerError, match="before your loop over epochs"):
        for _ in range(2):
            epochs.append(lists(stream.map(int).to_torch_loader(4, num_workers=workers)))
    assert len(epochs) == 1
