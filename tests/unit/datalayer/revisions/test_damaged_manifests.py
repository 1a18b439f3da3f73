import os

import pytest

import datalayer
from datalayer.cli import main
from datalayer.revisions import manifest_bundle
from datalayer.stores.base import Entry

DAMAGES = {
    "cut": lambda path: os.truncate(path, 50),
    "of another version": lambda path: path.write_text('{"format_version": 9}'),
    "of 3 GB": lambda path: os.truncate(path, 3 * 10**9),
}


def counted(count):
    return range(count)


@pytest.fixture
def revisions(storage):
    return [storage.cacheable("d", 1)(counted)(count).revision for count in (1, 2, 3)]


def manifest(root, number):
    return root / f"d/1/train/manifests/{number:06d}.json"


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("number", [1, 2])
def test_a_damaged_old_manifest_costs_no_other_revision(root, revisions, caplog, number, damage):
    whole = manifest(root, number).read_bytes()
    DAMAGES[damage](manifest(root, number))
    storage = datalayer.open_storage(root)
    assert list(storage.fetch("d", 1)) == [0, 1, 2]
    assert len(storage.fetch("d", 1, revision=revisions[2 - number])) == 3 - number
    with pytest.raises(datalayer.DataLayerError, match=manifest(root, number).name):
        storage.fetch("d", 1, revision=revisions[number - 1])
    assert [len(storage.cacheable("d", 1)(counted)(count)) for count in (3, 4, number)] == [3, 4, number]
    assert caplog.text.count("Newer revisions are not affected") == 1
    assert main(["verify", str(root)]) == 1

    manifest(root, number).write_bytes(whole)
    assert main(["verify", str(root)]) == 0


@pytest.mark.parametrize("damage", DAMAGES)
def test_an_older_revision_never_passes_for_a_damaged_newest_one(root, revisions, damage):
    DAMAGES[damage](manifest(root, 3))
    with pytest.raises(datalayer.DataLayerError, match=r"000003\.json"):
        datalayer.open_storage(root).fetch("d", 1)


def test_a_damaged_bundle_gives_nothing_wrong():
    manifests = {Entry(f"{number}.json", 3, "tag"): b'{"\xff' for number in range(3)}
    bundle = manifest_bundle.pack(manifests)
    assert manifest_bundle.unpack(bundle) == manifests
    for place in range(len(bundle)):
        flipped = bundle[:place] + bytes([bundle[place] ^ 16]) + bundle[place + 1 :]
        assert manifest_bundle.unpack(flipped) in ({}, manifests)
        assert manifest_bundle.unpack(bundle[:place]) == {}
