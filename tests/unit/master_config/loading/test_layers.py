import copy

from hypothesis import given
from hypothesis import strategies as st

from master_config.loading.layers import Layer, merge
from master_config.sections.length import Length

KEYS = st.sampled_from("abc")
TREES = st.dictionaries(
    KEYS,
    st.recursive(st.integers(0, 9), lambda inner: st.dictionaries(KEYS, inner, min_size=1), max_leaves=5),
)


def merged(*settings):
    return merge([Layer(one) for one in settings]).settings


def leaves(tree, key=()):
    if not isinstance(tree, dict):
        return {key: tree}
    return {path: leaf for name, item in tree.items() for path, leaf in leaves(item, (*key, name)).items()}


@given(st.lists(TREES, max_size=4))
def test_a_value_survives_unless_a_stronger_layer_sets_it_or_a_key_above_or_below_it(trees):
    before = copy.deepcopy(trees)
    expected = {}
    for tree in trees:
        for path, leaf in leaves(tree).items():
            expected = {old: kept for old, kept in expected.items() if old[: len(path)] != path[: len(old)]}
            expected[path] = leaf
    assert leaves(merged(*trees)) == expected
    assert trees == before


def test_storage_of_another_type_replaces_the_weaker_section_whole():
    weak = {"data_layer": {"type": "s3", "bucket": "a", "access_key": "id"}}
    other = {"data_layer": {"type": "gcs", "bucket": "b"}}
    assert merged(weak, other) == other
    assert merged(weak, {"data_layer": {"type": "S3", "bucket": "b"}})["data_layer"]["access_key"] == "id"


def test_a_section_without_a_type_is_shared_fs(load):
    text = "data_layer: {host_storage_path: /a}"
    assert load(text, "data_layer.type=shared_fs").data_layer.location == "/a"
    assert load(text, "data_layer.bucket=b", "data_layer.type=s3").data_layer.location == "s3://b"


def test_a_length_replaces_one_in_another_unit_or_spelling(load):
    assert load("", "searcher.max_length.epochs=2").searcher.max_length == Length(epochs=2)
    assert load("", "searcher.max_steps=2").searcher.max_length == Length(batches=200)


def test_a_hyperparameter_of_another_form_replaces_the_weaker_one(load):
    text = "hyperparameters: {global_batch_size: {type: int, minval: 1, maxval: 4}}"
    for value in ("32", "{type: const, val: 32}"):
        config = load(text, f"hyperparameters.global_batch_size={value}")
        assert config.hyperparameters["global_batch_size"] == 32


def test_overrides_are_yaml_values_and_the_last_one_wins(load):
    config = load("", "data.a=1", "data.a=[1e-4, x]", "data.b.c=k=v")
    assert config.data_values() == {"a": [0.0001, "x"], "b": {"c": "k=v"}}


def test_an_override_without_a_value_is_refused(refusal):
    assert refusal("", "name=a", "name") == "--set: argument 2 is not of the form a.b=value."
