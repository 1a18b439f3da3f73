import itertools
import pickle

import numpy as np
import pytest

import datalayer
from datalayer.views import pack_rows, pack_whole
from tests.support.packing import Documents, documents, expected_rows, first_fit_decreasing, listed_rows

BOTH = ["tokens", "mask"]
_names = itertools.count()


def stored(storage, records, **options):
    return storage.submit(records, "documents", f"v{next(_names)}", **options)


def in_parts(storage, records):
    """Its second part is stored last, so its segments take turns."""
    thirds, name = [records[n::3] for n in range(3)], f"v{next(_names)}"
    for parts in ([0, 2], [0, 1, 2]):
        ref = storage.cacheable("parts", name, parts=parts, shard_size=900)(lambda part: thirds[part])()
    return ref


def halves(storage, records):
    return stored(storage, records[::2], shard_size=700), stored(storage, records[1::2])


SOURCES = {
    "stored": lambda storage, records: stored(storage, records),
    "shards": lambda storage, records: stored(storage, records, shard_size=600),
    "compressed": lambda storage, records: stored(storage, records, shard_size=3000, compression="zstd"),
    "parts": in_parts,
    "own": lambda storage, records: Documents(records),
    "slice": lambda storage, records: stored(storage, records, shard_size=600).subset(slice(7, -9)),
    "shuffled": lambda storage, records: stored(storage, records).subset(np.arange(50) * 7 % len(records)),
    "split": lambda storage, records: stored(storage, records, shard_size=600).split([0.7, 0.3])[0],
    "filter": lambda storage, records: stored(storage, records).filter(lambda ids: ids % 3 > 0, "id"),
    "select": lambda storage, records: stored(storage, records, shard_size=600).select(["mask", "tokens"]),
    "concat": lambda storage, records: datalayer.concat([*halves(storage, records), Documents(records)]),
    "mix": lambda storage, records: datalayer.mix(halves(storage, records), [2, 1]),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_rows_equal_those_of_plain_python(storage, kind, monkeypatch):
    monkeypatch.setattr(pack_rows, "_RECORDS_AT_ONCE", 23)
    rng = np.random.default_rng(list(kind.encode()))
    lengths = rng.choice([0, 0, 1, 2, 7, 8, 16, 31, 150], 60).tolist()
    source = SOURCES[kind](storage, documents(lengths))
    records = list(source)
    for length, has_eos in itertools.product([1, 16, 151, 5000], [False, True]):
        for whole in [False, True][: 1 + (length > 150)]:
            options = {
                "whole": whole,
                "pad": {"tokens": -1},
                "eos": {"tokens": 2, "mask": True} if has_eos else None,
            }
            packed, expected = (
                source.pack(BOTH, length, **options),
                expected_rows(records, BOTH, length, **options),
            )
            picks = rng.integers(0, len(packed), 5)
            assert listed_rows(packed, picks) == {
                key: [rows[n] for n in picks] for key, rows in expected.items()
            }
            assert listed_rows(pickle.loads(pickle.dumps(packed))) == expected
    batches = list(source.pack("tokens", 16).stream().batches(3))  # Several come from one read.
    for key, rows in expected_rows(records, ["tokens"], 16).items():
        assert np.concatenate([batch[key] for batch in batches]).tolist() == rows


def test_a_row_by_hand(storage):
    ref = stored(
        storage, [{"tokens": np.array(each, "uint16")} for each in ([5, 6, 7], [], [8, 9, 10, 11], [12])]
    )
    assert listed_rows(ref.pack("tokens", 5, pad=1)) == {
        "tokens": [[5, 6, 7, 8, 9], [10, 11, 12, 1, 1]],
        "segment_ids": [[1, 1, 1, 2, 2], [1, 1, 2, 0, 0]],
        "positions": [[0, 1, 2, 0, 1], [0, 1, 0, 0, 0]],
    }
    packed = ref.pack("tokens", 6, whole=True, eos=2)
    assert listed_rows(packed) == {
        "tokens": [[5, 6, 7, 2, 12, 2], [2, 8, 9, 10, 11, 2]],
        "segment_ids": [[1, 1, 1, 1, 2, 2], [1, 2, 2, 2, 2, 2]],
        "positions": [[0, 1, 2, 3, 0, 1], [0, 0, 1, 2, 3, 4]],
    }
    assert [str(column.dtype) for column in packed[0].values()] == ["uint16", "int32", "int32"]
    assert list(packed.take([])["positions"].shape) == [0, 6]


def test_whole_packing_is_first_fit_decreasing_in_each_group(monkeypatch):
    monkeypatch.setattr(pack_whole, "_GROUP_TOKENS", 500)
    monkeypatch.setattr(pack_whole, "_MIN_GROUP_ROWS", 1)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        monkeypatch.setattr(pack_rows, "_RECORDS_AT_ONCE", int(rng.integers(5, 200)))
        records = documents(rng.integers(0, rng.integers(2, 52), 150).tolist())
        rows = first_fit_decreasing([each["tokens"].tolist() for each in records], 50, 500)
        found = Documents(records).pack("tokens", 50, whole=True)[:]["tokens"]
        assert [row[row > 0].tolist() for row in found] == [list(itertools.chain(*row)) for row in rows]


def test_golden_values_of_whole_packing(storage):
    lengths = np.arange(9000) ** 2 % 1009 * (np.arange(9000) % 5) // 2
    ref = stored(storage, ({"tokens": np.full(length, n % 251, "uint8")} for n, length in enumerate(lengths)))
    packed = ref.pack("tokens", 2048, whole=True, eos=255)
    firsts = [
        row["tokens"][(row["positions"] == 0) & (row["segment_ids"] > 0)].tolist()
        for row in packed.subset([1, 700, -1])
    ]
    assert (len(packed), firsts) == (2231, [[255, 14, 231], [176, 184, 84], [109, 197]])
    assert packed.revision == "a56e429e99cbc0dbb9e00bdec7660dc9"
    assert lengths.sum() > 2**22 and (lengths + 1).sum() / (len(packed) * 2048) > 0.99
    assert ref.pack("tokens", 2048).revision == "ad59d4a71fd6439e0d951fd65b795f60"


@pytest.mark.parametrize(("median", "sigma"), [(400, 1.0), (700, 0.6)])
def test_whole_rows_are_98_percent_full_on_log_normal_lengths(median, sigma):
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, 6000).astype(int).clip(1, 2048)
    filled = np.bincount(pack_whole.first_fit_decreasing(lengths, 2048), lengths)
    assert filled.max() <= 2048 and filled.mean() >= 0.98 * 2048


