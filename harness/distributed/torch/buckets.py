"""Averages gradients over the ranks: dense ones many to a message, and sparse ones each on its own."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

_BUCKET_BYTES = 25 << 20
# The first bucket is small, so that the exchange starts early in the backward pass.
_FIRST_BUCKET_BYTES = 1 << 20


class Bucket:
    """The gradients of parameters of one dtype and device, in one tensor. `compress` sends 16-bit floats."""

    def __init__(self, parameters: Sequence[torch.Tensor], group: Any, compress: bool) -> None:
        self.parameters = parameters
        self._group = group
        self._ranks = group.size()
        dtype = parameters[0].dtype
        sent_dtype = torch.float16 if compress and dtype in (torch.float32, torch.float64) else dtype
        sizes = [parameter.numel() for parameter in parameters]
        self._values = torch.empty(sum(sizes), dtype=sent_dtype, device=parameters[0].device)
        parts = self._values.split(sizes)
        self._parts = [part.view(each.shape) for part, each in zip(parts, parameters, strict=True)]
        self._work: Any = None

    def start(self) -> None:
        """Starts to average a copy of the gradients. A missing one counts as zeros."""
        for parameter, part in zip(self.parameters, self._parts, strict=True):
            gradient = parameter.grad
            if gradient is None:
                part.zero_()
            else:
                # Divided first, because a sum of 16-bit floats may overflow.
                torch.div(gradient.detach().to_dense(), self._ranks, out=part)
        self._work = dist.all_reduce(self._values, group=self._group, async_op=True)

    def finish(self, wanted: set[torch.Tensor]) -> None:
        """Waits for the means, and makes them the gradients of the `wanted` parameters."""
        self._work.wait()
        self._work = None
        for parameter, part in zip(self.parameters, self._parts, strict=True):
            if parameter in wanted:
                if parameter.grad is None or parameter.grad.is_sparse:
                    parameter.grad = torch.empty_like(parameter)
                parameter.grad.detach().copy_(part)


def fill_buckets(parameters: Sequence[torch.Tensor], group: Any, compress: bool) -> list[Bucket]:
    """Given parameters in the order in which their gradients get ready, buckets come in that order too."""
    full: list[list[torch.Tensor]] = []
    filling: dict[object, tuple[list[torch.Tensor], int]] = {}
    for parameter in parameters:
        kind = (parameter.dtype, parameter.device)
        members, size_bytes = filling.pop(kind, ([], 0))
        members.append(parameter)
        size_bytes += parameter.numel() * parameter.element_size()
        if size_bytes >= (_BUCKET_BYTES if full else _FIRST_BUCKET_BYTES):
            full.append(members)
        else:
            filling[kind] = members, size_bytes
    return [Bucket(members, group, compress) for members in full + [rest for rest, _ in filling.values()]]


def average_sparse(parameter: torch.Tensor, sparse_dims: int, group: Any) -> None:
    """The mean stays sparse, as `SparseAdam` needs. It goes through the CPU, because NCCL has no such sum."""
    gradient = parameter.grad
    if gradient is None:
        indices = torch.empty(sparse_dims, 0, dtype=torch.int64)
        values = torch.empty(0, *parameter.shape[sparse_dims:], dtype=parameter.dtype)
        gradient = torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=False)
    mean = gradient.detach().cpu().coalesce() / group.size()
    dist.all_reduce(mean, group=group)
    parameter.grad = mean.to(parameter.device)
