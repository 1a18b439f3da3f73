"""Makes new datasets behave as those of format version 1, which can only be read by whole shards."""

from datalayer.format.manifest import Manifest


def as_version_1(store):
    for entry in store.entries(""):
        if "/manifests/" in entry.key:
            manifest = Manifest.from_bytes(store.read(entry.key), entry.key)
            shards = tuple(shard._replace(header=None, elements=()) for shard in manifest.shards)
            store.write(entry.key, manifest.model_copy(update={"shards": shards}).to_bytes())
