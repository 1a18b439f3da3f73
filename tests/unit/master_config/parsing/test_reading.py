"""Files as people and editors write them."""

import codecs
import json
from pathlib import Path

import pytest

from master_config import ConfigError, load_experiment, parse_experiment

TEXT = """\
name: café
entrypoint: model_def:Trial
hyperparameters:
  global_batch_size: 8
searcher:
  max_length: {batches: 10}
"""


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("  ", "\xa0\xa0").replace("name: ", "name:\xa0").encode(),
        f"---\n{TEXT}---\n".encode(),
    ],
    ids=["bom", "utf16", "bare-utf16", "utf16-be", "utf32", "crlf", "cr", "no-break-spaces", "markers"],
)
def test_how_a_file_was_saved_makes_no_difference(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content)
    config = load_experiment(tmp_path / "a.yaml")
    assert (config.name, config.hyperparameters["global_batch_size"]) == ("café", 8)


def test_a_legacy_encoding_is_named_as_the_cause(tmp_path):
    (tmp_path / "a.yaml").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(ConfigError, match=r"a.yaml:1: .*Save the file as UTF-8"):
        load_experiment(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1e-4", 0.0001),
        ("1.0E+3", 1000.0),
        ("0.5", 0.5),
        ("-3", -3),
        ("'1e-4'", "1e-4"),
        ("True", True),
        ("~", None),
        ("on", "on"),
        ("2020-01-02", "2020-01-02"),
        ("12:30", "12:30"),
        ("1.2.3", "1.2.3"),
        ("-.inf", float("-inf")),
        ("!!str 12", "12"),
        ("!!float 12", 12.0),
    ],
)
def test_a_scalar_means_what_it_looks_like(load, typed, meant):
    value = load(f"data:\n  x: {typed}").data_values()["x"]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(("typed", "number"), [("1.10", 1.1), ("010", 10), ("2020_01", 202001), ("0x1F", 31)])
def test_a_version_is_a_number_that_keeps_its_spelling(load, typed, number):
    config = load(f"name: {typed}\ndata: {{version: {typed}}}")
    version = config.data_values()["version"]
    assert config.name == str(version) == f"{version}" == typed
    assert version == json.loads(json.dumps(version)) == number


@pytest.mark.parametrize(("typed", "truth"), [("no", False), ("Off", False), ("yes", True), ("on", True)])
def test_yes_and_no_serve_as_names_as_keys_and_in_our_own_switches(load, typed, truth):
    searcher = f"searcher: {{max_steps: 1, smaller_is_better: {typed}}}"
    config = load(f"name: {typed}\ndata: {{{typed}: 1}}\n{searcher}")
    assert config.data_values() == {typed: 1}
    assert config.name == typed
    assert config.searcher.smaller_is_better is truth


def test_own_keys_beat_merged_ones_and_earlier_anchors_beat_later_ones(load):
    data = load("data:\n  a: &a {x: 1, y: 1}\n  b: &b {y: 2, z: 2}\n  c: {x: 3, <<: [*a, *b]}").data_values()
    assert data["c"] == {"x": 3, "y": 1, "z": 2}


def test_an_anchor_can_be_defined_again_and_the_first_merge_key_wins(load):
    data = load("data: {a: &a {x: 1}, b: &b {x: 2}, c: {<<: *a, <<: *b}, d: &a 3, e: *a}").data_values()
    assert (data["c"], data["e"]) == ({"x": 1}, 3)


def test_an_override_changes_only_one_use_of_an_anchor(load):
    data = load("data: {a: &a {x: 1}, b: *a}", "data.a.x=2").data_values()
    assert data == {"a": {"x": 2}, "b": {"x": 1}}


EXPLOSION = "data:\n  k0: &k0 [1, 1]\n" + "".join(
    f"  k{n}: &k{n} [*k{n - 1}, *k{n - 1}, *k{n - 1}]\n" for n in range(1, 40)
)
ALIAS_TOWER = "data:\n  k0: &k0 [1]\n" + "".join(f"  k{n}: &k{n} [*k{n - 1}]\n" for n in range(1, 60))
UNREADABLE = {
    "const.yaml:5: found a tab": "data:\n\ta: 1",
    "const.yaml:6: found a tab": "data:\n  a: 1\n\tb: 2",
    "const.yaml:6: data.a: this key is already set on line 5": "data:\n  a: 1\n  a: 2",
    "starts on line 4": "data: {a: 1\nname: x",
    "Markdown fence": "```",
    "const.yaml:4: found a control character": "name: a\x07",
    "second document": "---\nname: x",
    "no finished &anchor": "data: &a {b: *a}",
    "found a !tag": "name: !!python/name:os.getcwd",
    "<< takes a mapping": "data: {<<: 1}",
    "text in quotes": "name: {{ name }}",
    "over 1 MiB": "#" * 2**20,
    "more than 50 deep": "data: " + "[" * 5000,
    "nested more than 50": ALIAS_TOWER,
    "aliases written out": EXPLOSION,
    "over 4,000,000 characters": f"data:\n  a: &a {'x' * 500_000}\n  b: [{'*a, ' * 100_000}]",
    "this has over 4,000,000": f"data:\n  a: &a {'x' * 500_000}\n  b: [{'{*a : 1}, ' * 100}]",
    "found 6,000 unknown keys": "".join(f"k{number}: 1\n" for number in range(6000)),
}


def test_only_the_first_of_very_many_mistakes_are_shown(refusal):
    lines = refusal("data:\n" + "  a: 1\n" * 2000).splitlines()
    assert len(lines) == 51 and lines[-1].startswith("and 1,949 more mistakes")


@pytest.mark.parametrize("cause", UNREADABLE)
def test_unreadable_yaml_is_refused_with_its_cause(refusal, cause):
    assert cause in refusal(UNREADABLE[cause])


@pytest.mark.parametrize(
    "text",
    ["name: <x>", "data: {a: <x>}", "data: {<a>: 1}", "data: {a: [<x, y>]}", "description: <x # y>"],
)
@pytest.mark.parametrize("quotes", ["\u201c\u201d", "\u2018\u2019", "\u201e\u201c"])
def test_curly_quotes_never_become_part_of_a_value(refusal, text, quotes):
    message = refusal(text.translate(str.maketrans("<>", quotes)))
    assert message.startswith("const.yaml:4: ") and "found curly quotes" in message


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "const.yaml").touch()
    with pytest.raises(ConfigError, match=r"Did you mean const\.yaml"):
        load_experiment(tmp_path / "const.yml")
    with pytest.raises(ConfigError, match="found no settings"):
        load_experiment(tmp_path / "const.yaml")


def test_a_dict_that_holds_itself_is_refused():
    settings = {}
    settings["data"] = settings
    with pytest.raises(ConfigError, match="nested more than 50"):
        parse_experiment(settings)


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("data.p=[1", "a bracket is not closed"),
        ("data.p=*.gz", "single quotes"),
        (r'data.p="C:\Users\x"', "single quotes"),
        (r'data.p="\UFFFFFFFF"', "single quotes"),
        ("slots_per_trial=2", "belongs under resources"),
    ],
)
def test_the_advice_fits_the_mistake(setting, advice):
    with pytest.raises(ConfigError, match=advice):
        load_experiment(Path(__file__).parents[4] / "examples/digits/const.yaml", [setting])


def test_a_tab_after_a_key_or_a_value_is_a_space(load):
    assert load("data:\t\n  a:\t1\t# One.\n  b: [1,\t2]\t").data_values() == {"a": 1, "b": [1, 2]}
