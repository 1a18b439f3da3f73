"""Deletes the receipts that a published revision has made needless, and the shards that only they name."""

from datalayer.building import commit
from datalayer.building.lease import leases_of
from datalayer.building.part_reuse import Offer
from datalayer.building.part_work import PartWork
from datalayer.building.receipts import Receipts
from datalayer.revisions.call import Call
from datalayer.revisions.catalog import Catalog


def delete_receipts(catalog: Catalog, call: Call, work: PartWork, own_build: str) -> None:
    """While another caller may be at work, only those go whose parts are all in the revision."""
    store, key = catalog.store, call.key
    if not (receipts := Receipts(store, key).builds()):
        return
    # In this order: whoever assembles a revision has a lease until after its manifest.
    leases = leases_of(store, key).values()
    is_alone = not work.claims.has_met_a_stranger and not any(
        each.build != own_build and work.claims.is_of_a_stranger(each) for each in leases
    )
    manifests = catalog.revisions(key).require_all().newest_first
    needed = {location for found in manifests for location in key.files(found)}
    for location, build in receipts.items():
        offer = work.offers.get(location)
        is_replaced = is_alone and (not build or (location in work.offers and _is_of_no_use(offer, call)))
        if not (is_replaced or (offer and offer.is_usable.all())):
            continue
        if key.outcome(build) in needed:
            for unused in set(map(key.shard, offer.stored.shards)) - needed if offer and is_alone else ():
                store.delete(unused)
        elif build and (is_alone or _abort(catalog, call, build)):
            commit.discard(store, key, build)
        elif build:
            continue
        store.delete(location)


def _abort(catalog: Catalog, call: Call, build: str) -> bool:
    return commit.decide(catalog.store, call.key, build, commit.Outcome(verdict="abort")).verdict == "abort"


def _is_of_no_use(offer: Offer | None, call: Call) -> bool:
    """False for the work of a call with other settings, or with other parts, which may yet be resumed."""
    if offer is None:
        return True
    stored = offer.stored
    if not call.has_inputs(stored.inputs):
        return False
    if (offer.places >= 0).any() or call.code_changes(stored.fingerprint):
        return True
    differences = call.source_differences(stored.fingerprint)
    return bool(differences.changes or differences.absent)
