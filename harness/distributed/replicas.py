"""Checks that all ranks have built the same model, before the chief's values are copied to them."""

from collections.abc import Sequence

from harness.errors import HarnessError


def require_same_model(layouts: Sequence[object], what: str, builder: str) -> None:
    """`layouts` has each rank's shapes and dtypes. `what` and `builder` name things in the message."""
    for rank, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise HarnessError(
                f"rank {rank}'s model differs from rank 0's in the number, shapes or dtypes of its {what}. "
                f"{builder} must build the same model on every rank."
            )
