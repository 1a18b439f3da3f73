"""An optimizer's options, such as its learning rate: how to read them, and keep them alike on all ranks."""

from typing import Any

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.plain_state import plain_state


def options_of(optimizer: Any) -> list[dict[str, Any]]:
    return [{key: group[key] for key in group if key != "params"} for group in optimizer.param_groups]


def copy_options_from_chief(context: PyTorchTrialContext) -> None:
    """After code that ran on the chief alone, and may have stepped a scheduler or set a rate there."""
    if context.env.size == 1:
        return
    own: Any = None
    if context.env.rank == 0:
        options = plain_state(list(map(options_of, context.optimizers)), "an optimizer's options")
        own = options, [each.state_dict() for each in context.lr_schedulers]
    options, states = context.collective.gather(own)[0]
    if own is None:
        for optimizer, by_group in zip(context.optimizers, options, strict=True):
            for group, chiefs in zip(optimizer.param_groups, by_group, strict=True):
                group.update(chiefs)
        for scheduler, state in zip(context.lr_schedulers, states, strict=True):
            scheduler.load_state_dict(state)
