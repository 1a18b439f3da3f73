"""Which of an experiment's pins a call belongs to."""

import os
from types import FunctionType

from datalayer.base.files import CLOCK_TICK_NS
from datalayer.format.manifest import Fingerprint, Manifest
from datalayer.revisions.call import Call, id_of
from datalayer.revisions.parts import PartListing
from datalayer.revisions.pins import Pin, Pins

_VARIABLE = "variable "


def pin_for(call: Call, manifest: Manifest, now_ns: int) -> Pin:
    items = {label: tokens for label, tokens in call.current.items.items() if label.startswith("value ")}
    sources = call.watch.load(manifest.fingerprint.sources if manifest.fingerprint else ())
    for name, tokens in sources.variables.items() if sources else ():
        items[_VARIABLE + name] = [*tokens, call.watch.plan.variable_token(os.environ.get(name))]
    return Pin(
        inputs=call.inputs(manifest.inputs.settings),
        revision=manifest.revision,
        listing=PartListing(names=call.parts.listed(), taken_ns=now_ns - CLOCK_TICK_NS)
        if call.parts
        else None,
        fingerprint=Fingerprint(items=items),
    )


def find_pin(call: Call, pins: Pins, seen: list[Pin], stored: list[Manifest]) -> Pin | None:
    """Files and code that change during an experiment make no new call. Other values and variables do.

    A resumed trial has made its calls before, so there the nearest pin is its own, whatever was edited.
    One that its checkpoint names goes first, since a later trial may have pinned the edited values.
    """
    has_version1 = any(found.fingerprint_version == 1 for found in stored)
    if has_version1 and call.version1 and (old_id := id_of(call.key, call.version1.arguments)) != call.id:
        seen = pins.read(old_id) + seen
    distances = {
        number: _count_changed_values(call, pin) for number, pin in enumerate(seen) if _has_inputs(call, pin)
    }
    values = call.current.fingerprint.model_dump_json()
    for number in sorted(
        distances, key=lambda n: (seen[n].revision not in pins.resumed_revisions, distances[n])
    ):
        claim = (call.id, seen[number].model_dump_json())
        if not distances[number] or (pins.is_resuming and pins.claims.get(claim, values) == values):
            pins.claims.setdefault(claim, values)
            return seen[number]
    # Another lambda may be an edit of the same call, whose lost records must not be replaced.
    revisions = {found.revision for found in stored}
    lost = (seen[number] for number in distances if seen[number].revision not in revisions)
    return next((pin for pin in lost if _differs_only_in_lambdas(call, pin)), None)


def _differs_only_in_lambdas(call: Call, pin: Pin) -> bool:
    labels = call.current.changed_values(pin.fingerprint) if pin.fingerprint else []
    values = (
        each.value for label in labels for each in call.current.findings.values[label.removeprefix("value ")]
    )
    return bool(labels) and all(
        isinstance(value, FunctionType) and value.__name__ == "<lambda>" for value in values
    )


def _version(pin: Pin) -> int:
    return pin.fingerprint.version if pin.fingerprint else 1


def _has_inputs(call: Call, pin: Pin) -> bool:
    if not call.has_inputs(pin.inputs, _version(pin)):
        return False
    if not (pin.listing and call.parts):
        return not pin.listing and not call.parts
    ids = call.version1.part_tokens if call.version1 and _version(pin) == 1 else None
    return pin.listing.differs_only_by_file_changes(call.parts.listed(ids))


def _count_changed_values(call: Call, pin: Pin) -> int:
    if call.options.on_change == "warn" or pin.fingerprint is None:
        return 0
    if call.version1 and _version(pin) == 1:
        return len(call.version1.changes(pin.fingerprint, only_values=True))
    variables = [
        label
        for label, tokens in pin.fingerprint.items.items()
        if label.startswith(_VARIABLE)
        and call.watch.plan.variable_token(os.environ.get(label.removeprefix(_VARIABLE))) not in tokens
    ]
    return len(call.current.changed_values(pin.fingerprint) + variables)
