"""Bucket stores, when the network or the server fails."""

import errno
import os
import pickle
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores import bucket as buckets
from datalayer.stores import retries
from datalayer.stores.urls import open_store
from tests.support.proxy import ALWAYS
from tests.support.servers import free_port

DATA = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def pauses(monkeypatch):
    """The lengths of the sleeps between attempts, which pass at once."""
    lengths, real_sleep = [], time.sleep

    def sleep(seconds):
        # Threads of other libraries, which earlier tests may have left, sleep too.
        if sys._getframe(1).f_globals["__name__"] == "datalayer.stores.retries":
            lengths.append(seconds)
        else:
            real_sleep(min(seconds, 0.01))

    monkeypatch.setattr(time, "sleep", sleep)
    return lengths


@pytest.mark.parametrize("fault", [500, 503, 429, 409, "reset", "lost"])
def test_every_operation_outlasts_a_passing_fault(bucket, pauses, tmp_path, fault):
    store, proxy = bucket.store, bucket.proxy

    def despite_faults(operation, call, *arguments):
        proxy.fail(fault, operation, "^a", times=2)
        before = proxy.count(operation, "^a")
        result = call(*arguments)
        assert proxy.count(operation, "^a") == before + 3
        return result

    (tmp_path / "file").write_bytes(b"uploaded")
    despite_faults("write", store.write, "a/b/written", b"written")
    despite_faults("write", store.upload, "a/uploaded", tmp_path / "file")
    assert despite_faults("create", store.create, "a/created", b"created")
    assert despite_faults("read", store.read, "a/b/written") == b"written"
    assert despite_faults("read", store.download, "a/uploaded", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"uploaded"
    assert despite_faults("list", store.folders, "a") == ["b"]
    despite_faults("delete", store.delete, "a/b/written")
    assert [entry.key for entry in despite_faults("list", store.entries, "a")] == ["a/created", "a/uploaded"]


def test_a_body_that_is_cut_off_is_fetched_again(bucket, tmp_path):
    bucket.store.write("a", DATA)
    bucket.proxy.fail("cut", "read", times=2)
    assert bucket.store.download("a", tmp_path / "copy")
    bucket.proxy.fail("cut", "read")
    assert {(tmp_path / "copy").read_bytes(), bucket.store.read("a")} == {DATA}
    bucket.proxy.fail("cut", "list")
    assert [entry.key for entry in bucket.store.entries("")] == ["a"]
    assert (bucket.proxy.count("read"), bucket.proxy.count("list")) == (5, 2)


def starts_of_reads(proxy):
    reads = (request for request in proxy.requests if request.operation == "read")
    return [int(request.headers.get("range", "bytes=0-")[6:-1]) for request in reads]


def test_a_download_that_keeps_being_cut_goes_on_from_where_it_stopped(bucket, tmp_path, monkeypatch):
    bucket.store.write("a", DATA)
    monkeypatch.setattr(retries, "OUTAGE_S", 5)
    bucket.proxy.fail("cut late", "read", times=2)
    assert bucket.store.download("a", tmp_path / "copy")
    assert {(tmp_path / "copy").read_bytes()} == {DATA}
    assert starts_of_reads(bucket.proxy) == pytest.approx([0, 0.9 * len(DATA), 0.99 * len(DATA)], abs=2)


def test_a_download_that_trickles_goes_on_over_a_new_connection(bucket, monkeypatch):
    bucket.store.write("a", DATA)  # Its connections keep their time-out.
    monkeypatch.setattr(retries, "TIMEOUT_S", 0.2)
    bucket.proxy.fail("trickle", "read")
    assert {bucket.store.read("a")} == {DATA}
    assert 0 < starts_of_reads(bucket.proxy)[-1] - len(DATA) // 2 < 1000


@pytest.mark.parametrize("size_bytes", [10, len(DATA)])
def test_an_object_that_is_replaced_during_its_download_is_not_spliced(bucket, tmp_path, size_bytes):
    new = DATA[::-1][:size_bytes]
    bucket.store.write("a", DATA)
    bucket.proxy.fail("cut", "read")
    bucket.proxy.call(lambda request: bucket.direct.write("a", new), "read")
    assert bucket.store.download("a", tmp_path / "copy")
    assert {(tmp_path / "copy").read_bytes()} == {new}


def test_a_checksum_covers_all_the_pieces_of_a_download(gcs_bucket):
    gcs_bucket.store.write("a", DATA)
    gcs_bucket.proxy.fail("cut", "read")
    gcs_bucket.proxy.fail("garbled", "read")
    assert {gcs_bucket.store.read("a")} == {DATA}
    assert starts_of_reads(gcs_bucket.proxy) == [0, len(DATA) // 2, 0]


def test_an_upload_may_take_longer_than_a_time_out(gcs_bucket, monkeypatch):
    monkeypatch.setattr(retries, "TIMEOUT_S", 1.0)
    gcs_bucket.proxy.upload_pause_s = 0.015
    gcs_bucket.store.write("a", DATA * 10)
    assert [entry.size_bytes for entry in gcs_bucket.store.entries("")] == [10 * len(DATA)]


def test_a_body_with_the_wrong_checksum_is_fetched_again(gcs_bucket):
    gcs_bucket.store.write("a", b"content")
    gcs_bucket.proxy.fail("garbled", "read")
    assert gcs_bucket.store.read("a") == b"content"


def test_a_request_that_gets_no_answer_is_sent_again(bucket, monkeypatch):
    bucket.direct.write("a", b"content")
    monkeypatch.setattr(retries, "TIMEOUT_S", 0.5)
    bucket.proxy.fail("silent", "read")
    assert bucket.store.read("a") == b"content"
    assert bucket.proxy.count("read") >= 2


def test_a_lost_reply_does_not_make_the_loser_a_winner(bucket):
    bucket.direct.write("a", b"theirs")
    bucket.proxy.fail("lost", "create", "^a")
    assert not bucket.store.create("a", b"ours")
    assert bucket.store.read("a") == b"theirs"


@pytest.mark.parametrize("fault", [503, "reset", "cut"])
def test_retries_back_off_and_end(bucket, pauses, monkeypatch, fault):
    monkeypatch.setattr(retries, "OUTAGE_S", 30)
    bucket.store.write("a", b"content")
    bucket.proxy.fail(fault, times=ALWAYS)
    pauses.clear()
    with pytest.raises(UnreachableError, match=f"Cannot read {bucket.url}/a at .* for 3. s"):
        bucket.store.read("a")
    assert pauses[0] < pauses[2] < pauses[4]
    # The jitter may halve a pause. Five grow to the longest, 3 s, and the last is what time is left.
    assert sum(pauses) <= retries.OUTAGE_S and min(pauses[5:-1]) >= 1.5
    assert bucket.proxy.count("read") == len(pauses) + 1
    bucket.proxy.heal()
    assert bucket.store.read("a") == b"content"


def test_a_server_that_is_not_there_is_unreachable(bucket, short_retries):
    store = open_store(bucket.url, **bucket.options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"})
    with pytest.raises(UnreachableError, match="a refused connection"):
        store.entries("")


@pytest.mark.parametrize(("fault", "detail"), [("silent", "a time-out"), ("reset", "a broken connection")])
def test_the_error_says_how_the_connection_failed(bucket, short_retries, monkeypatch, fault, detail):
    bucket.direct.write("a", b"content")
    if fault == "silent":
        monkeypatch.setattr(retries, "TIMEOUT_S", 0.3)
    bucket.proxy.fail(fault, times=ALWAYS)
    with pytest.raises(UnreachableError, match=detail):
        bucket.store.read("a")


def test_a_server_without_tls_is_reported_and_not_retried(bucket):
    endpoint_url = bucket.proxy.url.replace("http:", "https:")
    with pytest.raises(StorageError, match="no trusted TLS connection"):
        open_store(bucket.url, **bucket.options | {"endpoint_url": endpoint_url}).read("a")


def test_a_large_file_goes_in_parts_that_are_retried_singly(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "LARGE_BYTES", 6 << 20)
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)
    (tmp_path / "file").write_bytes(DATA * 4)
    bucket.proxy.fail(503, "write", skip=1)
    bucket.store.upload("a", tmp_path / "file")
    assert bucket.proxy.count("write") == 3 + 1
    assert {bucket.store.read("a")} == {DATA * 4}


def test_a_full_local_disk_is_not_blamed_on_the_network(bucket, require):
    require(os.path.exists("/dev/full"), "there is no /dev/full")
    bucket.store.write("a", DATA)
    with pytest.raises(StorageError, match=r"/dev/full: No space left on device. Free some") as caught:
        bucket.store.download("a", Path("/dev/full"))
    assert caught.value.__cause__.errno == errno.ENOSPC
    assert bucket.proxy.count("read") == 1


def test_a_server_that_ignores_conditions_is_reported_but_can_be_read(bucket):
    bucket.store.write("a", b"old")
    bucket.proxy.ignore_conditions = True
    for _ in range(2):
        with pytest.raises(StorageError, match="ignores conditional writes"):
            bucket.store.create("a", b"new")
    assert bucket.store.read("a") == b"old"
    assert bucket.proxy.count("create", "^a") == 0


def test_a_server_that_refuses_conditions_is_reported(bucket):
    bucket.proxy.fail(501, "create")
    with pytest.raises(StorageError, match="refuses conditional writes"):
        bucket.store.create("a", b".")


@pytest.mark.parametrize("skip", [0, 1])
def test_a_lost_reply_does_not_confuse_the_check_of_conditions(bucket, skip):
    bucket.proxy.fail("lost", "create", skip=skip)
    assert bucket.store.create("a", b".")


def test_conditions_are_checked_once_and_the_check_is_cleared_away(bucket):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(bucket.store.create, "abcd", [b"."] * 4))
    assert pickle.loads(pickle.dumps(bucket.store)).create("e", b".")
    probes = [request for request in bucket.proxy.requests if "probe" in request.key]
    assert [request.operation for request in probes] == ["create", "create", "delete"]
    assert bucket.store.read(probes[0].key) is None


def test_opening_makes_no_request_and_reading_one_a_call(bucket, tmp_path):
    bucket.direct.write("a/b", b".")
    store = pickle.loads(pickle.dumps(open_store(bucket.url, **bucket.options)))
    assert store.locate("a/b") == f"{bucket.url}/a/b" and not bucket.proxy.requests
    store.entries("a"), store.folders(""), store.read("a/b"), store.download("a/c", tmp_path / "copy")
    assert [request.operation for request in bucket.proxy.requests] == ["list", "list", "read", "read"]
