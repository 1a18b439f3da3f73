from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from harness.errors import HarnessError
from harness.pytorch import data_length, to_device

Pair = namedtuple("Pair", "x y")


@dataclass(frozen=True)
class Sample:
    name: str
    pixels: torch.Tensor


def test_tensors_move_and_containers_keep_their_types():
    ones = torch.ones(2)
    backwards = np.broadcast_to(np.arange(3)[::-1], (2, 3))
    batch = OrderedDict(
        pair=Pair(ones, [backwards, "text"]),
        sample=Sample("a", ones),
        encoded=UserDict(ids=ones),
        packed=pack_sequence([ones]),
        words=np.array(["a"]),
    )
    moved = to_device(batch, "meta")
    assert [type(each) for each in (moved, *moved.values())] == [
        type(each) for each in (batch, *batch.values())
    ]
    pair, packed = moved["pair"], moved["packed"]
    assert all(each.is_meta for each in (pair.x, pair.y[0], moved["sample"].pixels, moved["encoded"]["ids"]))
    assert packed.data.is_meta and not packed.batch_sizes.is_meta and pair.y[1] == "text"
    assert batch["pair"].x is batch["sample"].pixels is batch["encoded"]["ids"] is ones
    assert to_device(backwards, "cpu").tolist() == [[2, 1, 0]] * 2


@pytest.mark.parametrize(
    "batch",
    [
        torch.zeros(3, 5),
        (np.zeros((3, 5)), torch.zeros(7)),
        {"names": ["a"], "step": torch.tensor(1), "inner": [torch.zeros(3)]},
        Sample("a", torch.zeros(3)),
        pack_sequence([torch.ones(2)] * 3),
    ],
)
def test_a_batch_is_as_long_as_its_first_tensor(batch):
    assert data_length(batch) == 3


def test_a_batch_without_a_tensor_has_no_length():
    with pytest.raises(HarnessError, match="get_batch_length"):
        data_length(["a", "b"])
