"""What is listed to learn whether the objects that a dataset is made from have changed."""

import functools
import random

import pytest

from datalayer.revisions.watching.buckets import Buckets
from datalayer.stores.urls import open_store
from tests.support import dialects

KEYS = ["mine/a", "mine/in/b", "mine.csv", "mine2.csv", "other/c"]


def keys_of(buckets, bucket, source, is_part):
    stamps = buckets.stamps(f"{bucket.url}/{source}", is_part)
    return [url.removeprefix(f"{bucket.url}/") for url, _ in stamps]


def fresh(bucket):
    return Buckets(functools.partial(open_store, **bucket.options))


def test_a_source_is_not_listed_from_its_parent(bucket):
    for key in KEYS:
        bucket.store.write(key, b".")
    for source, is_part, expected in [
        ("mine/", False, KEYS[:2]),
        ("mine", True, KEYS[:2]),
        ("mine.csv", False, ["mine.csv"]),
        ("mine.csv", True, ["mine.csv"]),
        ("mine*.csv", False, KEYS[2:4]),
        ("mine3/", False, []),
    ]:
        assert keys_of(fresh(bucket), bucket, source, is_part) == expected
    assert bucket.proxy.count("list") == bucket.proxy.count("list", "^mine")


def test_parts_are_found_where_a_policy_opens_only_their_own_folders(s3_bucket):
    for key in KEYS:
        s3_bucket.store.write(key, b".")
    s3_bucket.proxy.fail(403, "list", "^[^/]*$", times=1000)
    buckets = fresh(s3_bucket)
    assert keys_of(buckets, s3_bucket, "mine/", True) == KEYS[:2]
    assert keys_of(buckets, s3_bucket, "other", True) == ["other/c"]


@pytest.mark.parametrize(("parts", "most_requests"), [(2, 5), (30, 3 * 9)])
def test_the_parent_of_parts_is_listed_only_as_far_as_it_pays(gcs_bucket, monkeypatch, parts, most_requests):
    monkeypatch.setattr(dialects, "_PAGE_SIZE", 5)
    expected = {f"p{n}": [f"p{n}"] if n % 2 else [f"p{n}/a", f"p{n}/b"] for n in range(30)}
    for keys in expected.values():
        for key in keys:
            gcs_bucket.store.write(key, b".")
    buckets = fresh(gcs_bucket)
    for name in random.Random(0).sample(sorted(expected), parts):
        assert keys_of(buckets, gcs_bucket, name, True) == expected[name]
    assert gcs_bucket.proxy.count("list") <= most_requests