def test_the_revision_covers_the_options_but_not_the_shards(storage):
    records = documents([3, 9, 4, 0, 12] * 20)
    one, many = stored(storage, records), stored(storage, records, shard_size=500, compression="zstd")
    calls = [
        lambda ref: ref.pack("tokens", 16),
        lambda ref: ref.pack("tokens", 17),
        lambda ref: ref.pack("mask", 16),
        lambda ref: ref.pack(BOTH, 16),
        lambda ref: ref.pack("tokens", 16, whole=True),
        lambda ref: ref.pack("tokens", 16, pad=1),
        lambda ref: ref.pack("tokens", 16, eos=0),
        lambda ref: ref.pack("tokens", 16, eos=1),
        lambda ref: ref.subset(slice(1, None)).pack("tokens", 16),
    ]
    revisions = [call(one).revision for call in calls]
    assert len(set(revisions)) == len(calls) and revisions == [call(many).revision for call in calls]
    assert one.pack(["tokens"], 16, pad={"tokens": np.int8(0)}).revision == revisions[0]


@pytest.mark.parametrize("shuffle", [False, True, datalayer.WindowedShuffle("400KiB")], ids=str)
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("kind", ["shards", "parts", "slice", "split"])
def test_a_pack_obeys_the_order_rules(storage, root, kind, whole, shuffle):
    source = SOURCES[kind](storage, documents([n * 7 % 30 for n in range(200)]))
    files, packed = set(root.rglob("*")), source.pack("tokens", 32, whole=whole)

    def read(**options):
        batches = packed.stream(shuffle, seed=1, **options).batches(7)
        return [token for batch in batches for token in batch["tokens"][:, 0].tolist()]

    count, everything = len(packed), read(epochs=2)
    assert sorted(everything[:count]) == sorted(everything[count:]) == sorted(packed[:]["tokens"][:, 0])
    assert (everything[:count] != everything[count:]) == bool(shuffle)
    assert read(start=11, rank=2, world_size=3) == everything[13:count:3]
    assert set(root.rglob("*")) == files


