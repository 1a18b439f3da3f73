"""The commands that delete: `rm` from a storage, and `gc` from the local cache."""

import dataclasses
import sys
from argparse import Namespace

from datalayer.api.storage import open_cache
from datalayer.base.arguments import format_size, size_in_bytes, whole_number
from datalayer.building import removal
from datalayer.cli.base import Report, selected_keys, storage_of
from datalayer.errors import UsageError
from datalayer.format.paths import DatasetKey
from datalayer.revisions.catalog import Catalog
from datalayer.revisions.watching.file_digests import forget_old_digests
from datalayer.shards.integrity import forget_old_checks


def rm(options: Namespace) -> Report:
    catalog = storage_of(options)._catalog
    if options.keep is not None and not options.old_revisions:
        raise UsageError("--keep needs --old-revisions. Without that, rm removes all revisions.")
    if options.old_revisions:
        keep = whole_number("--keep", 1 if options.keep is None else options.keep, 1)
        files = {
            key: removal.old_files(catalog, key, keep)
            for key in selected_keys(catalog, options, catalog.datasets)
        }
        what = f"all but the newest {keep} for each set of arguments among the revisions"
    else:

        def with_files(name: str | None, version: str | None) -> list[DatasetKey]:
            return [key for key in catalog.folders(name, version) if removal.stored_files(catalog.store, key)]

        files = {
            key: removal.stored_files(catalog.store, key)
            for key in selected_keys(catalog, options, with_files)
        }
        what = "all revisions"
    sizes = {key: sum(entry.size_bytes for entry in found) for key, found in files.items() if found}
    if sizes and not options.yes and not _confirmed(catalog, what, sizes):
        return Report({"removed": []}, succeeded=False)
    for key in sizes:
        if options.old_revisions:
            removal.remove_old(catalog, key, files[key])
        else:
            removal.remove(catalog, key)
    return Report(
        {
            "old_revisions": options.old_revisions,
            "removed": [dataclasses.asdict(key) | {"size_bytes": size} for key, size in sizes.items()],
        }
    )


def gc(options: Namespace) -> Report:
    limit_bytes = None if options.limit is None else size_in_bytes("--limit", options.limit, minimum=0)
    cache = open_cache(options.cache_dir, limit_bytes)
    if options.cache_dir and not cache.root.is_dir():
        raise UsageError(f"There is no folder {cache.root}. Check --cache-dir.")
    if limit_bytes is None:
        cache = open_cache(options.cache_dir, cache.last_limit_bytes())
    collection = cache.collect(options.dry_run)
    if not options.dry_run:
        forget_old_checks()
        forget_old_digests()
    return Report(
        {
            "cache_dir": str(cache.root),
            "limit_bytes": cache.limit_bytes,
            "dry_run": options.dry_run,
            "removed": [str(file.path) for file in collection.removed],
            "freed_bytes": sum(file.size_bytes for file in collection.removed),
            "kept_bytes": collection.kept_bytes,
        }
    )


def _confirmed(catalog: Catalog, what: str, sizes: dict[DatasetKey, int]) -> bool:
    listed = "".join(f"\n  {key} ({format_size(size)})" for key, size in sizes.items())
    question = f"Remove {what} of these from {catalog.store.locate('')}?{listed}\n[y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print(file=sys.stderr)
        raise UsageError("Nothing was removed, because nobody answered. Pass --yes to remove without asking.")
    return answer.strip().lower() in ("y", "yes")
