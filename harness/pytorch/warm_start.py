"""Starts a PyTorch trial's optimizers from another trial's: what was learned is taken, and no setting."""

import logging
from typing import Any

from harness.pytorch.context import PyTorchTrialContext
from harness.pytorch.replicas import is_dense, parameters_of
from harness.pytorch.schedules import Schedules

log = logging.getLogger("harness")

# Options that decide which tensors an optimizer keeps for a parameter.
_STATE_SWITCHES = ("amsgrad", "centered", "momentum")


def describe_optimizers(context: PyTorchTrialContext) -> dict[str, Any]:
    """What a later trial needs to know of them, beyond their state."""
    return {"optimizer_layouts": _layouts(context), "parameter_shapes": _shapes(context)}


def warm_start_optimizers(
    context: PyTorchTrialContext, schedules: Schedules, checkpoint: dict[str, Any]
) -> None:
    layouts = _layouts(context)
    stored = list(zip(checkpoint["optimizer_layouts"], checkpoint["optimizers_state_dict"], strict=False))
    parameters = parameters_of(context.models, context.optimizers)
    shapes = zip(parameters, _shapes(context), checkpoint.get("parameter_shapes", []), strict=False)
    # As when a callback has put a new head in the checkpoint.
    resized = [parameter for parameter, now, then in shapes if now != then]
    for index, optimizer in enumerate(context.optimizers):
        if index < len(stored) and stored[index][0] == layouts[index]:
            optimizer.load_state_dict(stored[index][1])
            for parameter in resized:
                optimizer.state.pop(parameter, None)
        else:
            log.warning(
                "optimizer %d is of another kind or has other parameters than in source_checkpoint, so "
                "it starts without state.",
                index + 1,
            )
    schedules.take_over(checkpoint, has_same_optimizers=checkpoint["optimizer_layouts"] == layouts)


def _shapes(context: PyTorchTrialContext) -> list[list[int] | None]:
    parameters = parameters_of(context.models, context.optimizers)
    return [list(each.shape) if is_dense(each) else None for each in parameters]


def _layouts(context: PyTorchTrialContext) -> list[str]:
    index = {each: number for number, each in enumerate(parameters_of(context.models, context.optimizers))}

    def layout(group: dict[str, Any]) -> Any:
        return [index[each] for each in group["params"]], [bool(group.get(key)) for key in _STATE_SWITCHES]

    return [f"{type(each).__name__} {list(map(layout, each.param_groups))}" for each in context.optimizers]
