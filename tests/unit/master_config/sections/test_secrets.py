"""What a config shows, saves and pickles holds no secret, and its trial gets them all."""

import copy
import pickle

import cloudpickle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from master_config import parse_experiment
from master_config.loading.load import preview_experiment
from master_config.sections.masking import MASK

SECRET = "dummy7Hunter2"
S3 = {"type": "s3", "bucket": "team", "access_key": "dummy-access", "secret_key": "dummy/secret+key"}


def experiment(hyperparameters=(), **settings):
    return parse_experiment(
        {"hyperparameters": {"global_batch_size": 8, **dict(hyperparameters)}, **settings}
    )


def shown(config):
    pickles = [pickle.dumps(config, protocol) for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1)]
    return repr([config, str(config), config.to_dict(), config.to_yaml(), cloudpickle.dumps(config), pickles])


SECRET_NAMES = """api_token apiToken API-KEY apikey token hf_token HF_TOKEN my_service_token
    use_auth_token auth password db_password dbpassword password2 password_prod db_pass pwd passphrase
    secret client_secret secret_key aws_secret_access_key aws_access_key_id private_key wandb_key
    credentials Authorization connection_string slack_webhook_url api_keys""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_secret_is_known_by_its_name(name):
    values = {name: SECRET, "inner": [{name: SECRET}], "alias": SECRET, "within": f"a/{SECRET}/b"}
    config = experiment(values, data=values, description=f"with {SECRET}")
    assert SECRET not in shown(config)
    expected = {name: MASK, "inner": [{name: MASK}], "alias": MASK, "within": f"a/{MASK}/b"}
    assert config.to_dict()["data"] == expected
    assert config.data_values() == values
    assert config.hyperparameter_values() == {"global_batch_size": 8, **values}


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("postgresql://me:hunter2@db:5432/x", "postgresql://me:#@db:5432/x"),
        ("redis://:p@ss/w:rd@cache", "redis://:#@cache"),
        ("https://hunter2@example.com/repo.git", "https://#@example.com/repo.git"),
        ("https://example.com/a?v=1&token=hunter2&b=2", "https://example.com/a?v=1&token=#&b=2"),
        ("https://example.com/a?X-Amz-Signature=ab12", "https://example.com/a?X-Amz-Signature=#"),
        ("Server=db;Uid=me;Pwd=x1;", "Server=db;Uid=me;Pwd=#;"),
        ("fetch --api-key hunter2 --size=3", "fetch --api-key # --size=3"),
        ('{"user": "me", "password": "hunter2"}', '{"user": "me", "password": "#"}'),
        ("Bearer abcdef123456", "Bearer #"),
        ("hf_" + "a" * 34, "#"),
        (S3["secret_key"], "#"),
        (S3["access_key"], "#"),
        ("https://example.com/dummy%2Fsecret%2Bkey", "https://example.com/#"),
        ("dummy-from-the-shell", "#"),
    ],
)
@pytest.mark.parametrize("section", ["data_layer", "checkpoint_storage"])
def test_a_secret_is_known_by_its_form_or_as_one_from_elsewhere(monkeypatch, section, value, masked):
    monkeypatch.setenv("SERVICE_API_KEY", "dummy-from-the-shell")
    config = experiment(data={"x": value}, **{section: S3})
    assert config.to_dict()["data"] == {"x": masked.replace("#", MASK)}
    assert config.data_values() == {"x": value}


def test_numbers_groups_options_and_variables_are_masked_and_still_make_an_experiment():
    config = experiment(
        {"api_key": {"type": "categorical", "vals": ["dummy-one", "dummy-two"]}},
        data={"password": 48151623, "credentials": {"user": "dummy-user"}, "odd_key": "dummy1" * 5},
        environment={"environment_variables": ["NCCL_DEBUG=INFO", f"DB_PASSWORD={SECRET}"]},
    )
    assert "dummy" not in shown(config) and "48151623" not in shown(config)
    again = parse_experiment(config.to_dict())
    assert again.environment_variables() == {"NCCL_DEBUG": "INFO", "DB_PASSWORD": MASK}
    assert again.masked_keys == [
        *("hyperparameters.api_key", "data.password", "data.credentials.user", "data.odd_key"),
        "environment.environment_variables.DB_PASSWORD",
    ]


def test_ordinary_settings_stay_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    values = {
        "max_tokens": 4096,
        "tokens": ["alphabet"],
        "tokenizer": "bert-base-uncased",
        "token_dropout": 0.1,
        "pad_token": "<pad>",
        "eos_token": "endoftext",
        "odd_token": "[SPECIAL]",
        "pad_token_id": 50256,
        "key": "user_id",
        "keys": ["a"],
        "sort_key": "timestamp",
        "label_key": "image/class/label2",
        "s3_key": "0123456789abcdef01234567",
        "key_dim": 64,
        "use_auth_token": True,
        "api_key": None,
        "password_file": "/run/pw",
        "secret_name": "prod-db",
        "author": "somebody",
        "forward_pass": "custom",
        "url": "https://example.com:8443/a@b?page=2",
        "repo": "ssh://git@example.com/x",
        "rule": "*" * 30,
        "split": "test",
        "folder": str(tmp_path),
        "note": "Basic training, lr=0.1",
        "secretary": "nobody",
    }
    config = experiment(values, data=values, data_layer=S3 | {"access_key": "test", "secret_key": "test"})
    assert config.to_dict()["data"] == values
    assert config.to_dict()["hyperparameters"] == {"global_batch_size": 8, **values}
    assert config.masked_keys == []


@given(
    st.text(min_size=8).filter(lambda text: text == text.strip() and "*" not in text), st.text(), st.text()
)
def test_any_secret_is_masked_in_any_message(secret, before, after):
    secrets = experiment(data={"password": secret}).secrets()
    assert secret not in secrets.masked_text(before + secret + after)
    assert repr(secret)[1:-1] not in secrets.masked_text(f"KeyError: {secret!r}")


def test_a_traceback_keeps_its_code():
    line = 'login(api_key=settings["key"], token=self.token)'
    assert experiment().secrets().masked_text(line) == line


@pytest.mark.parametrize(
    "text",
    [
        f"hyperparameters: {{global_batch_size: 8, api_key: {{type: categorical, vals: {SECRET}}}}}",
        f"data_layer: {{type: s3, bucket: b, access_key: a, secret_key: &k {SECRET}, endpoint_url: *k}}",
        f"data: {{api_token: &k {SECRET}}}\nmax_restarts: *k",
    ],
)
def test_a_mistake_does_not_quote_a_secret(refusal, text):
    assert f"found '{MASK}', expected" in refusal(text)


def test_a_preview_masks_an_alias_an_override_and_a_command(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "entrypoint: python train.py --password=dummy-one\n"
        "searcher: {max_length: 3}\n"
        "data_layer: {type: s3, bucket: b, access_key: dummy-two, secret_key: &key dummy-three}\n"
        "data: {mirror: *key}\n"
    )
    preview = preview_experiment(tmp_path / "a.yaml", ["data.api_token=dummy-four"])
    assert "dummy" not in repr(preview) and "train.py" in preview.yaml


@pytest.fixture
def config():
    return experiment(data={"api_token": SECRET, "size": 3}, data_layer=S3, checkpoint_storage=S3)


def test_a_pickle_holds_no_keys_and_a_copy_in_this_process_has_its_own(config):
    for value in (config, config.data_layer, config.checkpoint_storage):
        assert b"dummy" not in pickle.dumps(value) + cloudpickle.dumps(lambda value=value: value)
        for copied in (copy.copy(value), copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
            assert copied == value
    other = experiment(data={"api_token": "another", "size": 3}, data_layer=S3, checkpoint_storage=S3)
    assert pickle.loads(pickle.dumps([other, config])) == [other, config]
