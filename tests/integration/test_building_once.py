"""Whatever happens to builders, there is one complete dataset, and every reader sees the same one."""

import contextlib
import os
import signal

import pytest

import datalayer
from datalayer.building import lease
from datalayer.format.manifest import Manifest
from tests.support.builders import STAGES, Site, build, records, summary
from tests.support.harness_runs import wait_until
from tests.support.proxy import ALWAYS
from tests.support.records import output_of, start_python

FIRST, HEIR = 1, 2

# Root may write anywhere and a test cannot mount, so the interpreter gives the file system's refusals.
RESTRICTED_READER = """
    import errno, os, sys
    import datalayer
    from tests.support import builders

    root, restriction = sys.argv[1:]
    CHANGES = {"os." + name for name in "chmod link mkdir remove rename rmdir truncate utime".split()}

    def refuse(event, arguments):
        if restriction == "no locks" and event in ("fcntl.flock", "fcntl.lockf"):
            if os.readlink(f"/proc/self/fd/{arguments[0]}").startswith(root):
                raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
        writes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if restriction == "read-only" and writes and root in str(arguments):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    sys.addaudithook(refuse)
    storage = datalayer.open_storage(root)
    print(builders.summary(builders.build(storage, sys.exit)))
    print(builders.summary(storage.fetch("d", 1)))
"""


@pytest.fixture(params=["shared_fs", "s3", "gcs"])
def site(request, tmp_path):
    bucket = None if request.param == "shared_fs" else request.getfixturevalue(f"{request.param}_bucket")
    with contextlib.closing(Site(tmp_path, bucket)) as fresh:
        yield fresh


def wait_until_waiting(process):
    assert any("Waiting for" in line for line in process.stderr)


def assert_one_dataset(site, *seen):
    assert len(site.keys("manifests/0")) == 1
    assert set(seen) == {summary(site.open().fetch("d", 1))}


def assert_no_leftovers(site):
    """A dead builder's outcome stays, in case it was only asleep."""
    manifests = [Manifest.from_bytes(site.store.read(key), key) for key in site.keys("manifests/0")]
    used = {f"{shard.build}/{shard.digest}.mdb" for manifest in manifests for shard in manifest.shards}
    stored = {key.partition("builds/")[2] for key in site.keys("builds/") if "outcome" not in key}
    assert stored == used
    assert site.keys("leases/") == []


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "before the outcome"])
def test_a_killed_builder_leaves_a_whole_dataset_or_none(site, stage):
    assert site.start(FIRST, at=stage).wait() == -signal.SIGKILL
    assert site.keys("builds/")
    published = stage == "after the manifest"
    if not published:
        with pytest.raises(datalayer.DatasetNotFoundError):
            site.open().fetch("d", 1)
    seen = summary(build(site.open(), lambda: records(HEIR)))
    assert seen.startswith(f"{FIRST if published else HEIR} ")
    assert_one_dataset(site, seen)
    if published:
        build(site.open(), lambda: records(HEIR), variant=1)
    assert_no_leftovers(site)


@pytest.mark.parametrize("stage", STAGES[:-1])
def test_a_builder_that_wakes_past_its_lease_adopts_its_heir_s_dataset(site, stage, monkeypatch):
    sleeper = site.start(FIRST, send=signal.SIGSTOP, at=stage)
    assert os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1])
    monkeypatch.setattr(lease, "TAKEOVER_AFTER_S", 0.2)
    seen = summary(build(site.open(), lambda: records(HEIR)))
    sleeper.send_signal(signal.SIGCONT)
    assert output_of(sleeper).splitlines() == ["ran", seen]
    assert seen.startswith(f"{HEIR} ")
    assert_one_dataset(site, seen)
    assert_no_leftovers(site)


