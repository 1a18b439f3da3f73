"""What checkpoints need to know of splits by fractions, whose members differ from the first release's."""

from collections.abc import Sequence

from datalayer.base.hashing import digest
from datalayer.order.sides import weights_of
from datalayer.reading.source import RecordSource
from datalayer.views.base import FractionSplit, views_in


def checkpoint_revision(source: RecordSource) -> str | None:
    """What a checkpoint stores to identify its data: the revision, or else its splits, filters and packs."""
    if source.revision is not None:
        return source.revision
    splits = _splits_in(source)
    steps = [f"side {split.side} of {weights_of(split.fractions)}, seed {split.seed}" for split in splits]
    steps += [digest(*view.recipe) for view in views_in(source) if view.recipe[0] in ("filter", "pack")]
    return digest(*steps) if steps else None


def how_to_keep_earlier_members(source: RecordSource) -> str:
    """Advice for the error that refuses a checkpoint. Empty unless there is a split by fractions."""
    # A split by counts still has the first release's arithmetic. The counts of a split of a split depend on
    # those of the first, so the next refusal gives them.
    calls = dict.fromkeys(
        f"split({_earlier_counts(len(split.source), split.fractions)}, seed={split.seed}) in place of "
        f"split({list(split.fractions)}, seed={split.seed})"
        for split in _splits_in(source)
        if not _splits_in(split.source)
    )
    if not calls:
        return ""
    return (
        " If the checkpoint is from a release whose splits were drawn afresh as data grew, fractions now "
        "pick other records. To keep the old members and go on, give counts, for training and validation "
        f"alike: {'; '.join(calls)}."
    )


def _splits_in(source: RecordSource) -> list[FractionSplit]:
    return [view.split for view in views_in(source) if view.split]


def _earlier_counts(total: int, shares: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `total`. The remainder goes to those that rounding cut most."""
    exact = [total * (share / sum(shares)) for share in shares]
    sizes = [int(size) for size in exact]
    by_loss = sorted(range(len(sizes)), key=lambda number: round(sizes[number] - exact[number], 6))
    for turn in range(total - sum(sizes)):
        sizes[by_loss[turn % len(sizes)]] += 1
    return sizes
