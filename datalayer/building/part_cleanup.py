"""Deletes the receipts that a published revision has made needless, and the shards that only they name."""

from datalayer.building import commit
from datalayer.building.lease import leases_of
from datalayer.building.part_reuse import ReusableParts
from datalayer.building.part_work import PartWork
from datalayer.building.receipts import Receipts
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog


def delete_receipts(catalog: Catalog, call: Call, work: PartWork, own_build: str) -> None:
    """While another caller may be at work, a receipt goes only if the revision has all its parts."""
    store, key = catalog.store, call.key
    if not (receipts := Receipts(store, key).builds()):
        return
    # In this order: whoever assembles a revision has a lease until after its manifest.
    leases = leases_of(store, key).values()
    is_alone = not work.claims.has_seen_other_callers and not any(
        each.build != own_build and work.claims.is_of_another_caller(each) for each in leases
    )
    manifests = catalog.revisions(key).require_all().newest_first
    needed = {location for found in manifests for location in key.files(found)}
    for location, build in receipts.items():
        reusable = work.reusables.get(location)
        is_replaced = is_alone and (
            not build or (location in work.reusables and _is_obsolete(reusable, call))
        )
        if not (is_replaced or (reusable and reusable.is_usable.all())):
            continue
        if key.outcome(build) in needed:
            if reusable and is_alone:
                for unused in set(map(key.shard, reusable.stored.shards)) - needed:
                    store.delete(unused)
        elif build and (is_alone or _abort(catalog, call, build)):
            commit.discard(store, key, build)
        elif build:
            continue
        store.delete(location)


def _abort(catalog: Catalog, call: Call, build: str) -> bool:
    return commit.decide(catalog.store, call.key, build, commit.Outcome(verdict="abort")).verdict == "abort"


def _is_obsolete(reusable: ReusableParts | None, call: Call) -> bool:
    """False for the work of a call with other settings, or with other parts, which may yet be resumed."""
    if reusable is None:
        return True
    stored = reusable.stored
    if not call.has_inputs(stored.inputs):
        return False
    if (reusable.places >= 0).any() or call.code_changes(stored.fingerprint):
        return True
    differences = call.source_differences(stored.fingerprint)
    return bool(differences.changes or differences.absent)
