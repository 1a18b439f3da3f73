"""Nulls, Python objects and dates, through each kind of PyTorch loader."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

import datalayer

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
DAYS = np.datetime64("2024-02-27") + np.arange(4)
CHATS = [[{"role": "user", "content": text, "tools": None}] * 2 for text in "abcd"]
LOADERS = {
    "loader": lambda ref: ref.stream().to_torch_loader(4),
    "records": lambda ref: DataLoader(ref.stream().to_torch(), 4),
    "batches": lambda ref: DataLoader(ref.stream().to_torch(4), None),
    "ref": lambda ref: DataLoader(ref, 4),
    "subset": lambda ref: DataLoader(Subset(ref, range(4)), 4),
    "concat": lambda ref: DataLoader(ConcatDataset([ref.subset([0, 1]), ref.subset([2, 3])]), 4),
}


@pytest.fixture(params=LOADERS)
def first_batch(request):
    return lambda ref: next(iter(LOADERS[request.param](ref)))


@pytest.fixture
def store(storage):
    def store(**columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return storage.submit(rows, "rows", 1)

    return store


class Wrapped(Dataset):
    def __init__(self, ref):
        self.ref = ref

    def __len__(self):
        return len(self.ref)

    def __getitem__(self, index):
        return list(self.ref[index].values())


def test_dates_give_a_batch(store, first_batch):
    batch = first_batch(store(day=DAYS, wait=DAYS - DAYS[0], n=range(4)))
    assert batch["day"].dtype == DAYS.dtype and (batch["day"] == DAYS[0] + batch["wait"]).all()
    assert batch["day"].tolist() == DAYS.tolist() and torch.equal(batch["n"], torch.arange(4))


def test_objects_are_a_list_with_an_item_for_each_record(store, first_batch):
    batch = first_batch(store(messages=CHATS, extra=[None, 1, "a", [2]], n=range(4)))
    assert (batch["messages"], batch["extra"]) == (CHATS, [None, 1, "a", [2]])
    assert torch.equal(batch["n"], torch.arange(4))


def test_lists_hold_nulls(store, first_batch):
    batch = first_batch(store(name=[None, "a", "", None], tags=[["a"], [], None, ["b", "c"]]))
    assert list(batch["name"]) == [None, "a", "", None]
    assert [tags if tags is None else list(tags) for tags in batch["tags"]] == [["a"], [], None, ["b", "c"]]


@pytest.mark.parametrize("value", [7, [7, 8]])
def test_a_null_never_becomes_a_zero(store, first_batch, value):
    ref = store(n=range(4), age=[value, value, None, value])
    with pytest.raises(datalayer.DataLayerError, match=r"field age has nulls.*fill_nulls\({'age': 0}\)"):
        first_batch(ref)
    filled = np.full_like(value, -1).tolist()
    assert first_batch(ref.fill_nulls(-1))["age"].tolist() == [value, value, filled, value]


def test_workers_give_the_same(store):
    ref = store(day=DAYS, messages=CHATS, age=[1, None, 3, 4]).fill_nulls(2)
    for loader in ref.stream().to_torch_loader(4, num_workers=1), DataLoader(ref, 4, num_workers=1):
        [batch] = loader
        assert (batch["day"].tolist(), batch["messages"]) == (DAYS.tolist(), CHATS)
        assert batch["age"].tolist() == [1, 2, 3, 4]


def test_a_collate_fn_gets_plain_records(store):
    ref = store(age=[1, None, 3, 4], messages=CHATS)
    for loader in (
        ref.stream().to_torch_loader(4, collate_fn=list),
        DataLoader(ref.stream().to_torch(), 4, collate_fn=list),
        DataLoader(ref, 4, collate_fn=list),
    ):
        assert list(loader) == [list(ref)]


def test_a_dataset_of_the_user_s_own(store):
    ref = store(day=DAYS, age=[1, None, 3, 4])
    with pytest.raises(datalayer.DataLayerError, match="field age has nulls"):
        list(DataLoader(Wrapped(ref), 4))
    [(days, ages)] = DataLoader(Wrapped(ref.fill_nulls(2)), 4)
    assert (days.tolist(), ages.tolist()) == (DAYS.tolist(), [1, 2, 3, 4])


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("odd", ["", "\0", "a\0b", "\udc80", "é😀", pytest.param("ab" * 9999, id="long")])
def test_text_comes_as_it_was_stored(storage, odd, compression):
    texts = [odd if n % 97 == 3 else "né" * (n % 5) for n in range(700)]
    ref = storage.submit(texts, "texts", 1, compression=compression)
    batches = list(ref.stream(shuffle=True).to_torch_loader(64))
    assert [text for batch in batches for text in batch] == list(ref.stream(shuffle=True))
    assert next(iter(ref.stream().to_torch_loader(700))) == texts
