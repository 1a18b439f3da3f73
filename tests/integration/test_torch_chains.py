"""Random chains of operations give PyTorch the same global batches, with any ranks, workers and threads."""

import itertools
import os
import random

import pytest

import datalayer
from tests.support.chains import random_chain, store_documents

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store_documents(datalayer.open_storage(tmp_path_factory.mktemp("storage")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAIN_SEEDS", 6))))
def test_a_job_that_is_restored_after_every_step_reads_what_one_process_reads(stored, seed):
    chain, rng = random_chain(stored, seed, fill_nulls=True), random.Random(seed)
    print(chain)
    records = list(itertools.islice(chain.stream(epochs=None), 120))
    state, done = None, 0
    for ranks in rng.sample(range(1, 6), 5):
        size, states = rng.randint(1, 4), []
        for rank in range(ranks):
            stream = chain.stream(rng.randint(1, 3), rank=rank, world_size=ranks, epochs=None)
            loader = stream.to_torch_loader(size, pad=chain.pad, num_workers=rng.choice([0, 0, 1, 2]))
            if state:
                loader.load_state_dict(state)
            batches = iter(loader)
            chain.assert_batch(next(batches), records[done + rank :: ranks][:size])
            states.append(loader.state_dict())
            for step in (1, 2):
                chain.assert_batch(next(batches), records[done + rank :: ranks][step * size :][:size])
        assert states == states[:1] * ranks
        state, done = states[0], done + ranks * size
