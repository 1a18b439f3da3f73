"""Gives every rank the chief's weights."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain

import torch
import torch.distributed as dist
import xxhash

from harness.distributed.collective import Alone, Collective
from harness.distributed.replicas import require_same_model
from harness.errors import HarnessError

log = logging.getLogger("harness")


def parameters_of(
    models: Sequence[torch.nn.Module], optimizers: Sequence[torch.optim.Optimizer]
) -> list[torch.Tensor]:
    """Each once, in the same order on all ranks. An optimizer may train a tensor that no model holds."""
    optimized = (group["params"] for optimizer in optimizers for group in optimizer.param_groups)
    return list(dict.fromkeys(chain(*(model.parameters() for model in models), *optimized)))


def copy_weights_from_chief(
    collective: Collective, models: Sequence[torch.nn.Module], optimizers: Sequence[torch.optim.Optimizer]
) -> None:
    if not isinstance(collective, Alone):
        _copy(collective, parameters_of(models, optimizers), "parameters")
        _copy(collective, [buffer for model in models for buffer in model.buffers()], "buffers")


def match_chief(collective: Collective, models: Sequence[torch.nn.Module]) -> None:
    """Statistics such as BatchNorm's differ between ranks, and all must validate the model that is saved.

    For that reason a parameter is copied too, with a warning, if it has come to differ.
    """
    if isinstance(collective, Alone):
        return
    _copy(collective, [buffer for model in models for buffer in _saved_buffers(model)], "buffers")
    named = [each for model in models for each in model.named_parameters()]
    hashes = collective.gather([hash_of(parameter) for _, parameter in named])
    require_same_model(list(map(len, hashes)), "parameters", "The trial")
    drifted = [each for each, *by_rank in zip(named, *hashes, strict=True) if len(set(by_rank)) > 1]
    if drifted:
        log.warning(
            "The parameter %s has come to differ between the ranks, so all now get rank 0's. The trial "
            "changes it, or its gradient through `.data`, by values that differ between ranks, unless "
            "their hardware rounds differently.",
            drifted[0][0],
        )
        _copy(collective, [parameter for _, parameter in drifted], "parameters")


def is_dense(value: object) -> bool:
    """Whether it is an ordinary tensor, which `hash_of` can read."""
    if not isinstance(value, torch.Tensor) or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout is torch.strided and not (value.is_meta or value.is_quantized)


def hash_of(tensor: torch.Tensor) -> int:
    return xxhash.xxh3_64_intdigest(_bytes_of(tensor.detach().to_dense().cpu().contiguous()).numpy())


def _saved_buffers(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    """The others are caches, whose size may depend on the batches that a rank has seen."""
    saved = {id(value) for value in model.state_dict(keep_vars=True).values()}
    return (buffer for buffer in model.buffers() if id(buffer) in saved)


def _bytes_of(contiguous: torch.Tensor) -> torch.Tensor:
    # `view(-1)` would keep the stride of a single element, which may be any.
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8)


def _copy(collective: Collective, tensors: Sequence[torch.Tensor], what: str) -> None:
    if any(collective.gather(any(map(torch.nn.parameter.is_lazy, tensors)))):
        raise HarnessError(
            "the model has a lazy module, whose weights each rank would draw on its own. Call the model on "
            "one batch in the trial's __init__, or give that module its sizes."
        )
    layout = [(tuple(tensor.shape), str(tensor.dtype)) for tensor in tensors]
    require_same_model(collective.gather(layout), what, "The trial's __init__")
    for tensor in tensors:
        # A sparse buffer, such as a graph's adjacency matrix, is data that every rank has built alike.
        if tensor.layout == torch.strided and tensor.numel():
            values = tensor.detach().contiguous()
            # As bytes, because Gloo and NCCL know only some dtypes.
            dist.broadcast(_bytes_of(values), 0)
            if not tensor.is_contiguous() and not torch.equal(tensor, values):
                tensor.detach().copy_(values)