def test_a_mix_of_packs_weighs_tokens_and_a_pack_can_be_split_and_stored(storage):
    long, short = (stored(storage, np.full(shape, shape[1], "int16")) for shape in [(8, 100), (200, 4)])
    mixed = datalayer.mix([long.pack("tokens", 16), short.pack("tokens", 16)], [3, 1])
    tokens = next(mixed.stream(shuffle=True).batches(len(mixed)))["tokens"]
    assert (tokens == 100).sum() == 3 * (tokens == 4).sum() == 2400
    packed = Documents(documents([5] * 100)).pack("tokens", 10)
    sides = [listed_rows(side)["tokens"] for side in packed.split([0.8, 0.2])]
    assert sorted(sides[0] + sides[1]) == listed_rows(packed)["tokens"] and len(sides[1]) == 10
    assert listed_rows(stored(storage, packed)) == listed_rows(packed)


def test_a_cut_pack_opens_no_shard_until_a_row_needs_it(storage, root):
    records = documents([n % 9 for n in range(300)])
    ref = stored(storage, records, shard_size=2000)
    expected = expected_rows(records, BOTH, 16, eos={"tokens": 1, "mask": 1})
    for shard in ref.manifest.shards[1:]:
        next(root.rglob(f"{shard.digest}.mdb")).unlink()
    packed = datalayer.concat([ref, ref]).subset(slice(300)).pack(BOTH, 16, eos={"tokens": 1, "mask": 1})
    assert len(packed) == len(expected["tokens"]) and packed[2]["tokens"].tolist() == expected["tokens"][2]
    with pytest.raises(datalayer.DamagedDataError):
        packed[-1]


def test_a_manifest_without_totals_gives_the_same_rows(storage, root):
    ref = stored(storage, documents([n % 9 for n in range(300)]), shard_size=2000)
    (path,) = root.rglob("000001.json")
    shards = tuple(shard._replace(elements=()) for shard in ref.manifest.shards)
    path.write_bytes(ref.manifest.model_copy(update={"shards": shards}).to_bytes())
    earlier = datalayer.open_storage(root).fetch("documents", ref.manifest.version)
    assert ref.manifest.shards[0].elements and not earlier.manifest.shards[0].elements
    assert listed_rows(earlier.pack(BOTH, 16)) == listed_rows(ref.pack(BOTH, 16))


def test_shards_from_before_the_spec_widened(storage):
    records = (
        [{"tokens": []}] * 40 + [{"tokens": [1, 2]}] * 40 + [{"tokens": [3] * (n % 4)} for n in range(90)]
    )
    records += [{"more": [1.5], "tokens": [0.5] * (n % 3)} for n in range(90)]
    arrays = [{"tokens": np.array(each["tokens"])} for each in records]
    ref = stored(storage, records, shard_size=300)
    assert listed_rows(ref.pack("tokens", 7)) == expected_rows(arrays, ["tokens"], 7)


def test_fields_by_path_and_by_place(storage):
    nested = stored(storage, [{"text": {"ids": [1, 2, 3]}}, {"text": {"ids": [4]}}])
    assert listed_rows(nested.pack("text.ids", 2))["text.ids"] == [[1, 2], [3, 4]]
    pairs = stored(storage, [("a", [1, 2, 3]), ("b", [4])])
    assert listed_rows(pairs.pack(1, 2, eos={1: 9}))["1"] == [[1, 2], [3, 9], [4, 9]]
