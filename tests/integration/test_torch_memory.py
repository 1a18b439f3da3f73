"""A loader uses its memory again, but never while somebody has a tensor of it."""

import itertools
import multiprocessing
import os
import resource
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import datalayer

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
WIDTH = 2**16


@pytest.fixture(scope="module")
def ref(tmp_path_factory):
    records = ({"image": np.full(WIDTH, n, "int16"), "n": n} for n in range(200))
    return datalayer.open_storage(tmp_path_factory.mktemp("storage")).submit(records, "images", 1)


def assert_whole(images, numbers):
    assert (np.asarray(images) == np.asarray(numbers)[:, None]).all()


def shared_buffers():
    """The size of each, by its inode."""
    with open("/proc/self/maps") as lines:
        rows = [line.replace("-", " ", 1).split() for line in lines if "datalayer-batches" in line]
    return {row[5]: int(row[1], 16) - int(row[0], 16) for row in rows}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("mapped", [False, True])
def test_what_is_kept_of_a_batch_is_never_overwritten(ref, workers, mapped):
    stream = ref.stream(shuffle=True).map(dict) if mapped else ref.stream(shuffle=True)
    loader = stream.to_torch_loader(2, num_workers=workers, persistent_workers=workers > 0)
    keeps = itertools.cycle([lambda t: t[:, 5:9], torch.Tensor.numpy, torch.Tensor.detach])
    kept = []
    for epoch in range(3):
        for step, batch in enumerate(loader):
            assert_whole(batch["image"], batch["n"])
            if step % 45 == epoch:
                kept.append((next(keeps)(batch["image"]), batch["n"].tolist()))
            else:
                batch["image"].zero_()
    for images, numbers in kept:
        assert_whole(images, numbers)


def test_a_worker_s_buffers_are_used_again_and_labels_keep_none(ref):
    labels, seen = [], set()
    for batch in ref.stream().map(dict).to_torch_loader(2, num_workers=1):
        labels.append(batch["n"])
        seen.update(shared_buffers())
    del batch
    assert len(seen) <= 12 and not shared_buffers()
    assert torch.cat(labels).tolist() == list(range(200))


def test_a_worker_sends_few_batches_at_once_if_padding_makes_them_large(storage):
    ref = storage.submit((np.ones(1 if n % 64 else 2**14, "int8") for n in range(2**13)), "skewed", 1)
    batches = ref.stream().to_torch_loader(64, pad=0, num_workers=1)
    assert max(max(shared_buffers().values()) for _ in batches) < 2**26


def test_to_keep_every_batch_takes_few_descriptors(ref):
    before = len(os.listdir("/proc/self/fd"))
    batches = list(ref.stream().map(dict).to_torch_loader(1, num_workers=1))
    assert len(os.listdir("/proc/self/fd")) - before < 100
    assert_whole(torch.cat([batch["image"] for batch in batches]), range(200))


def test_every_batch_may_be_kept_under_a_low_limit_of_descriptors(ref):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) * 5 // 4 + 70, limits[1]))
    try:
        batches = list(ref.stream().map(dict).to_torch_loader(1, num_workers=1))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_whole(torch.cat([batch["image"] for batch in batches]), range(200))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_forked_child_keeps_a_batch_that_its_parent_drops(ref, workers):
    context = multiprocessing.get_context("fork")
    batches, is_done = iter(ref.stream().map(dict).to_torch_loader(2, num_workers=workers)), context.Event()
    held = [next(batches)["image"].numpy()]

    def check_later():
        assert is_done.wait(60)
        assert_whole(held[0], [0, 1])

    child = context.Process(target=check_later)
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 99
    is_done.set()
    child.join(60)
    assert child.exitcode == 0


def test_large_fields_of_every_kind_come_through_a_worker(storage):
    def record(n):
        return {
            "half": np.full(WIDTH, n, ml_dtypes.bfloat16),
            "days": np.full(WIDTH, n, "datetime64[D]"),
            "varying": np.arange(WIDTH * n),
            "none": np.zeros(0, "float32"),
            "text": str(n) * WIDTH,
        }

    stream = storage.submit(map(record, range(5)), "kinds", 1).stream()
    for found, expected in zip(
        stream.to_torch_loader(2, num_workers=1), stream.to_torch_loader(2), strict=True
    ):
        assert found.pop("text") == expected.pop("text")
        np.testing.assert_array_equal(found.pop("days"), expected.pop("days"), strict=True)
        torch.testing.assert_close(found, expected)


def test_a_loop_that_is_left_leaves_no_thread(ref):
    loader, before = ref.stream(shuffle=True, epochs=None).to_torch_loader(2), set(threading.enumerate())
    assert len(list(itertools.islice(loader, 70))) == 70
    assert set(threading.enumerate()) <= before
