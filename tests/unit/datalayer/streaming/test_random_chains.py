"""Any chain of operations gives the same global batches on any ranks and threads, and after any restore.

CHAIN_SEEDS=2000 tries more chains than the usual 40.
"""

import itertools
import json
import os
import random
from collections import Counter

import pytest

import datalayer
from tests.support.chains import plain, random_chain, store_documents

SEEDS = range(int(os.environ.get("CHAIN_SEEDS", 40)))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store_documents(datalayer.open_storage(tmp_path_factory.mktemp("storage")))


def check_steps(chain, ranks, rng, state=None, done=0, limit=None):
    """Reads as a job does, from `done` records on. Gives the state and the count after each step."""
    size, saved = rng.randint(2, 12 // ranks + 1), []
    streams = [chain.stream(rng.randint(1, 4), rank=rank, world_size=ranks) for rank in range(ranks)]
    for stream in streams if state else ():
        stream.load_state_dict(state)
    steps = itertools.zip_longest(*(stream.batches(size, pad=chain.pad) for stream in streams))
    for batches in itertools.islice(steps, limit):
        wanted = chain.records[done : done + ranks * size]
        for rank, batch in enumerate(batches):
            if batch is None:
                assert rank >= len(wanted)
            else:
                chain.assert_batch(batch, wanted[rank::ranks])
        done += len(wanted)
        states = [json.loads(json.dumps(stream.state_dict())) for stream in streams]
        assert states == states[:1] * ranks
        saved.append((states[0], done))
    assert done == len(chain.records) or len(saved) == limit
    return saved


@pytest.mark.parametrize("seed", SEEDS)
def test_global_batches_are_equal_on_any_ranks_and_threads_and_after_a_restore_at_every_step(stored, seed):
    chain, rng = random_chain(stored, seed), random.Random(seed)
    print(chain)
    *within, (at_the_end, _) = rng.choice([check_steps(chain, ranks, rng) for ranks in range(1, 6)])
    # Made anew, as in another process.
    resumed = random_chain(stored, seed)
    resumed.records = chain.records
    for state, done in within:
        check_steps(resumed, rng.randint(1, 5), rng, state, done, limit=2)

    never_stopped, next_pass = chain.stream(), resumed.stream(threads=2)
    next_pass.load_state_dict(at_the_end)
    assert plain(list(never_stopped)) == plain(chain.records)
    assert plain(list(next_pass)) == plain(list(never_stopped))

    if "mix" not in chain.steps:
        epoch = chain.ref.stream(**chain.options | {"epochs": 1, "start": 0, "with_position": False})
        assert Counter(repr(plain(each)) for each in epoch) == Counter(
            repr(plain(each)) for each in chain.ref
        )


def test_the_chains_hold_every_operation(stored):
    used = Counter(step for seed in range(40) for step in set(random_chain(stored, seed).steps))
    operations = (
        "filter cut whole split subset select fill_nulls concat mix "
        "stored uniform windowed group_by_length pad map random_map decode_images"
    )
    assert [name for name in operations.split() if used[name] < 3] == []