@pytest.mark.parametrize(("stage", "winner"), [("writing", HEIR), ("before the manifest", FIRST)])
def test_a_builder_that_wakes_while_its_heir_builds_agrees_with_it(site, stage, winner, monkeypatch):
    sleeper = site.start(FIRST, send=signal.SIGSTOP, at=stage)
    assert os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1])
    monkeypatch.setattr(lease, "TAKEOVER_AFTER_S", 0.2)

    def factory():
        sleeper.send_signal(signal.SIGCONT)
        if winner == HEIR:
            wait_until_waiting(sleeper)
        else:
            sleeper.wait()
        return records(HEIR)

    seen = summary(build(site.open(), factory))
    assert seen.startswith(f"{winner} ")
    assert_one_dataset(site, seen, output_of(sleeper).splitlines()[-1])
    assert_no_leftovers(site)


def test_eight_racing_builders_run_the_factory_once(site, tmp_path):
    racers = [site.start(mark, machine=f"machine-{mark}", gate=tmp_path / "gate") for mark in range(8)]
    # Each says that it builds or that it waits, so none comes too late to race.
    for racer in racers:
        assert any("Waiting for" in line or "Building" in line for line in racer.stderr)
    (tmp_path / "gate").touch()
    outputs = [output_of(racer).splitlines() for racer in racers]
    assert sum("ran" in lines for lines in outputs) == 1
    assert_one_dataset(site, *(lines[-1] for lines in outputs))
    assert_no_leftovers(site)


def test_a_waiter_on_another_machine_takes_over_from_a_killed_builder(site, tmp_path):
    builder = site.start(FIRST, gate=tmp_path / "never")
    wait_until(lambda: site.keys(".mdb"))
    waiter = site.start(HEIR, machine="another", takeover_after_s=3)
    wait_until_waiting(waiter)
    builder.kill()
    builder.wait()
    ran, seen = output_of(waiter).splitlines()
    assert ran == "ran" and seen.startswith(f"{HEIR} ")
    assert_one_dataset(site, seen)
    assert_no_leftovers(site)


@pytest.mark.parametrize("status", [403, 503])
def test_a_failed_upload_of_one_shard_publishes_nothing(bucket, tmp_path, short_retries, status):
    site, doomed = Site(tmp_path, bucket), []

    def fail_the_second(request):
        doomed.append(request.key)
        return status if request.key == doomed[0] else None

    bucket.proxy.call(fail_the_second, "write", r"\.mdb$", skip=1, times=ALWAYS)
    with pytest.raises(datalayer.StorageError, match=f"mdb.*HTTP {status}"):
        build(site.open(), lambda: records(FIRST))
    assert site.keys() == []
    bucket.proxy.heal()
    assert_one_dataset(site, summary(build(site.open(), lambda: records(HEIR))))


def test_a_build_survives_the_loss_of_the_reply_to_each_conditional_write(bucket, tmp_path):
    site = Site(tmp_path, bucket)
    for key in ("leases/", "outcome", "manifests/"):
        bucket.proxy.fail("lost", "create", key)
    assert_one_dataset(site, summary(build(site.open(), lambda: records(FIRST))))
    assert [request.status for request in bucket.proxy.requests if "probe" not in request.key].count(412) == 3
    assert_no_leftovers(site)


def test_shards_are_stored_while_the_factory_still_produces(site):
    def factory():
        *most, last = records(FIRST)
        yield from most
        wait_until(lambda: len(site.keys(".mdb")) >= 2)
        assert not site.keys("manifests/")
        yield last

    assert_one_dataset(site, summary(build(site.open(), factory)))


@pytest.mark.parametrize("restriction", ["read-only", "no locks"])
def test_a_restricted_folder_can_be_read(tmp_path, restriction):
    site = Site(tmp_path)
    seen = summary(build(site.open(), lambda: records(FIRST)))
    before = site.store.entries("")
    assert output_of(start_python(RESTRICTED_READER, site.location, restriction)).splitlines() == [seen] * 2
    assert site.store.entries("") == before
