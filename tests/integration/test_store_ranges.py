"""Reading ranges of a bucket, when the network or the server fails and in processes that fork or stop."""

import logging
import multiprocessing
import random
import re
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from datalayer.errors import StorageError, UnreachableError
from datalayer.stores import retries
from datalayer.stores.ranges import bucket_reader, pacing, pool
from tests.support.proxy import ALWAYS

DATA = random.Random(0).randbytes(200_000)
SIZE = 1000


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_FOR_S", 3.0)
    monkeypatch.setattr(pool, "IDLE_S", 0.05)


@pytest.fixture
def no_hedges(monkeypatch):
    monkeypatch.setattr(pacing, "_SOONEST_HEDGE_S", 600)


def read(store, count, out=None, key="a"):
    """Whether the bytes are right."""
    starts, out = range(7, 7 + 2 * SIZE * count, 2 * SIZE), out or bytearray(count * SIZE)
    store.read_ranges([key] * count, starts, [SIZE] * count, memoryview(out))
    return out == b"".join(DATA[start : start + SIZE] for start in starts)


def by_sdk(proxy):
    return sum(each.headers["user-agent"] != "datalayer" for each in proxy.requests)


def wait_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def test_a_range_costs_one_request_and_none_of_the_sdk(bucket, no_hedges):
    bucket.direct.write("a b+%2F~é/=", DATA)
    assert read(bucket.store, 20, key="a b+%2F~é/=")
    assert (bucket.proxy.count(), by_sdk(bucket.proxy)) == (20, 0)


def test_ranges_outlast_passing_faults(bucket, no_hedges):
    bucket.direct.write("a", DATA)
    for fault in (500, 503, 429, "reset", "lost", "cut"):
        bucket.proxy.fail(fault, times=2, skip=1)
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(read, [bucket.store] * 2, [10, 10]))
    assert bucket.proxy.count() == 20 + 12


def test_callers_share_a_budget_of_requests_in_flight(s3_bucket, no_hedges):
    s3_bucket.direct.write("a", DATA)
    hold = s3_bucket.proxy.hold(times=ALWAYS)
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(read, [s3_bucket.store] * 2, [40, 40])
        wait_until(lambda: s3_bucket.proxy.count() >= 64)
        time.sleep(0.1)
        in_flight = s3_bucket.proxy.count()
        hold.release()
        assert all(results) and in_flight == 64


def test_a_late_request_is_sent_again_beside_the_first(s3_bucket, monkeypatch):
    monkeypatch.setattr(retries, "TIMEOUT_S", 3000.0)
    s3_bucket.direct.write("a", DATA)
    s3_bucket.proxy.fail("silent")
    assert read(s3_bucket.store, 10)
    assert by_sdk(s3_bucket.proxy) == 0


def test_a_stalled_request_is_given_up(s3_bucket, no_hedges, monkeypatch):
    s3_bucket.direct.write("a", DATA)
    monkeypatch.setattr(retries, "TIMEOUT_S", 0.3)
    s3_bucket.proxy.fail("silent")
    assert read(s3_bucket.store, 3)


def test_an_outage_is_waited_out_with_few_requests(s3_bucket, monkeypatch, caplog):
    monkeypatch.setattr(retries, "RETRY_FOR_S", 0.5)
    s3_bucket.direct.write("a", DATA)
    s3_bucket.proxy.fail(503, times=ALWAYS)
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(read, s3_bucket.store, 100)
        wait_until(lambda: f"Waiting for {s3_bucket.url}" in caplog.text)
        sent = {each.headers["range"] for each in s3_bucket.proxy.requests}
        s3_bucket.proxy.heal()
        assert result.result() and len(sent) <= 64


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [("reset", UnreachableError, "a broken connection"), (403, StorageError, "permission was denied")],
)
def test_a_lasting_fault_gives_the_usual_error_without_secrets(
    bucket, short_retries, caplog, fault, kind, message
):
    bucket.direct.write("a", DATA)
    bucket.proxy.fail(fault, times=ALWAYS)
    caplog.set_level(logging.DEBUG, "datalayer")
    with pytest.raises(kind, match=f"Cannot read {bucket.url}/a at .*{message}") as caught:
        read(bucket.store, 3)
    shown = traceback.TracebackException.from_exception(caught.value, capture_locals=True).format()
    assert not re.search("dummy-|Signature=", "".join(shown) + caplog.text)
    bucket.proxy.heal()
    assert read(bucket.store, 3)


@pytest.mark.parametrize("instead", ["", "bytes=8-1007", "bytes=7-500", "bytes=7-"])
def test_a_server_that_sends_other_bytes_gives_no_wrong_ones(gcs_bucket, caplog, instead):
    gcs_bucket.direct.write("a", DATA)

    def replace_range(request):
        if "range" in request.headers:
            request.headers["range"] = instead

    gcs_bucket.proxy.call(replace_range, times=ALWAYS)
    assert read(gcs_bucket.store, 4)
    assert "honour the Range header" in caplog.text


def test_the_sdk_takes_over_where_only_it_gets_through(s3_bucket, caplog):
    s3_bucket.direct.write("a", DATA)
    s3_bucket.proxy.call(
        lambda each: 400 if each.headers["user-agent"] == "datalayer" else None, times=ALWAYS
    )
    assert read(s3_bucket.store, 6)
    s3_bucket.proxy.requests.clear()
    assert read(s3_bucket.store, 6)
    assert s3_bucket.proxy.count() == 6 and "fail through libcurl" in caplog.text


def test_the_sdk_takes_over_without_pycurl(s3_bucket, monkeypatch, caplog, request):
    s3_bucket.direct.write("a", DATA)
    monkeypatch.setitem(sys.modules, "pycurl", None)
    for name in ("pool", "transfers"):
        monkeypatch.delitem(sys.modules, f"datalayer.stores.ranges.{name}")
    bucket_reader._pool_fetch.cache_clear()
    request.addfinalizer(bucket_reader._pool_fetch.cache_clear)
    assert read(s3_bucket.store, 5) and read(s3_bucket.store, 5)
    assert caplog.text.count("pip install pycurl") == 1


def test_a_child_that_is_forked_in_mid_request_reads_too(s3_bucket, no_hedges):
    def read_or_fail():
        assert read(s3_bucket.store, 10)

    s3_bucket.direct.write("a", DATA)
    hold = s3_bucket.proxy.hold()
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(read, s3_bucket.store, 10)
        hold.wait()
        child = multiprocessing.get_context("fork").Process(target=read_or_fail, daemon=True)
        child.start()
        child.join()
        hold.release()
        assert result.result() and child.exitcode == 0
    assert (s3_bucket.proxy.count(), by_sdk(s3_bucket.proxy)) == (20, 0)


def test_an_interrupt_ends_the_call_and_leaves_nothing_behind(s3_bucket, monkeypatch):
    def is_connected():
        ports = {each.raddr.port for each in psutil.Process().net_connections() if each.raddr}
        return int(s3_bucket.proxy.url.rpartition(":")[2]) in ports

    monkeypatch.setattr(retries, "TIMEOUT_S", 3000.0)
    s3_bucket.direct.write("a", DATA)
    s3_bucket.proxy.call(lambda request: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    hold, out = s3_bucket.proxy.hold(times=ALWAYS, after=True), bytearray(5 * SIZE)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read(s3_bucket.store, 5, out)
    finally:
        signal.signal(signal.SIGINT, previous)
    hold.release()
    wait_until(lambda: all(each.name != "datalayer-ranges" for each in threading.enumerate()))
    assert not any(out) and not is_connected()
    assert read(s3_bucket.store, 5)
