"""One job for all loaders: each writes its files, is tuned and is checked. Then they take turns."""

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bucket import Bucket, require_minio, serving
from benchmarks.errors import BenchmarkError
from benchmarks.processes import Processes, in_turns
from benchmarks.relay import Relay
from benchmarks.whole import measures
from benchmarks.whole.check import WrongRecords
from benchmarks.whole.jobs import Job
from benchmarks.whole.jobs.base import CORES
from benchmarks.whole.loaders import Entry
from benchmarks.whole.results import Outcome, describe
from datalayer.base.threads import map_in_parallel

_BUCKET_DELAY_S = 0.03


@dataclass
class Contest:
    job: Job
    processes: Processes
    scratch: Path
    seconds: float
    _server: tuple[Bucket, Relay] | None = None

    def run(self, entries: Sequence[Entry], runs: int) -> dict[str, Outcome]:
        if not (racing := [entry for entry in entries if entry.only_job in (None, self.job.name)]):
            return {}
        self._once(self.job.folder, lambda: self.processes.call(Job.__module__, self.job.make_source))
        outcomes = {entry.name: Outcome(entry.cannot.get(self.job.name, "")) for entry in racing}
        with self._serving() if self.job.in_bucket else contextlib.nullcontext():
            self._announce("store")
            # Imports and writes are not timed, and use one core each. A module's entries share their files.
            modules = dict.fromkeys(entry.module for entry in racing)
            groups = [[entry for entry in racing if entry.module == module] for module in modules]
            map_in_parallel(lambda group: self._each(group, outcomes, self._store), groups, CORES)
            os.sync()
            self._announce("prepare")
            self._each(racing, outcomes, self._prepare)
            self._announce("time")
            self._each(list(in_turns(racing, runs)), outcomes, self._time)
        return outcomes

    def _announce(self, step: str) -> None:
        print(f"{self.job.name}: {step}", file=sys.stderr)

    def _each(
        self, entries: Sequence[Entry], outcomes: dict[str, Outcome], step: Callable[[Entry, Outcome], None]
    ) -> None:
        """A loader that fails drops out, and the others go on."""
        for entry in entries:
            if not (outcome := outcomes[entry.name]).absent:
                try:
                    step(entry, outcome)
                except BenchmarkError as error:
                    outcome.absent, outcome.runs = f"failed: {error}", []
                    outcome.is_wrong = isinstance(error, WrongRecords)
                    print(f"{entry.name} {outcome.absent}", file=sys.stderr)

    def _store(self, entry: Entry, _: Outcome) -> None:
        self._once(self._folder(entry), lambda: self._call(entry, measures.write))
        if self._server:
            bucket, relay = self._server
            relay.objects.update(bucket.upload(self._folder(entry)))

    def _prepare(self, entry: Entry, outcome: Outcome) -> None:
        settings, rates = self._call(entry, measures.settings), {}
        for number, setting in enumerate(settings if len(settings) > 1 else ()):
            try:
                rates[number] = self._call(entry, measures.steady, setting, self.seconds / 2)["records_per_s"]
            except BenchmarkError as error:
                outcome.failed_settings.append(f"{describe(setting)}: {error}")
        if len(outcome.failed_settings) == len(settings):
            raise BenchmarkError("no setting worked")
        outcome.setting = settings[max(rates, key=rates.__getitem__, default=0)]
        outcome.shuffle = self._call(entry, measures.check, outcome.setting)

    def _time(self, entry: Entry, outcome: Outcome) -> None:
        if not self._server:
            outcome.runs.append(self._call(entry, measures.steady, outcome.setting, self.seconds))
            return
        bucket, relay = self._server
        cpu_s, size_bytes = bucket.server_cpu_s(), relay.reply_bytes
        figures = self._call(entry, measures.first_epoch, outcome.setting)
        figures["server_cpu_s_per_record"] = (bucket.server_cpu_s() - cpu_s) / self.job.count
        outcome.runs.append(
            figures | {"fetched_share": (relay.reply_bytes - size_bytes) / self.job.size_bytes}
        )

    def _call(self, entry: Entry, measure: Callable[..., Any], *arguments: Any) -> Any:
        bucket = self._server and dataclasses.replace(self._server[0], endpoint_url=self._server[1].url)
        (log := self.scratch / f"{entry.path}.log").write_bytes(b"")
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as cache:
            fields = self.job, self._folder(entry), Path(cache), bucket
            work = functools.partial(_measure, entry, fields, log, measure, arguments)
            try:
                return self.processes.call(entry.module, work)
            except BenchmarkError:
                print(log.read_text(errors="replace")[-4000:], end="", file=sys.stderr)
                raise

    def _folder(self, entry: Entry) -> Path:
        return self.job.folder / entry.path.partition(".")[0]

    def _once(self, folder: Path, fill: Callable[[], None]) -> None:
        """What an earlier run has finished writing is used again."""
        if not (done := folder.with_suffix(".done")).exists() or not folder.exists():
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill()
            done.touch()

    @contextlib.contextmanager
    def _serving(self) -> Iterator[None]:
        with (
            serving(require_minio(), self.scratch / "minio") as bucket,
            Relay(bucket.endpoint_url, _BUCKET_DELAY_S) as relay,
        ):
            self._server = bucket, relay
            yield


def _measure(
    entry: Entry, fields: tuple[Any, ...], log: Path, measure: Callable[..., Any], arguments: Any
) -> Any:
    with log.open("wb") as file:  # Some peers print pages of warnings.
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Workers pass tensors through a socket in the temporary folder, whose path must be short.
    os.chdir(log.parent)
    tempfile.tempdir = "/proc/self/cwd"
    # Until glibc has freed a large block, as it has in any training process, it returns each batch's memory
    # to the system. That would make some loaders several times slower.
    np.empty(30 * 2**20, np.uint8)
    logging.getLogger("datalayer").setLevel(logging.WARNING)
    loader = entry.load()(*fields)
    if loader.bucket:
        loader.bucket.put_in_environment()
    return measure(loader, *arguments)
