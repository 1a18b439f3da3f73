"""Counts the records that a resume trains again when it must rewind to an epoch's start."""

from harness.trial.feed.position import Position


def records_trained_again(stored: Position, resumed: Position, records: int, epoch_records: int) -> int:
    """`stored` is the checkpoint's position after `records`, and `resumed` is where training continues."""
    if _records_into_epoch(resumed, records, epoch_records):
        return 0
    return min(records, _records_into_epoch(stored, records, epoch_records))


def _records_into_epoch(position: Position, records: int, epoch_records: int) -> int:
    if by_rank := position.get("ranks"):
        slowest_epoch = min(epoch for epoch, _ in by_rank)
        steps = max(batch for epoch, batch in by_rank if epoch == slowest_epoch)
        # With a repeat() of its own, a pipeline's one pass spans the epochs.
        return int(steps * position["per_slot_batch_size"] * len(by_rank) % epoch_records)
    if not position.get("epoch_length"):
        return 0
    if "records" in position:
        return int(position["records"] % position["epoch_length"])
    batches = position["sequence_batches"]
    return int(batches % position["epoch_length"] * records // max(batches, 1))
