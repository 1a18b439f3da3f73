"""pyarrow's JSON reader must make no difference. `json.loads` is the reference."""

import itertools
import json
import random

import pytest

from datalayer.records.encoder import Encoder
from datalayer.sources.files import json_by_arrow, json_files, json_lines
from tests.support.files import read_bytes

LINE = '{"i": 1, "f": 0.5, "b": true, "s": "2024-01-02", "z": null, "l": [1, 2], "e": [], "d": {"t": ["é"]}}'
ODD_VALUES = [
    *(
        "null",
        "true",
        "1",
        "1.0",
        "1e2",
        "-0",
        "-0.0",
        "01",
        "1.",
        "+1",
        "0x1",
        "1e400",
        "1e-400",
        "0.1e-320",
    ),
    *("9007199254740993", "9223372036854775808", "-9223372036854775808", "0.30000000000000004123456789"),
    *(
        "NaN",
        "-NaN",
        "Inf",
        "Infinity",
        "-Infinity",
        '"1"',
        '"true"',
        '"NaN"',
        '""',
        r'"\ud800"',
        r'"\udc00"',
    ),
    *(
        r'"\ud83d\ude00"',
        r'"\u0000"',
        '"\t"',
        '"\udce9"',
        '": null"',
        r'"a\": null"',
        r'"\x"',
        "[]",
        "[null]",
    ),
    *("[1.5]", "[true]", "[[1]]", '["a"]', "[1,]", "{}", '{"t": null}', '{"t": [], "u": 1}', '1, "i": 2'),
]
ODD_LINES = [
    *("", "null", "{}", LINE * 2, f"{LINE}\0{LINE}", f"{LINE}\r{LINE}", f"{LINE}, {{}}", f"\ufeff{LINE}"),
    LINE.replace(', "b"', ',\n"b"') + LINE,
    LINE.replace('"z": null, ', ""),
    LINE.replace('"z": null, ', "").replace("2024-01-02", ": null"),
    LINE.replace('"z": null, ', "").replace("2024-01-02", r"z\": null"),
    LINE.replace('"z": null', '"z": null, "z": null').replace('"i": 1, ', ""),
    LINE.replace('"i"', r'"\u0069"'),
    LINE.replace('"i"', r'"i\u0000"'),
]


def with_value(key, value):
    return json.dumps(json.loads(LINE) | {key: "@"}).replace('"@"', value)


def table_of(text, example=LINE):
    [chunk] = Encoder().encode_records([json.loads(example)])
    schema = json_by_arrow.arrow_schema(chunk)
    return json_by_arrow.parse_table(text.encode(errors="surrogateescape"), schema)


def test_a_table_holds_exactly_what_the_lines_say_or_is_not_given():
    assert table_of(f"{LINE}\r\n{LINE}\n").to_pylist() == [json.loads(LINE)] * 2
    for odd in ODD_LINES + [with_value(key, value) for key in json.loads(LINE) for value in ODD_VALUES]:
        text = f"{LINE}\n{odd}\n"
        if (table := table_of(text)) is not None:
            expected = [json.loads(line) for line in text.encode(errors="surrogateescape").splitlines()]
            assert table.to_pylist() == expected, odd
            for found, record in zip(table.to_pylist(), expected, strict=True):
                widened = record | {"f": None if record["f"] is None else float(record["f"])}
                assert json.dumps(found) == json.dumps(widened), odd


def test_a_chat_keeps_the_keys_of_each_message_and_their_order_or_is_not_given():
    def chat(*messages):
        return f'{{"id": null, "messages": [{", ".join(messages)}]}}\n'

    usual = '{"role": "user", "content": "a \\"role\\": b", "n": 1}'
    plain = chat(usual, usual) + chat() + chat('{"role":"tool","content":null,"n":-0}')
    assert table_of(plain, chat(usual)).to_pylist() == list(map(json.loads, plain.splitlines()))
    members = [
        '"role": "a"',
        '"content": "\\"role\\":"',
        '"content": null',
        '"n": 2',
        '"n": 2.0',
        '"role" : "b"',
    ]
    odd = [f"{{{', '.join(some)}}}" for size in range(5) for some in itertools.permutations(members, size)]
    for message in [*odd, "null", "[]", '"a"']:
        text = chat(usual, message) + chat(usual)
        if (table := table_of(text, chat(usual))) is not None:
            assert json.dumps(table.to_pylist()) == json.dumps(list(map(json.loads, text.splitlines())))
    shared = '{"a": 1, "m": [{"a": 2}]}\n'
    assert table_of(shared, shared) is None


def test_floats_are_rounded_as_python_rounds_them():
    rng = random.Random(0)
    texts = [f"{rng.randint(1, 9)}.{rng.randrange(10**25)}e{rng.randint(-320, 14)}" for _ in range(3000)]
    table = table_of("".join(with_value("f", text) + "\n" for text in texts))
    assert table["f"].to_pylist() == list(map(float, texts))


@pytest.mark.parametrize("seed", range(12))
def test_a_file_gives_the_same_with_and_without_pyarrow(monkeypatch, seed):
    rng, tables = random.Random(seed), []
    lines = [with_value("s", rng.choice(["null", '"a"', '"é"'])) for _ in range(60)]
    for at in rng.sample(range(20, 60), 2):
        lines[at] = with_value(rng.choice(list(json.loads(LINE))), rng.choice(ODD_VALUES))
    lines[rng.randrange(20, 60)] = rng.choice(ODD_LINES)
    data = "\n".join(lines).encode(errors="surrogateescape")

    def parse_table(*arguments, real=json_by_arrow.parse_table):
        tables.append(real(*arguments))
        return tables[-1]

    monkeypatch.setattr(json_files, "_READ_BYTES", 800)
    monkeypatch.setattr(json_lines, "_BYTES_AHEAD", 1600)
    monkeypatch.setattr(json_by_arrow, "parse_table", parse_table)
    found = read_bytes("a.jsonl", data)
    assert any(table is not None for table in tables)
    monkeypatch.setattr(json_by_arrow, "arrow_schema", lambda chunk: None)
    assert json.dumps(found) == json.dumps(read_bytes("a.jsonl", data))
