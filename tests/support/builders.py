"""Builders in processes of their own, which a test can kill or pause at an exact stage."""

import json
import os
import signal
import uuid

import datalayer
from datalayer.stores.urls import open_store
from tests.support.records import start_python

RECORDS = 48
RECORD_BYTES = 200_000
SHARD_SIZE = "2MB"

_BUILDER = """
    import json, os, re, socket, sys, time
    import datalayer
    from datalayer.building import lease
    from tests.support import builders

    job = json.loads(sys.argv[1])
    lease.TAKEOVER_AFTER_S = job["takeover_after_s"]
    if job["machine"]:
        socket.gethostname = lambda: job["machine"]

    def on_file_event(event, arguments):
        if job["file_event"] and re.search(job["file_event"], f"{event} {arguments}"):
            job["file_event"] = None
            os.kill(os.getpid(), job["signal"])

    def records():
        print("ran", flush=True)
        for number, record in enumerate(builders.records(job["mark"])):
            if number == job["signal_at_record"]:
                os.kill(os.getpid(), job["signal"])
            yield record
        while job["gate"] and not os.path.exists(job["gate"]):
            time.sleep(0.02)

    sys.addaudithook(on_file_event)
    storage = datalayer.open_storage(job["location"], **job["options"])
    print(builders.summary(builders.build(storage, records)))
"""

# The request that marks a stage in a bucket: its operation, its key, how many to let by, and if answered.
_REQUESTS = {
    "uploading": ("write", r"\.mdb$", 1, False),
    "before the outcome": ("create", "outcome", 0, False),
    "before the manifest": ("create", "manifests/", 0, False),
    "after the manifest": ("create", "manifests/", 0, True),
}
_FILE_EVENTS = {
    "uploading": r"^os\.rename .*\.mdb",
    "before the outcome": r"^os\.link .*outcome",
    "before the manifest": r"^os\.link .*manifests/",
    "after the manifest": r"^os\.remove .*manifests/",
}
STAGES = ["writing", *_REQUESTS]


def records(mark):
    """Each builder marks its records, so that a mixture of two builds would show."""
    return (bytes([mark, number]) * (RECORD_BYTES // 2) for number in range(RECORDS))


def build(storage, factory, variant=0):
    """The builders stand for one factory, although their marks differ."""
    cache = storage.cacheable("d", 1, shard_size=SHARD_SIZE, ignore="factory")
    return cache(lambda variant: factory())(variant)


def summary(ref):
    """Whose records a complete dataset has, and its revision."""
    found = list(ref)
    assert found == list(records(found[0][0]))
    return f"{found[0][0]} {ref.revision}"


class Site:
    """A storage of any type. Whoever opens a bucket here gets a cache directory that nobody shares."""

    def __init__(self, folder, bucket=None):
        self.folder, self.bucket, self._processes = folder, bucket, []
        self.location = bucket.url if bucket else str(folder / "storage")
        self.store = bucket.direct if bucket else open_store(self.location)

    def open(self):
        return datalayer.open_storage(self.location, **self._options())

    def keys(self, part=""):
        return [entry.key for entry in self.store.entries("") if part in entry.key]

    def start(self, mark, *, send=signal.SIGKILL, at=None, machine=None, gate=None, takeover_after_s=30):
        """A builder that gets the signal `send` at the stage `at`. Its factory ends once `gate` exists."""
        job = {
            "location": self.location,
            "options": self._options(),
            "mark": mark,
            "signal": send,
            "signal_at_record": RECORDS - 1 if at == "writing" else None,
            "file_event": None if self.bucket else _FILE_EVENTS.get(at),
            "machine": machine,
            "gate": gate and str(gate),
            "takeover_after_s": takeover_after_s,
        }
        if self.bucket and at in _REQUESTS:
            operation, key, skip, after = _REQUESTS[at]

            def interrupt(request):
                os.kill(process.pid, send)
                return "reset"

            self.bucket.proxy.call(interrupt, operation, key, skip=skip, after=after)
        self._processes.append(process := start_python(_BUILDER, json.dumps(job)))
        return process

    def close(self):
        for process in self._processes:
            with process:
                process.kill()

    def _options(self):
        cache_dir = str(self.folder / f"cache-{uuid.uuid4().hex}")
        return {"cache_dir": cache_dir, **self.bucket.options} if self.bucket else {}
