import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from harness.errors import HarnessError
from harness.pytorch import DataLoader
from harness.pytorch.feed.checks import check_record_order


class Table(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)


def check_on_two_ranks(make):
    barrier, values = threading.Barrier(2, timeout=30), [None, None]

    def check(rank):
        def gather(value):
            values[rank] = value
            barrier.wait()
            gathered = list(values)
            barrier.wait()
            return gathered

        loader = DataLoader(make(np.random.default_rng(rank)))
        check_record_order(loader, "training", SimpleNamespace(gather=gather))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, range(2)))


@pytest.mark.parametrize(
    "holding",
    [
        Table,
        lambda ids: Table([(f"{each}.jpg", 0) for each in ids]),
        lambda ids: Table(pd.DataFrame({"path": map(str, ids)})),
        lambda ids: ConcatDataset([Subset(TensorDataset(torch.tensor(ids)), range(9))]),
    ],
)
def test_only_the_same_rows_in_another_order_are_refused(holding):
    with pytest.raises(HarnessError, match=r"training loader's dataset\.\S+ has its rows in another order"):
        check_on_two_ranks(lambda rng: holding(rng.permutation(100)))
    check_on_two_ranks(lambda rng: holding(np.arange(100)))
    check_on_two_ranks(lambda rng: holding(np.arange(100) + rng.random(100)))
