import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.distributed.collective import Alone
from harness.pytorch import Reducer
from harness.pytorch.metrics import BatchMetrics
from harness.pytorch.reducers import AllValues, WrappedReducer, with_reduced


def on_every_rank(work, shares):
    """Runs `work(collective, share)`, which gathers once: first to learn what each rank sends."""
    sent = []
    for share in shares:
        work(SimpleNamespace(gather=lambda value: sent.append(pickle.dumps(value)) or []), share)
    return [work(SimpleNamespace(gather=lambda _: list(map(pickle.loads, sent))), share) for share in shares]


BATCH = st.lists(st.integers(-99, 99), min_size=1, max_size=4)


@settings(max_examples=40)
@given(st.lists(st.lists(BATCH, max_size=3), min_size=1, max_size=4).filter(any))
def test_any_division_among_ranks_and_batches_gives_the_metrics_of_all_records(shares):
    def work(collective, batches):
        totals = BatchMetrics(dict(Reducer.__members__))
        for batch in batches:
            totals.add(
                {"AVG": np.mean(batch), "SUM": sum(batch), "MAX": max(batch), "MIN": min(batch)}, len(batch)
            )
        return totals.merged(collective)

    records = [record for batches in shares for batch in batches for record in batch]
    expected = {"AVG": np.mean(records), "SUM": sum(records), "MAX": max(records), "MIN": min(records)}
    assert on_every_rank(work, shares) == [pytest.approx(expected, abs=1e-9)] * len(shares)


def test_a_reducer_gets_the_values_of_all_ranks_as_they_were_given():
    def work(collective, values):
        reducer, buffer = AllValues(torch.stack), torch.zeros(())
        for value in values:
            reducer.update(buffer.fill_(value))
        return with_reduced({}, [WrappedReducer(reducer, "all", True, True)], collective, bool(values))

    assert on_every_rank(work, [[1, 2], [], [3]]) == [{"all": [1, 2, 3]}] * 3


@pytest.mark.parametrize("reducer", Reducer)
def test_nan_is_never_hidden(reducer):
    totals = BatchMetrics(reducer)
    for value in (1.0, np.nan, 2.0):
        totals.add({"loss": value})
    assert np.isnan(totals.merged(Alone())["loss"])


def test_half_precision_values_add_up_without_rounding():
    totals = BatchMetrics(Reducer.SUM)
    for _ in range(300):
        totals.add({"count": torch.ones((), dtype=torch.bfloat16), "right": torch.tensor(True)})
    assert totals.merged(Alone()) == {"count": 300, "right": 300}
