import traceback
from pathlib import Path

import pytest

from master_config import ConfigError

S3 = "data_layer:\n  type: s3\n  bucket: team\n  access_key: id\n"


@pytest.mark.parametrize(
    ("section", "location"),
    [
        ("{}", None),
        ("{type: Shared-FS, host_storage_path: /data}", "/data"),
        ("{type: S3, bucket: team, bucket_directory_path: /a/b/}", "s3://team/a/b"),
        ("{type: GCS, bucket: team, endpoint_url: 'http://127.0.0.1:9'}", "gs://team"),
    ],
)
def test_each_type_gives_its_location(load, section, location):
    assert load(f"data_layer: {section}").data_layer.location == location


@pytest.mark.parametrize(("inside", "expected"), [("0", "/host"), ("1", "/container")])
def test_a_path_has_a_twin_for_containers_and_either_alone_serves(load, monkeypatch, inside, expected):
    monkeypatch.setenv("HARNESS_IN_CONTAINER", inside)
    both = "host_storage_path: /host, container_storage_path: /container"
    for twin in ("host", "container"):
        storage = load(f"data_layer: {{{both}, local_cache_{twin}_path: /cache}}").data_layer
        assert (storage.location, storage.local_cache_path) == (expected, Path("/cache"))


def test_paths_expand_and_start_where_they_were_typed(load, tmp_path, monkeypatch):
    (tmp_path / "shell").mkdir()
    monkeypatch.chdir(tmp_path / "shell")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("TEAM", "vision")
    text = "data_layer:\n  host_storage_path: cache\n  container_storage_path: ~/${TEAM}/$TEAM"
    storage = load(text, "data_layer.local_cache_host_path=local").data_layer
    assert storage.host_storage_path == tmp_path / "cache"
    assert storage.container_storage_path == Path("/home/ada/vision/vision")
    assert storage.local_cache_host_path == tmp_path / "shell" / "local"


@pytest.mark.parametrize(
    ("typed", "size_bytes"),
    [
        ("50GB", 50 * 10**9),
        ("50 GiB", 50 * 2**30),
        ("50g", 50 * 2**30),
        ("1.5 kb", 1500),
        ("4.1GB", 41 * 10**8),
        ("1e6", 10**6),
    ],
)
def test_sizes_take_the_usual_units(load, typed, size_bytes):
    assert load(f"data_layer: {{local_cache_limit: {typed}}}").data_layer.local_cache_limit == size_bytes


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{bucket: team}", "this key is for type s3 or gcs, not shared_fs"),
        ("{type: s3}", "data_layer.bucket: this key is required"),
        ("{type: s3, bucket: 's3://team'}", "Leave out s3://"),
        ("{type: s3, bucket: team, bucket_directory_path: ./data}", "without a . or .. part"),
        ("{type: s3, bucket: team, endpoint_url: 'http://host?token=1'}", "a URL with a query"),
        ("{type: s3, bucket: team, endpoint_url: 'http://host:0'}", "the port 0"),
        ("{type: s3, bucket: team, endpoint_url: 'http://host:90000'}", "Port out of range"),
        ("{type: s3, bucket: team, access_key: id}", "only one of access_key and secret_key"),
        ("{type: gcs, bucket: team, endpoint_url: 'localhost:9'}", "starts with https://"),
        ("{type: gcs, bucket: team, endpoint_url: 'http:host'}", "starts with https://"),
        ("{host_storage_path: 's3://team'}", "expected a folder"),
        ("{host_storage_path: '${NOT_SET_ANYWHERE}/a'}", "NOT_SET_ANYWHERE is not set"),
        ("{local_cache_limit: '1,5 GB'}", "expected a size"),
        ("{on_change: rebiuld}", "Did you mean rebuild?"),
    ],
)
def test_a_storage_mistake_is_explained(refusal, section, message):
    assert message in refusal(f"data_layer: {section}")


def test_a_secret_is_shown_only_on_request(load):
    checkpoints = "checkpoint_storage: {type: s3, bucket: b, access_key: a, secret_key: hunter2}"
    config = load(S3 + "  secret_key: hunter2\n" + checkpoints)
    assert config.data_layer.secret_key.get_secret_value() == "hunter2"
    assert "hunter2" not in f"{config} {config!r} {config.to_dict()}"


@pytest.mark.parametrize(
    "arguments",
    [
        [S3 + "  secret_key: 'hunter2"],
        [S3 + "  secret_key: hunter2: x"],
        [S3 + "  secret_key:hunter2"],
        [S3 + "  secret_key: *hunter2"],
        [S3 + "  secret_key: !hunter2"],
        [S3 + "  secret_key: !hunter2!x"],
        [S3 + "  secret_key: [hunter2]"],
        [S3 + "  secret_kye: hunter2"],
        [S3 + "\tsecret_key: hunter2"],
        [S3 + "  secret_key: hunter2\n  secret_key: hunter2"],
        [S3 + "  endpoint_url: ftp://id:hunter2@127.0.0.1"],
        ["data_layer: {type: s3, secret_key:hunter2}"],
        ["data_layer:\n  type: s3\n    secret_key:hunter2"],
        ["data_layer:\n  type:s3\n  secret_key:hunter2"],
        [S3, "data_layer.secret_key hunter2"],
        [S3, "data_layer.secret_key='hunter2"],
    ],
)
def test_no_error_repeats_a_secret(load, arguments):
    with pytest.raises(ConfigError) as caught:
        load(*arguments)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
