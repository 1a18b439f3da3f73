import multiprocessing

import numpy as np
import psutil
import pytest

from datalayer.streaming.transforms.images import ImageDecoder
from tests.support.images import encoded, picture


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_decodes_what_its_parent_did(storage):
    files = [encoded(picture(700, 500, seed), kind) for seed, kind in enumerate(["JPEG", "PNG", "WEBP"])]
    ref = storage.submit(files * 2, "photos", 1)

    def batch(threads):
        return next(ref.stream().decode_images(None, 200, "random", True, threads).batches(6))

    expected = batch(1)
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: theirs.send(batch(3)))
    child.start()
    assert ours.poll(30) and np.array_equal(ours.recv(), expected)
    child.join()


def test_the_native_libraries_start_no_threads():
    data = encoded(picture(1500, 1000))
    before = {thread.id for thread in psutil.Process().threads()}
    ImageDecoder(900).decode(data)
    assert {thread.id for thread in psutil.Process().threads()} <= before
