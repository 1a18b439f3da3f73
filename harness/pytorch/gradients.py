"""Makes every gradient the mean over the ranks, while the backward pass is still running.

Nobody knows beforehand which gradients a backward pass will change: a GAN's passes reach different models,
and a branch may be taken on one rank only. So the ranks expect what the same pass changed in the batch
before, and send that as it gets ready. Afterwards they compare notes, and send what they had not expected.

Averaging a gradient again changes nothing, so passes may add to gradients that are averaged already.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import torch

from harness.distributed.collective import Alone, Collective
from harness.distributed.torch.buckets import FLAGS, average_sparse, fill_buckets
from harness.distributed.torch.collective import TorchCollective, out_of_step_error
from harness.distributed.torch.sending import Plan, Seen, Sending
from harness.errors import HarnessError
from harness.pytorch.replicas import parameters_of

_DENSE = 0
_MAX_EXCHANGES_PER_BATCH = 1 << 20
# Each plan holds a copy of its gradients. A batch's later exchanges share the last one.
_MAX_PLANS = 4
# A bucket's last flag. Of the others a rank raises one, which tells where in its training it is.
_SURPRISED = FLAGS - 1


class GradientExchange:
    """All ranks make the same calls. `models` and `optimizers` may grow later. One slot does nothing.

    An exchange also carries each rank's `wants_stop()`. If any is true, all ranks set `heard_stop`.
    """

    def __init__(
        self,
        collective: Collective,
        models: Sequence[torch.nn.Module],
        optimizers: Sequence[torch.optim.Optimizer],
        compress: bool = False,
    ) -> None:
        self._is_alone = isinstance(collective, Alone)
        self._collective = cast(TorchCollective, collective)
        self._models, self._optimizers, self._compress = models, optimizers, compress
        self._parameters: list[torch.Tensor] = []
        self._listed_for: list[int] = []
        self._hooked: set[torch.Tensor] = set()
        self._averaged = Seen()
        # As a backward pass without an exchange has left them.
        self._own = Seen()
        self._plans: dict[int, Plan] = {}
        self._sending: Sending | None = None
        self._batch = self._exchanges = 0
        self.wants_stop: Callable[[], bool] = lambda: False
        self.heard_stop = False
        single = torch.eye(FLAGS, device="cpu")
        self._flags = {False: list(single), True: list(single + single[_SURPRISED])}

    def begin_batch(self, batch_idx: int) -> None:
        self._batch, self._exchanges = batch_idx, 0

    @contextmanager
    def during_backward(self) -> Iterator[None]:
        """When the block ends, all gradients are means. One that no rank has stays None."""
        if self._is_alone:
            yield
            return
        self._watch_parameters()
        number = min(self._exchanges, _MAX_PLANS - 1)
        self._sending = sending = Sending(self._plans.get(number, Plan()))
        try:
            yield
        finally:
            self._sending = None
        self._plans[number] = self._finish(sending)

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Averages what a plain `loss.backward()` or the trial's own code has put in the gradients."""
        if self._is_alone:
            return
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        if self._own.any_changed_in_place(parameters):
            raise HarnessError(
                "the trial changes its gradients, as by clipping, after a plain loss.backward(). They are "
                "then only this rank's own, so the result would depend on the slots. Call "
                "context.backward(loss) instead."
            )
        # A rank that has left out its backward pass joins the others' exchange here.
        if not self._exchanges or self._averaged.changed(parameters):
            with self.during_backward():
                pass
        self._averaged.forget(parameters)

    def average(self) -> None:
        """Makes all gradients means now, so that the chief's stand for those of all ranks."""
        if not self._is_alone:
            self._watch_parameters()
            self._finish(Sending(Plan()))

    def _watch_parameters(self) -> None:
        """Walking the models is slow, so it is done only when there is something new to train."""
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        listed_for = [*map(id, self._models), *(id(each) for group in groups for each in group["params"])]
        if listed_for != self._listed_for:
            self._parameters, self._listed_for = parameters_of(self._models, self._optimizers), listed_for
        for parameter in self._parameters:
            if parameter.requires_grad and parameter not in self._hooked:
                parameter.register_post_accumulate_grad_hook(self._on_ready)
                self._hooked.add(parameter)

    def _on_ready(self, parameter: torch.Tensor) -> None:
        if self._sending:
            self._sending.on_ready(parameter)
        else:
            self._own.note([parameter])

    def _finish(self, sending: Sending) -> Plan:
        """Returns the plan for the next time."""
        plan = sending.plan
        self._own.clear()
        sending.start_all_but_last()
        changed = self._averaged.changed(self._parameters)
        # Not planned, or changed again after it was sent, as under reentrant activation checkpointing.
        unsent = sending.sent.changed(changed)
        is_surprised = bool(unsent) or len(changed) != len(plan.parameters) or self.wants_stop()
        is_surprised = is_surprised or any(parameter.grad.is_sparse for parameter in changed)
        if self._send_last_bucket(plan, is_surprised):
            return self._finish_unplanned(sending, changed, unsent)
        for bucket in plan.buckets:
            bucket.finish(plan.parameters)
        self._averaged.note(changed)
        return plan

    def _send_last_bucket(self, plan: Plan, is_surprised: bool) -> bool:
        """Returns whether any rank is surprised."""
        occasion = self._batch * _MAX_EXCHANGES_PER_BATCH + self._exchanges
        self._exchanges += 1
        if plan.buckets and not self._collective.has_gpus:
            last = plan.buckets[-1]
            last.start(self._flags[is_surprised][occasion % _SURPRISED])
            self._collective.wait_for_gradients(last.work)
            raised = last.raised_flags()
            if len(raised - {_SURPRISED}) > 1:
                raise out_of_step_error()
            return _SURPRISED in raised
        # To read a bucket's flags would wait for the GPU, so the answer gets a message between the CPUs.
        if plan.buckets:
            plan.buckets[-1].start()
        return any(self._collective.gather_number(int(is_surprised), occasion))

    def _finish_unplanned(
        self, sending: Sending, changed: list[torch.Tensor], unsent: list[torch.Tensor]
    ) -> Plan:
        plan, group = sending.plan, self._collective.gradient_group
        sparse_dims, late = self._compare_notes(sending, changed, unsent)
        dense = [parameter for parameter, dims in sparse_dims.items() if dims == _DENSE]
        late_buckets = fill_buckets([each for each in dense if each in late], group, self._compress)
        for bucket in late_buckets:
            bucket.start()
        in_time = set(dense) - late
        for bucket in plan.buckets:
            bucket.finish(in_time)
        for bucket in late_buckets:
            bucket.finish(late)
        for parameter, dims in sparse_dims.items():
            if dims != _DENSE:
                average_sparse(parameter, dims, group)
        self._averaged.note(list(sparse_dims))
        if set(dense) == plan.parameters:
            return plan
        return Plan(fill_buckets(dense, group, self._compress), set(dense))

    def _compare_notes(
        self, sending: Sending, changed: list[torch.Tensor], unsent: list[torch.Tensor]
    ) -> tuple[dict[torch.Tensor, int], set[torch.Tensor]]:
        """What changed on any rank, in the order of the backward pass, and what is still to be sent."""
        index = {parameter: number for number, parameter in enumerate(self._parameters)}
        place = {parameter: number for number, parameter in enumerate(sending.ready)}
        ordered = sorted(changed, key=lambda parameter: place.get(parameter, len(place)))
        own = {index[each]: each.grad.sparse_dim() if each.grad.is_sparse else _DENSE for each in ordered}
        sparse_dims: dict[torch.Tensor, int] = {}
        late: set[torch.Tensor] = set()
        notes = own, [index[each] for each in unsent], self.wants_stop()
        for their_dims, their_unsent, wants_stop in self._collective.gather(notes):
            self.heard_stop |= wants_stop
            late.update(self._parameters[number] for number in their_unsent)
            for number, dims in their_dims.items():
                parameter = self._parameters[number]
                sparse_dims[parameter] = min(dims, sparse_dims.get(parameter, dims))
        return sparse_dims, late
