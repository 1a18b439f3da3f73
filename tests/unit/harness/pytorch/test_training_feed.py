"""What the ranks of a PyTorch trial train on. The global batch has 6 records."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

import datalayer
from harness import HarnessError
from harness.pytorch.data_loader import DataLoader
from harness.pytorch.feed import generators
from harness.pytorch.feed.checks import check_ranks_agree, source_of
from tests.support.torch_feeds import Noisy, Ranks, cached_loader, loader_of, noisy_collation


class OwnShuffle:
    """Has a generator of its own, and epochs of 9 or 10 records."""

    def __init__(self, seed=5):
        self.generator = np.random.default_rng(seed)

    def __len__(self):
        return 10

    def __iter__(self):
        return iter(self.generator.permutation(10)[self.generator.integers(2) :])


class Pairs:
    """A batch sampler that is told its epoch, and fills the same list for every batch."""

    def __len__(self):
        return 5

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        batch = []
        for first in range(0, 10, 2):
            batch[:] = 10 * self.epoch + first, 10 * self.epoch + first + 1
            yield batch


def sampled(make_sampler):
    return lambda context: loader_of(range(10), sampler=make_sampler())(context)


def pairs(context):
    return DataLoader(range(100), batch_sampler=Pairs())


LOADERS = {
    "in order": loader_of(range(10), drop_last=True),
    "shuffled": loader_of(range(10), shuffle=True),
    "augmented": loader_of(Noisy(), shuffle=True),
    "subsets": loader_of(data.Subset(data.Subset(Noisy(), [9, 7, 5, 3, 1]), [4, 0, 2])),
    "weighted": sampled(lambda: data.WeightedRandomSampler(range(10), 7)),
    "a generator": sampled(lambda: data.SubsetRandomSampler(range(5), torch.Generator().manual_seed(1))),
    "own sampler": sampled(OwnShuffle),
    "torch's batch sampler": lambda context: DataLoader(
        range(10),
        batch_sampler=data.BatchSampler(
            data.RandomSampler(range(10)), context.get_per_slot_batch_size(), False
        ),
    ),
    "cached": cached_loader(),
    "transformed": cached_loader(
        stream={"transform": lambda s: s.random_map(lambda n, rng: n + rng.random())}
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_any_slots_and_resumes_give_the_records_of_one_unbroken_slot(config, name, warnings_logged):
    expected = Ranks(config, 1, LOADERS[name]).records(12)

    @settings(max_examples=6)
    @given(st.lists(st.tuples(st.sampled_from([1, 2, 3, 6]), st.integers(0, 4)), min_size=3, max_size=3))
    def check(stretches):
        ranks, records = Ranks(config, 1, LOADERS[name]), []
        for slots, steps in stretches:
            ranks = ranks.resumed(slots)
            records += ranks.records(steps)
        assert records == expected[: len(records)]

    check()
    assert warnings_logged() == []


@pytest.mark.parametrize("name", ["shuffled", "cached"])
def test_each_epoch_has_every_record_in_another_order(config, name):
    ranks = Ranks(config, 2, LOADERS[name])
    epochs = np.reshape(ranks.records(5), (3, 10)).tolist()
    assert list(map(sorted, epochs)) == [list(range(10))] * 3
    assert epochs[0] != epochs[1] != epochs[2]
    assert (ranks.feeds[0].cached_records, ranks.position()["epoch"]) == (10, 3)


def test_samplers_and_subsets_choose_what_they_choose_for_torch(config):
    sampler = OwnShuffle()
    assert Ranks(config, 3, LOADERS["own sampler"]).records(4) == [*sampler, *sampler, *sampler][:24]
    assert [record[0] for record in Ranks(config, 2, LOADERS["subsets"]).records(1)] == [1, 9, 5] * 2
    weighted = Ranks(config, 1, LOADERS["weighted"]).records(20)
    assert 0 not in weighted and weighted[:7] != weighted[7:14]


def test_a_resume_loads_only_the_batches_that_follow(config):
    loaded = []

    class Noting:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            loaded.append(index)
            return index

    ranks = Ranks(config, 1, loader_of(Noting()))
    ranks.done = 10**9
    assert ranks.resumed(2).records(1) == sorted(loaded) == [0, 1, 2, 3, 4, 5]


def test_a_global_batch_that_rounds_otherwise_neither_repeats_nor_skips(config):
    ranks = Ranks(config, 1, loader_of(range(100)))
    assert ranks.records(2) + ranks.resumed(4).records(2) == list(range(20))


def test_no_two_draws_of_a_dataset_are_alike(config):
    draws = np.array(Ranks(config, 2, LOADERS["augmented"]).records(10))[:, 1:]
    other_trial = Ranks(config | {"reproducibility": {"experiment_seed": 4}}, 2, LOADERS["augmented"])
    assert len({*draws.flat, *np.array(other_trial.records(10))[:, 1:].flat}) == 2 * draws.size


@pytest.mark.parametrize(
    "loader",
    [loader_of(range(10), collate_fn=noisy_collation), cached_loader(collate_fn=noisy_collation)],
    ids=["map-style", "cached"],
)
def test_a_collate_fn_draws_anew_for_each_batch_and_alike_after_a_resume(config, loader):
    expected, ranks = Ranks(config, 2, loader).train(4), Ranks(config, 2, loader)
    assert ranks.train(1) + ranks.resumed(2).train(3) == expected
    assert len({round(batch[0] % 1, 4) for step in expected for batch in step}) == 8


@pytest.mark.parametrize("name", ["augmented", "weighted", "cached"])
def test_loading_leaves_the_random_state_of_training_alone(config, name):
    def draws_after(action):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(1)
        action()
        return random.random(), np.random.random(), torch.rand(()).item()

    def load():
        ranks = Ranks(config, 1, LOADERS[name], LOADERS[name])
        return ranks.train(3), ranks.validate()

    load()  # Builds the dataset.
    assert draws_after(load) == draws_after(lambda: None)


class DrawsFrom:
    """Notes each read, and draws for one record in six, from `first` on."""

    def __init__(self, first, draw):
        self.first, self.draw, self.read = first, draw, []

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.read.append(index)
        return float(self.draw()) if index >= self.first and index % 6 == 2 else 0.0


@pytest.mark.parametrize("draw", [lambda: random.gauss(0, 1), np.random.normal, lambda: torch.rand(())])
def test_only_a_dataset_that_begins_to_draw_after_the_first_batch_has_one_batch_read_again(config, draw):
    always, late = DrawsFrom(0, draw), DrawsFrom(12, draw)
    records = [Ranks(config, 1, loader_of(dataset)).records(4) for dataset in (always, late)]
    assert records[0][12:] == records[1][12:] and len(set(records[0])) == 5
    assert (always.read, late.read) == ([*range(24)], [*range(18), *range(12, 24)])


@pytest.mark.parametrize("reads_memory", [True, False])
def test_pythons_generator_comes_back_whole_on_any_interpreter(monkeypatch, reads_memory):
    if not reads_memory:
        monkeypatch.setattr(generators, "_PYTHON_MEMORY", None)
    random.seed(1)
    random.gauss(0, 1)
    before = random.getstate()
    for draws in (0, 1, 2, 700):
        loan = generators.Loan()
        for _ in range(draws):
            random.gauss(0, 1)
        assert (loan.end(), random.getstate()) == (["python"] * bool(draws), before)


def test_ranks_take_a_batch_samplers_batches_in_turn(config, warnings_logged):
    ranks = Ranks(config, 3, pairs)
    steps = ranks.train(2) + ranks.resumed(2).train(3)
    assert [batch for step in steps for batch in step] == [[n, n + 1] for n in range(0, 24, 2)]
    assert all("makes its own batches" in text for text in warnings_logged()) and warnings_logged()


def test_own_batches_of_another_size_get_a_warning_on_one_slot_too(config, warnings_logged):
    Ranks(config | {"hyperparameters": {"global_batch_size": 2}}, 1, pairs)
    assert warnings_logged() == []
    Ranks(config, 1, pairs)
    assert "Lengths in records count 6 for each batch" in warnings_logged()[0]


def test_a_dataset_of_whole_batches_is_not_batched_again(config):
    ranks = Ranks(config, 2, lambda context: DataLoader(np.arange(9).reshape(3, 3), batch_size=None))
    assert ranks.train(2) == [[[0, 1, 2], [3, 4, 5]], [[6, 7, 8], [0, 1, 2]]]


@pytest.mark.parametrize("changed", [range(12), data.Subset(range(20), range(10))], ids=["length", "subset"])
def test_a_resume_on_other_records_goes_back_to_the_epochs_start(config, warnings_logged, changed):
    ranks = Ranks(config, 1)
    ranks.train(2)
    assert ranks.resumed(1, loader_of(changed)).records(1) == [0, 1, 2, 3, 4, 5]
    assert "from the start of epoch 2" in warnings_logged()[0]


def test_a_loop_of_the_users_own_sees_all_records_and_moves_nothing(config):
    def peeking(context):
        loader = cached_loader()(context)
        assert sorted(torch.cat(list(loader)).tolist()) == list(range(10))
        return loader

    assert Ranks(config, 2, peeking).records(3) == Ranks(config, 2, cached_loader()).records(3)


def test_a_plain_loader_is_repeated_untouched_once_it_is_allowed(config, warnings_logged):
    ranks = Ranks(config, 2, lambda context: data.DataLoader(range(4), 3), allow_plain=True)
    assert ranks.train(3) == [[[0, 1, 2]] * 2, [[3]] * 2, [[0, 1, 2]] * 2]
    assert ranks.feeds[0].cached_records == 12
    assert ranks.resumed(1).train(1) == [[[0, 1, 2]]]
    assert "begins again" in warnings_logged()[0]
    with pytest.raises(HarnessError, match="gave this rank no batch"):
        Ranks(config, 1, lambda context: iter([torch.ones(1)]), allow_plain=True).train(2)


class Endless(OwnShuffle):
    def __iter__(self):
        return iter(int, 1)


def stream_of(context):
    return context.experimental.cache_train_dataset("n", "v1")(lambda: range(10))()


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (lambda context: DataLoader(range(10), 6), "is 6, but global_batch_size 6 gives each of 2 slots 3"),
        (lambda context: stream_of(context).to_torch_loader(4), "batch size is 4, but"),
        (lambda context: data.DataLoader(range(10), 3), "disable_dataset_reproducibility_checks"),
        (stream_of, "stream of single records"),
        (lambda context: None, "build_training_data_loader returned None"),
        (lambda context: DataLoader(stream_of(context).to_torch(), 3), "needs a dataset with __len__"),
        (lambda context: stream_of(context).ref.stream().to_torch_loader(3), "no cache decorator made"),
        (loader_of([]), "dataset is empty"),
        (sampled(list), "gave no items in epoch 1"),
        (sampled(Endless), "gave over 1,019 items"),
        (sampled(lambda: iter(range(3))), "has no __len__"),
        (loader_of(range(10), collate_fn=lambda _: next(iter(()))), "raised StopIteration"),
        (cached_loader(collate_fn=lambda _: next(iter(()))), "raised StopIteration"),
    ],
)
def test_a_loader_that_would_train_wrongly_is_refused(config, loader, message):
    with pytest.raises(HarnessError, match=message):
        Ranks(config, 2, loader).train(1)


@pytest.mark.parametrize(
    "loader_for",
    [
        lambda rank: DataLoader(range(10), sampler=data.DistributedSampler(range(10), 2, rank)),
        lambda rank: DataLoader(range(10), sampler=OwnShuffle(seed=rank)),
        lambda rank: DataLoader(data.random_split(range(10), [5, 5], torch.Generator().manual_seed(rank))[0]),
        lambda rank: DataLoader(range(10 + rank)),
    ],
)
def test_ranks_whose_shares_would_not_add_up_are_refused(loader_for):
    class WithRank:
        def __init__(self, rank):
            self.other = {"training": source_of(loader_for(rank), "training", 0, False).identity}

        def gather(self, value):
            return [value, self.other]

    sources = {"training": source_of(loader_for(0), "training", 0, False)}
    check_ranks_agree(sources, WithRank(0))
    with pytest.raises(HarnessError, match="another order on rank 1"):
        check_ranks_agree(sources, WithRank(1))


def test_a_stored_dataset_gives_the_batches_that_it_gives_torch(config, tmp_path):
    records = [{"n": n, "tags": ["a"] * (n % 3)} for n in range(6)]
    ref = datalayer.open_storage(tmp_path / "own").cacheable("tags", "v1")(lambda: records)()
    batch = Ranks(config, 1, loader_of(ref)).feeds[0].next()
    assert batch["n"].tolist() == list(range(6))
    assert list(map(list, batch["tags"])) == [record["tags"] for record in records]


@pytest.mark.parametrize("chosen", [[5, 0, 3, 3, 1, 2], [-1, 0, 1, 2, 3, 4], torch.arange(6)])
def test_tensors_give_the_batch_that_they_give_torch(config, chosen):
    images = torch.rand(6, 2, 3).transpose(1, 2)
    dataset = data.Subset(data.TensorDataset(images, torch.arange(6), images[:, 0, 0] > 0.5), chosen)
    batch, expected = (
        Ranks(config, 1, loader_of(dataset)).feeds[0].next(),
        next(iter(data.DataLoader(dataset, 6))),
    )
    assert type(batch) is type(expected)
    torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_stride=True)
