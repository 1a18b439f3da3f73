import pytest


@pytest.mark.parametrize(
    ("section", "location"),
    [
        ("{save_trial_best: 3}", None),
        ("{type: shared_fs, host_path: /data, storage_path: runs, propagation: rprivate}", "/data/runs"),
        ("{host_path: /data, storage_path: /data/runs}", "/data/runs"),
        ("{host_storage_path: /data}", "/data"),
        ("{type: s3, bucket: team, prefix: /a/b/}", "s3://team/a/b"),
        ("{type: gcs, bucket: team, bucket_directory_path: a}", "gs://team/a"),
    ],
)
def test_the_section_names_a_location(load, section, location):
    assert load(f"checkpoint_storage: {section}").checkpoint_storage.location == location


def test_a_relative_path_starts_at_the_experiment_file(load, tmp_path):
    assert load("checkpoint_storage: {host_path: saved}").checkpoint_storage.location == f"{tmp_path}/saved"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checkpoint_storage: {type: hdfs}", "one of: shared_fs, s3, gcs"),
        ("checkpoint_storage: {bucket: team}", "for type s3 or gcs"),
        ("checkpoint_storage: {storage_path: runs}", "Set host_path"),
        ("checkpoint_storage: {save_trial_latest: -1}", "0 or more"),
        ("checkpoint_policy: bset", "Did you mean best?"),
        ("optimizations: {aggregation_frequency: 0}", "1 or more"),
    ],
)
def test_a_mistake_is_explained(refusal, text, message):
    assert message in refusal(text)
