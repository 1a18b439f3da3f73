"""Averages gradients over the ranks: dense ones many to a message, and sparse ones each on its own."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

_BUCKET_BYTES = 25 << 20
# The first bucket is small, so that the exchange starts early in the backward pass.
_FIRST_BUCKET_BYTES = 1 << 20
FLAGS = 8


class Bucket:
    """The gradients of parameters of one dtype and device, in one tensor. `compress` sends 16-bit floats.

    The tensor ends with a few flags, which cost no message of their own.
    """

    def __init__(self, parameters: Sequence[torch.Tensor], group: Any, compress: bool) -> None:
        self.parameters = parameters
        self._group = group
        dtype = parameters[0].dtype
        # A Python number would be made a tensor for each gradient.
        self._ranks = torch.tensor(
            group.size(), dtype=torch.promote_types(dtype, torch.float32), device="cpu"
        )
        sent_dtype = torch.float16 if compress and dtype in (torch.float32, torch.float64) else dtype
        sizes = [parameter.numel() for parameter in parameters]
        self._values = torch.zeros(sum(sizes) + FLAGS, dtype=sent_dtype, device=parameters[0].device)
        *parts, self._flags = self._values.split([*sizes, FLAGS])
        self._parts = [part.view(each.shape) for part, each in zip(parts, parameters, strict=True)]
        self.work: Any = None

    def start(self, flags: torch.Tensor | None = None) -> None:
        """Starts to average a copy of the gradients. A missing one counts as zeros."""
        for parameter, part in zip(self.parameters, self._parts, strict=True):
            gradient = parameter.grad
            if gradient is None:
                part.zero_()
                continue
            if gradient.requires_grad or gradient.is_sparse:
                gradient = gradient.detach().to_dense()
            # Divided first, because a sum of 16-bit floats may overflow.
            torch.div(gradient, self._ranks, out=part)
        if flags is not None:
            self._flags.copy_(flags)
        values = self._values
        self.work = self._group.allreduce([torch.view_as_real(values) if values.is_complex() else values])

    def raised_flags(self) -> set[int]:
        """Those that any rank gave to `start`, once the work is done."""
        return {number for number, count in enumerate(self._flags.tolist()) if count}

    def finish(self, wanted: set[torch.Tensor]) -> None:
        """Waits for the means, and makes them the gradients of the `wanted` parameters."""
        self.work.wait()
        for parameter, part in zip(self.parameters, self._parts, strict=True):
            if parameter in wanted:
                gradient = parameter.grad
                if gradient is None or gradient.is_sparse:
                    gradient = parameter.grad = torch.empty_like(parameter)
                (gradient.detach() if gradient.requires_grad else gradient).copy_(part)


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
