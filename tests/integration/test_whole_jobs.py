"""The benchmark's five jobs, at a tiny size."""

import dataclasses
import functools
import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from benchmarks.bucket import find_minio, serving
from benchmarks.cli import main
from benchmarks.errors import BenchmarkError
from benchmarks.processes import Processes
from benchmarks.relay import Relay
from benchmarks.whole.check import WrongRecords, check_epoch
from benchmarks.whole.contest import Contest
from benchmarks.whole.jobs import JOBS
from benchmarks.whole.loaders import LOADERS, Entry
from benchmarks.whole.loaders.data_loaders import tensors
from benchmarks.whole.report import verdicts
from benchmarks.whole.results import Outcome
from tests.support.environments import ROOT

TINY = ["--scale=1e-9", "--runs=1", "--seconds=1e-9"]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=500)


def test_a_tiny_run_checks_and_measures_each_loader_and_leaves_no_files(tmp_path, require):
    require(find_minio(), "needs MinIO")
    scratch, figures = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    choices = ["--job=table", "--job=bucket", "--loader=datalayer", "--loader=DataLoader"]
    done = python("-m", "benchmarks", *TINY, *choices, f"--dir={scratch}", f"--json={figures}")
    assert done.returncode == 0, done.stderr
    jobs = json.loads(figures.read_text())["jobs"]
    assert list(jobs) == ["table", "bucket"]
    for outcomes in jobs.values():
        for name in ("datalayer", "DataLoader"):
            [run] = outcomes[name]["runs"]
            assert run["records_per_s"] > 0 and run["cpu_s_per_record"] > 0
            assert not outcomes[name]["failed_settings"]
    assert jobs["bucket"]["datalayer"]["runs"][0]["fetched_share"] > 0.99
    assert not list(scratch.iterdir())


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("jobs")
    jobs = {name: JOBS[name](root, 1e-9) for name in ("photos", "packed", "text", "table")}
    for job in jobs.values():
        job.folder.mkdir()
        job.make_source()
    return jobs


@pytest.mark.parametrize("name", ["packed", "text", "table"])
@pytest.mark.parametrize("loader", ["datalayer", "DataLoader", "tf.data", "Hugging Face", "Grain"])
def test_a_loader_gives_the_sources_records_in_each_setting(made, tmp_path, name, loader):
    reader = LOADERS[loader].load()(made[name], tmp_path, tmp_path)
    reader.write()
    for setting in reader.settings():
        if not setting.get("workers"):  # This process has threads, so it must not fork.
            check_epoch(made[name], next(reader.read(**setting)))


@pytest.mark.parametrize("name", ["photos", "packed", "text", "table"])
def test_the_check_catches_a_wrong_loader(made, name):
    job = made[name]
    in_order = [tensors(job.collate(run)) for run in job.runs(job.batch_size)]
    first, *rest = in_order[::-1]
    check_epoch(job, [first, *rest])
    last = list(job.dtypes)[-1]
    wrong = [
        ("not shuffled", in_order),
        (f"lacked {job.batch_size:,} ", rest),
        (f"lacked {job.batch_size:,} ", [rest[0], *rest]),
        ("lacked 0 ", [first, first, *rest]),
        (f"gave {job.count:,} records, and lacked", [first | {last: torch.roll(first[last], 1, 0)}, *rest]),
        ("should hold", [first | {last: first[last].double()}, *rest]),
        ("not as a tensor", [first | {last: np.asarray(first[last])}, *rest]),
    ]
    for message, epoch in wrong:
        with pytest.raises(WrongRecords, match=message):
            check_epoch(job, epoch)


def test_a_peer_that_fails_drops_out_and_the_others_go_on(tmp_path):
    missing = Entry("Missing", "no_such_module.Peer")
    with Processes(tmp_path) as processes:
        contest = Contest(JOBS["text"](tmp_path, 1e-9), processes, tmp_path, 1e-9)
        outcomes = contest.run([LOADERS["DataLoader"], missing], runs=2)
    assert len(outcomes["DataLoader"].runs) == 2
    assert "did not load" in outcomes["Missing"].absent and not outcomes["Missing"].runs


def test_a_step_that_hangs_is_ended(tmp_path):
    with Processes(tmp_path, limit_s=0.5) as processes, pytest.raises(BenchmarkError, match="no answer"):
        processes.call("time", functools.partial(time.sleep, 999))


def test_a_target_is_judged_by_medians_against_the_fastest_peer_and_names_those_that_failed():
    def outcome(*rates):
        return Outcome(runs=[{"records_per_s": rate} for rate in rates])

    text = {"datalayer": outcome(19, 900, 18), "Grain": outcome(1, 10, 11), "Mosaic": outcome(5, 5, 99)}
    photos = {"datalayer": outcome(13), "Lance": outcome(10), "tf.data, no antialiasing": outcome(99)}
    lines = verdicts({"text": text, "photos": photos | {"LitData": Outcome("failed")}}).splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "text Grain 1.90 2 missed",
        "photos Lance 1.30 1.3 met, without LitData",
    ]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--chart=chart.txt", "must end in .png"),
        ("--json=docs", "is a folder"),
        ("--keep=no", "is no folder"),
    ],
)
def test_bad_options_are_refused_before_any_measuring(option, message, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "argv", ["benchmarks", option])
    with pytest.raises(SystemExit):
        main()
    assert message in capsys.readouterr().err


def test_the_relay_answers_downloads_as_minio_does(tmp_path, require):
    require(find_minio(), "needs MinIO")
    (folder := tmp_path / "files").mkdir()
    (folder / "a b").write_bytes(np.random.default_rng(0).bytes(300_000))
    ranges = [{}, *({"Range": f"bytes={each}"} for each in ("0-0", "7-299990", "5-", "-9", "299999-999999"))]

    def replies(bucket):
        client = bucket.client()
        got = (client.get_object(Bucket=bucket.name, Key="files/a b", **each) for each in ranges)
        found = [(reply["Body"].read(), reply["ETag"], reply.get("ContentRange")) for reply in got]
        with pytest.raises(client.exceptions.ClientError, match="InvalidRange"):
            client.get_object(Bucket=bucket.name, Key="files/a b", Range="bytes=300000-")
        return found

    with serving(find_minio(), tmp_path / "minio") as bucket, Relay(bucket.endpoint_url, 0) as relay:
        relay.objects.update(bucket.upload(folder))
        expected = replies(bucket)
        bucket.client().put_object(Bucket=bucket.name, Key="files/a b", Body=b"Only the relay has it now.")
        assert replies(dataclasses.replace(bucket, endpoint_url=relay.url)) == expected
        assert relay.requests == len(ranges) + 1
