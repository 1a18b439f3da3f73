"""Reads and builds, while their bucket is down or has stopped answering."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import datalayer
from datalayer.building import lease
from datalayer.stores import retries
from tests.support.proxy import ALWAYS
from tests.support.records import start_python
from tests.support.servers import free_port

RECORDS = [bytes([number]) * 100_000 for number in range(12)]
# Many more than fit into RETRY_FOR_S.
OUTAGE_REQUESTS = 20


@pytest.fixture
def open_storage(s3_bucket, tmp_path, monkeypatch):
    """Opens the bucket on a machine of this name. A server that never answered gets 50 ms."""
    monkeypatch.setattr(retries, "RETRY_FOR_S", 0.05)
    return lambda machine, **options: datalayer.open_storage(
        s3_bucket.url, cache_dir=tmp_path / machine, **s3_bucket.options | options
    )


@pytest.mark.parametrize(
    ("operation", "key"),
    [("create", "leases/"), ("write", "[.]mdb$"), ("create", "outcome"), ("create", "manifests/")],
)
def test_a_build_rides_out_an_outage_and_says_so(s3_bucket, open_storage, caplog, operation, key):
    s3_bucket.proxy.fail(503, operation, key, times=OUTAGE_REQUESTS)
    assert list(open_storage("a").submit(iter(RECORDS), "d", 1)) == RECORDS
    assert f"Waiting for {s3_bucket.url} at" in caplog.text and "HTTP 503" in caplog.text
    assert "answers again" in caplog.text


def test_a_stream_rides_out_an_outage(s3_bucket, open_storage, caplog):
    open_storage("a").submit(RECORDS, "d", 1)
    ref = open_storage("b").fetch("d", 1)
    s3_bucket.proxy.fail("reset", times=OUTAGE_REQUESTS)
    assert sorted(ref.stream(shuffle=True)) == RECORDS
    assert f"Waiting for {s3_bucket.url} at" in caplog.text


def test_a_mistyped_endpoint_is_not_waited_for(open_storage, caplog):
    open_storage("a").submit(RECORDS, "d", 1)
    with pytest.raises(datalayer.StorageError, match="a refused connection"):
        open_storage("a", endpoint_url=f"http://127.0.0.1:{free_port()}").fetch("d", 1)
    assert "Waiting" not in caplog.text


def test_an_outage_is_waited_for_only_if_the_cache_has_no_answer(s3_bucket, open_storage, caplog):
    storage = open_storage("a")
    numbers = storage.cacheable("d", 1)(lambda count: range(count))
    numbers(3)
    s3_bucket.proxy.go_down()
    assert list(numbers(3)) == [0, 1, 2]
    assert "from the local cache" in caplog.text and "Waiting" not in caplog.text
    s3_bucket.proxy.heal()
    s3_bucket.proxy.fail(503, times=OUTAGE_REQUESTS)
    assert list(numbers(4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("parts", [None, ["one"]])
def test_a_waiter_does_not_take_an_outage_for_the_builder_s_death(
    s3_bucket, open_storage, monkeypatch, parts
):
    monkeypatch.setattr(lease, "_RENEW_INTERVAL_S", 1000)
    monkeypatch.setattr(lease, "TAKEOVER_AFTER_S", 1.0)
    runs, has_begun, has_looked_again = [], threading.Event(), threading.Event()

    def factory():
        runs.append(None)
        has_begun.set()
        has_looked_again.wait(20)
        return RECORDS

    def build(machine):
        cache = open_storage(machine).cacheable("d", 1, parts=parts, ignore="factory")
        return list(cache((lambda part: factory()) if parts else lambda: factory())())

    def end_the_build(request):
        monkeypatch.setattr(lease, "TAKEOVER_AFTER_S", 1000)
        has_looked_again.set()

    def hang(request):
        time.sleep(1.1)
        s3_bucket.proxy.call(end_the_build, "list", "leases/", skip=1)

    with ThreadPoolExecutor(2) as pool:
        builder = pool.submit(build, "a")
        assert has_begun.wait(20)
        s3_bucket.proxy.call(hang, "read", "leases/", skip=2 if parts else 1)
        assert build("b") == builder.result() == RECORDS
    assert len(runs) == 1


_INTERRUPTED = """
    import json, signal, sys
    import datalayer
    from datalayer.stores import retries

    signal.signal(signal.SIGINT, signal.default_int_handler)
    retries.TIMEOUT_S = 1000  # So that to wait for any request is to fail the test.
    storage = datalayer.open_storage(sys.argv[1], **json.loads(sys.argv[2]))

    def records(part=0):
        return (bytes([part, number]) * 2**18 for number in range(12))

    exec(sys.argv[3])
"""


@pytest.mark.parametrize(
    ("statement", "operation", "key"),
    [
        ("list(storage.fetch('d', 1).stream(shuffle=True).map(len))", "read", "[.]mdb$"),
        ("storage.cacheable('e', 1, shard_size='1MB')(records)()", "write", "[.]mdb$"),
        ("storage.cacheable('e', 1, parts=range(99), shard_size='1MB')(records)()", "write", "[.]mdb$"),
    ],
    ids=["read", "build", "parts"],
)
def test_ctrl_c_waits_for_no_request(s3_bucket, open_storage, tmp_path, statement, operation, key):
    open_storage("a").submit(RECORDS, "d", 1)
    options = json.dumps(s3_bucket.options | {"cache_dir": str(tmp_path / "b")})
    has_stalled = threading.Event()

    def stall(request):
        s3_bucket.proxy.fail("silent", times=ALWAYS)
        has_stalled.set()
        return "silent"

    s3_bucket.proxy.call(stall, operation, key)
    with start_python(_INTERRUPTED, s3_bucket.url, options, statement) as process:
        try:
            assert has_stalled.wait(60)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert errors.splitlines()[-1] == "KeyboardInterrupt"


def test_ctrl_c_leaves_nothing_in_a_bucket_that_answers(s3_bucket, open_storage, monkeypatch):
    monkeypatch.setattr("datalayer.stores.interrupts.WAIT_S", 60)

    def records():
        yield from RECORDS
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_storage("a").submit(records(), "d", 1, shard_size="300kB")
    assert s3_bucket.direct.entries("") == []
