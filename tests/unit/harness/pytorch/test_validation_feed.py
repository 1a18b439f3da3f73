"""What the ranks of a PyTorch trial validate on."""

import pytest
import torch

from harness.pytorch.data_loader import DataLoader
from tests.support.torch_feeds import Noisy, Ranks, cached_loader, loader_of


@pytest.mark.parametrize("count", [1, 2, 7, 13])
@pytest.mark.parametrize("slots", [1, 2, 3, 6])
def test_each_record_comes_once_even_if_a_rank_gets_none(config, slots, count):
    for loader in (loader_of(range(count), shuffle=True), cached_loader(count)):
        assert sorted(Ranks(config, slots, validation=loader).validate()) == list(range(count))


def test_every_validation_has_the_same_draws_on_any_slots(config):
    alone, three = (Ranks(config, slots, validation=loader_of(Noisy())) for slots in (1, 3))
    assert alone.validate() == alone.validate() == sorted(three.validate())


def test_a_batch_samplers_batches_stay_whole(config):
    def loader(context):
        return DataLoader(range(6), batch_sampler=[[5], [0, 2, 4], (3, 1)])

    first, second = Ranks(config, 2, validation=loader).validation_feeds
    assert [(batch.tolist(), size) for batch, size in first.share()] == [([5], 1), ([3, 1], 2)]
    assert [(batch.tolist(), size) for batch, size in second.share()] == [([0, 2, 4], 3)]


@pytest.mark.parametrize("loader", [loader_of(range(10)), cached_loader()], ids=["map-style", "cached"])
def test_the_whole_loader_has_all_ranks_records_in_every_loop(config, loader):
    whole = Ranks(config, 2, validation=loader).validation_feeds[0].whole()
    assert (len(whole), len(whole.dataset), whole.batch_size) == (4, 10, 3)
    next(iter(whole))
    first, second = (torch.cat(list(whole)).tolist() for _ in range(2))
    assert first == second and sorted(first) == list(range(10))


@pytest.mark.parametrize("loader", [loader_of(range(10), drop_last=True), cached_loader(drop_last=True)])
def test_drop_last_is_obeyed_with_a_warning(config, loader, warnings_logged):
    assert len(Ranks(config, 1, validation=loader).validate()) == 6
    assert "drop_last=True" in warnings_logged()[0]
