"""Deletes the receipts that a published revision has made needless, and the shards that only they name."""

from collections.abc import Collection

from datalayer.building import commit
from datalayer.building.part_reuse import Offer
from datalayer.building.part_work import PartWork
from datalayer.building.receipts import Receipts
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog


def delete_receipts(catalog: Catalog, call: Call, work: PartWork, kept: Collection[str]) -> None:
    """`kept` are the builds for which this process has won "keep".

    While another caller may be at work, only receipts go whose parts the revision has, all of them.
    """
    store, key = catalog.store, call.key
    is_alone = not work.claims.has_met_a_stranger
    manifests = catalog.last_seen(key)
    needed = {location for manifest in manifests for location in key.files(manifest)}
    for location, build in Receipts(store, key).builds().items():
        offer = work.offers.get(location)
        is_replaced = is_alone and (not build or (location in work.offers and _is_of_no_use(offer, call)))
        if not (is_replaced or (offer and offer.is_usable.all())):
            continue
        if key.outcome(build) in needed:
            shards = set(map(key.shard, offer.stored.shards)) if offer and is_alone else set()
            for unused in shards - needed:
                store.delete(unused)
        elif build:
            outcome = commit.decide(store, key, build, commit.Outcome(verdict="abort"))
            if outcome.verdict == "keep" and not (is_alone and build in kept):
                # A manifest that names it may be on its way. If none comes, a sweep deletes the build.
                if not is_alone:
                    continue
            else:
                commit.discard(store, key, build)
        store.delete(location)


def _is_of_no_use(offer: Offer | None, call: Call) -> bool:
    """False for the work of a call with other settings, or with other parts, which may yet be resumed."""
    if offer is None:
        return True
    stored = offer.stored
    if not call.has_inputs(stored.inputs):
        return False
    differences = call.source_differences(stored.fingerprint)
    is_outdated = call.code_changes(stored.fingerprint) or differences.changes or differences.absent
    return bool(is_outdated or (offer.places >= 0).any())
