import logging
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from datalayer.base import progress as report
from datalayer.errors import RecordError


def test_a_build_s_memory_does_not_grow_with_the_dataset(storage):
    resident_kib = []

    def records():
        for _ in range(40):
            resident_kib.append(int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]))
            yield from (np.zeros(50_000, "u1") for _ in range(100))

    tracemalloc.start()
    storage.submit(records(), "d", 1, shard_size="2MB")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Of a hundred shards. The peak is between three and seven, as far as the disk falls behind.
    assert peak_bytes < 8 * 2 * 10**6
    # tracemalloc does not see the encoder's mapped blocks, of which a few are in use at a time.
    assert max(resident_kib) - resident_kib[0] < 80 * 2**10


def test_a_long_build_logs_its_progress(storage, caplog, monkeypatch):
    monkeypatch.setattr(report, "LOG_INTERVAL_S", 0.01)

    has_logged = threading.Event()

    def notice(record):
        if "3 records" in record.getMessage():
            has_logged.set()
        return True

    monkeypatch.setattr(caplog.handler, "filters", [notice])

    def records():
        yield from range(3)
        assert has_logged.wait(30)

    with caplog.at_level(logging.INFO):
        storage.submit(records(), "d", 1)
        storage.submit([0, 1, 2], "d", 1)
    assert "Building d: 3 records" in caplog.text and "Reusing cached" in caplog.text


def test_only_a_factory_that_returns_records_is_said_to_build(storage, caplog, monkeypatch):
    monkeypatch.setattr("datalayer.building.builder._QUIET_S", 60)
    stored = storage.submit([1, 2], "stored", 1)
    with caplog.at_level(logging.INFO):
        caplog.clear()
        storage.cacheable("view", 1)(lambda: stored.subset([0]))()
        storage.cacheable("list", 1)(lambda: [1])()
    assert [text.split()[2] for text in caplog.messages if text.startswith("Building")] == ["'list',"]


@pytest.mark.parametrize("before", [0, 300])
def test_a_key_that_is_not_valid_text_is_named(storage, before):
    records = [{"inner": {f"key{n % 20}": n}} for n in range(before)] + [{"inner": {"a\udc80": 1}}]
    with pytest.raises(RecordError, match=r"the key 'a\\udc80', which is not valid text"):
        storage.submit(records, "d", 1)
