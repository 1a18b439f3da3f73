"""The context of a PyTorch trial."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch

from harness.distributed.collective import Collective
from harness.errors import HarnessError
from harness.pytorch.amp import autocast_forward
from harness.pytorch.batches import to_device
from harness.pytorch.experimental import Experimental, ScriptExperimental
from harness.pytorch.framework import PyTorch
from harness.pytorch.gradients import GradientExchange
from harness.pytorch.lr_scheduler import LRScheduler
from harness.pytorch.progress import Progress
from harness.pytorch.random_state import TorchSeeds
from harness.pytorch.reducers import WrappedReducer, as_reducer
from harness.pytorch.replicas import copy_weights_from_chief
from harness.pytorch.updates import Updates
from harness.trial.context import TrialContext
from harness.trial.env import EnvContext
from harness.trial.seeding import rank_seed

T = TypeVar("T")


class PyTorchTrialContext(TrialContext):
    """What a `PyTorchTrial` is given. `models`, `optimizers` and `lr_schedulers` list what it has wrapped.

    Example:
        context = PyTorchTrialContext.from_config({"hyperparameters": {"global_batch_size": 32}})
        trial = DigitsTrial(context)
        for batch_idx, batch in enumerate(trial.build_training_data_loader()):
            trial.train_batch(context.to_device(batch), epoch_idx=0, batch_idx=batch_idx)
    """

    framework = PyTorch()
    experimental: Experimental

    def __init__(self, env: EnvContext, collective: Collective) -> None:
        super().__init__(env, collective)
        self.seeds = TorchSeeds(env.trial.seed, env.slot.rank, self.framework)
        self._set_experimental(Experimental(env, self.framework, self.seeds))
        has_gpu = torch.cuda.is_available()
        self.device = torch.device("cuda", torch.cuda.current_device()) if has_gpu else torch.device("cpu")
        self._is_on_cpu = not has_gpu
        self.models: list[torch.nn.Module] = []
        self.wrapped_in_eval_mode: set[torch.nn.Module] = set()
        self.optimizers: list[torch.optim.Optimizer] = []
        self.lr_schedulers: list[LRScheduler] = []
        self.reducers: list[WrappedReducer] = []
        self._shares_draws = False
        self.progress = Progress()
        options = env.config.optimizations
        exchange = GradientExchange(collective, self.models, self.optimizers, options.gradient_compression)
        self.updates = Updates(exchange, options, self.progress, env.slot.size)

    def _set_up_script(self) -> None:
        self._set_experimental(ScriptExperimental(self.env, self.framework, self.seeds, self.collective))
        self.seeds.same_on_all_ranks()
        self._shares_draws = self.env.rank > 0

    def _set_experimental(self, experimental: Experimental) -> None:
        experimental.start_amp = self._start_amp
        self.data_layer = self.experimental = experimental

    def wrap_model(self, model: T) -> T:
        """Moves `model` to this rank's device, puts it in checkpoints, and returns it.

        Example:
            self.model = context.wrap_model(torch.nn.Linear(64, 10))
        """
        if not isinstance(model, torch.nn.Module):
            raise HarnessError(f"wrap_model got {model!r}, but needs an instance of torch.nn.Module.")
        module: torch.nn.Module = model
        if module not in self.models:
            self.models.append(module.to(self.device))
            self.wrapped_in_eval_mode.update(each for each in module.modules() if not each.training)
            if self.updates.scales_loss:
                autocast_forward(module)
            if isinstance(self.experimental, ScriptExperimental):
                copy_weights_from_chief(self.collective, [module], [])
        return model

    def wrap_optimizer(self, optimizer: Any, backward_passes_per_step: int = 1) -> Any:
        """Makes `optimizer` step on the ranks' mean gradients, puts it in checkpoints, and returns it.

        Any number of backward passes may precede a step, whatever `backward_passes_per_step` says.

        Example:
            self.optimizer = context.wrap_optimizer(torch.optim.Adam(self.model.parameters()))
        """
        if not hasattr(optimizer, "param_groups"):
            raise HarnessError(
                f"wrap_optimizer got {optimizer!r}, but needs a PyTorch optimizer, such as "
                "torch.optim.Adam(model.parameters())."
            )
        if not isinstance(backward_passes_per_step, int) or backward_passes_per_step < 1:
            raise HarnessError(
                f"backward_passes_per_step is {backward_passes_per_step!r}, but must be 1 or more."
            )
        if optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
            self.updates.watch(optimizer)
        return optimizer

    def wrap_lr_scheduler(self, lr_scheduler: T, step_mode: LRScheduler.StepMode, frequency: int = 1) -> T:
        """Steps `lr_scheduler` at every `frequency`-th occasion of `step_mode`, saves it, and returns it.

        Example:
            context.wrap_lr_scheduler(StepLR(self.optimizer, 10), LRScheduler.StepMode.STEP_EVERY_EPOCH)
        """
        if any(lr_scheduler is each.scheduler for each in self.lr_schedulers):
            raise HarnessError("this scheduler is wrapped already, and would step twice. Wrap it once.")
        if hasattr(lr_scheduler, "optimizer"):
            self._require_wrapped(lr_scheduler.optimizer, "the scheduler's optimizer")
        self.lr_schedulers.append(LRScheduler(lr_scheduler, step_mode, frequency))
        return lr_scheduler

    def wrap_reducer(
        self, reducer: Any, name: str | None = None, for_training: bool = True, for_validation: bool = True
    ) -> Any:
        """Adds a metric that `reducer` computes over all ranks. Without a `name`, it returns a dict of them.

        `reducer` is a `MetricReducer`, or a function of all the values given to the result's `update`.

        Example:
            self.median = context.wrap_reducer(np.median, "median_loss")
            self.median.update(loss.item())  # in train_batch or evaluate_batch
        """
        wrapped = WrappedReducer(as_reducer(reducer), name, for_training, for_validation)
        wrapped.reducer.reset()
        self.reducers.append(wrapped)
        return wrapped.reducer

    def wrap_scaler(self, scaler: T) -> T:
        """Puts a `GradScaler` that the trial drives itself in checkpoints, and returns it.

        Example:
            context.backward(self.scaler.scale(loss))
            context.step_optimizer(self.optimizer, scaler=self.scaler)
            self.scaler.update()
        """
        if self.updates.scaler not in (None, scaler):
            raise HarnessError(
                "a trial has one scaler, and this one has it already. Call either wrap_scaler or "
                "experimental.use_amp, once."
            )
        self.updates.scaler = scaler
        return scaler

    def _start_amp(self) -> None:
        if self.updates.scales_loss:
            return
        # A CPU computes in bfloat16, whose range needs no scaling.
        self.wrap_scaler(torch.amp.GradScaler(self.device.type, enabled=self.device.type == "cuda"))
        self.updates.scales_loss = True
        for model in self.models:
            autocast_forward(model)
        for optimizer in self.optimizers:
            self.updates.watch(optimizer)

    def configure_apex_amp(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Always raises."""
        raise HarnessError("Apex's AMP is discontinued. Call context.experimental.use_amp() instead.")

    def backward(
        self, loss: torch.Tensor, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """`loss.backward()`, during which the ranks exchange their gradients."""
        self.updates.backward(loss, gradient, retain_graph, create_graph)
        if self._shares_draws:
            # No sooner: a script may split its data at random at any time before it trains.
            self._shares_draws = False
            torch.manual_seed(rank_seed(int(torch.randint(2**31, ())), self.env.rank))

    def step_optimizer(
        self,
        optimizer: Any,
        clip_grads: Callable[[Any], Any] | None = None,
        auto_zero_grads: bool = True,
        scaler: Any = None,
    ) -> None:
        """At the end of an aggregation: averages and unscales the gradients, clips, steps and zeroes them.

        Example:
            context.step_optimizer(self.optimizer, lambda parameters: clip_grad_norm_(parameters, 1.0))
        """
        self._require_wrapped(optimizer, "the optimizer given to step_optimizer")
        self.updates.step(optimizer, clip_grads, auto_zero_grads, scaler)

    def _require_wrapped(self, optimizer: Any, what: str) -> None:
        if optimizer not in self.optimizers:
            raise HarnessError(
                f"{what} is not wrapped, so no checkpoint would hold it. Pass it to context.wrap_optimizer "
                "first, in the trial's __init__."
            )

    def to_device(self, data: Any) -> Any:
        """Moves the tensors in `data` to this rank's device. Batches have been moved already."""
        if self._is_on_cpu and type(data) is list and all(type(x) is torch.Tensor and x.is_cpu for x in data):
            return data.copy()
        return to_device(data, self.device)

    def get_total_batches(self, epoch_records: int | None = None) -> int:
        """`searcher.max_length` in batches. For epochs, pass the training set's length.

        Example:
            OneCycleLR(self.optimizer, max_lr=0.1, total_steps=context.get_total_batches(len(training_set)))
        """
        config = self.env.config
        if config.searcher is None:
            raise HarnessError("get_total_batches needs searcher.max_length, but the config has no searcher.")
        length, epoch_records = config.searcher.max_length, config.records_per_epoch or epoch_records
        if length.epochs is not None and not epoch_records:
            raise HarnessError(
                "searcher.max_length is in epochs, so get_total_batches needs their size. Pass it the "
                "training set's length, or set records_per_epoch."
            )
        return length.to_batches(self.env.global_batch_size, epoch_records)

    def is_epoch_start(self) -> bool:
        """Whether the present batch is the first of its epoch."""
        return self.progress.for_user("is_epoch_start").starts_epoch

    def is_epoch_end(self) -> bool:
        """Whether the present batch is the last of its epoch."""
        return self.progress.for_user("is_epoch_end").ends_epoch

    def current_train_epoch(self) -> int:
        """The `epoch_idx` of the present batch, or between batches of the last one."""
        return self.progress.for_user("current_train_epoch").epoch_idx

    def current_train_batch(self) -> int:
        """The `batch_idx` of the present batch, or between batches of the last one."""
        return self.progress.for_user("current_train_batch").batch_idx
