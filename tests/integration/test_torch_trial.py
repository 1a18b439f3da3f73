"""A PyTorch trial trains as the same loop written by hand does."""

import copy
import re
from pathlib import Path

import pytest
import torch
from torch.nn.functional import mse_loss
from torch.optim import lr_scheduler
from torch.testing import assert_close

from harness.errors import HarnessError
from harness.pytorch import DataLoader, LRScheduler, PyTorchCallback, PyTorchTrial, PyTorchTrialContext
from tests.support.torch_trials import run_trial
from tests.support.trials.torch_net import NetTrial, X, Y, new_net, train_by_hand

Mode = LRScheduler.StepMode


def clip(parameters):
    torch.nn.utils.clip_grad_norm_(parameters, 0.5)


class Clipped(NetTrial):
    clip_grads = staticmethod(clip)


def test_weights_losses_and_the_export_are_those_of_a_loop_by_hand(tmp_path):
    run = run_trial(Clipped, tmp_path / "out", 7, batches_per_step=4)
    net, losses = train_by_hand(7, clip_grads=clip)
    assert_close(run.weights[0], net.state_dict(), rtol=0, atol=0)
    assert run.metrics("training") == {
        4: {"loss": pytest.approx(sum(losses[:4]) / 4)},
        7: {"loss": pytest.approx(sum(losses[4:]) / 3)},
    }
    assert_close(torch.load(Path(run.result.export, "model.pt"), weights_only=True), net.state_dict())


@pytest.mark.parametrize(("average", "rate"), [(True, 0.1), (False, 0.3)])
def test_aggregated_batches_make_the_update_of_one_large_batch(tmp_path, average, rate):
    options = {"aggregation_frequency": 3, "average_aggregated_gradients": average}
    run = run_trial(NetTrial, tmp_path / "out", 10, optimizations=options)
    assert_close(run.weights[0], train_by_hand(3, size=18, rate=rate)[0].state_dict())


def test_sparse_gradients_are_aggregated_across_a_resume(tmp_path):
    class Sparse(NetTrial):
        def make_model(self):
            return torch.nn.Embedding.from_pretrained(torch.zeros(2, 1), freeze=False, sparse=True)

        def loss(self, batch):
            return self.model(torch.tensor([1])).sum()

    for batches in (1, 2):
        run = run_trial(Sparse, tmp_path / "out", batches, optimizations={"aggregation_frequency": 2})
    assert_close(run.trial.model.weight, torch.tensor([[0], [-0.1]]))


@pytest.mark.parametrize("unscales_itself", [False, True])
def test_gradients_are_clipped_at_their_true_size_under_a_scaler(tmp_path, unscales_itself):
    class Scaled(NetTrial):
        def set_up(self):
            self.scaler = self.context.wrap_scaler(torch.amp.GradScaler("cpu", growth_interval=2))

        def train_batch(self, batch, epoch_idx, batch_idx):
            loss = self.loss(batch)
            self.context.backward(self.scaler.scale(loss))
            if unscales_itself:
                self.scaler.unscale_(self.optimizer)
            self.context.step_optimizer(self.optimizer, clip, scaler=self.scaler)
            self.scaler.update()
            return loss

    run_trial(Scaled, tmp_path / "out", 3)
    run = run_trial(Scaled, tmp_path / "out", 6)
    assert_close(run.weights[0], train_by_hand(6, clip_grads=clip)[0].state_dict())
    assert run.trial.scaler.get_scale() == 2.0**16 * 8


def test_use_amp_runs_the_layers_in_half_precision_and_the_loss_in_full(tmp_path):
    dtypes = set()

    class Mixed(Clipped):
        def set_up(self):
            self.context.experimental.use_amp()
            self.model[0].register_forward_hook(lambda layer, inputs, output: dtypes.add(output.dtype))

    run = run_trial(Mixed, tmp_path / "out", 6)
    assert dtypes == {torch.bfloat16}
    assert_close(run.weights[0], train_by_hand(6, clip_grads=clip)[0].state_dict(), atol=0.02, rtol=0)
    average = copy.deepcopy(run.trial.model)
    torch.nn.init.zeros_(average[2].weight)
    assert_close(average(X), average[2].bias.expand(24, 1), atol=0.01, rtol=0)
    with pytest.raises(RuntimeError):
        run.trial.model(torch.zeros(2, 9))
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(
    ("mode", "frequency", "aggregation", "steps_before_each_batch"),
    [
        (Mode.STEP_EVERY_BATCH, 1, 1, "0123456789"),
        (Mode.STEP_EVERY_BATCH, 3, 1, "0001112223"),
        (Mode.STEP_EVERY_BATCH, 1, 2, "0022446688"),
        (Mode.STEP_EVERY_OPTIMIZER_STEP, 1, 2, "0011223344"),
        (Mode.STEP_EVERY_OPTIMIZER_STEP, 2, 2, "0000111122"),
        (Mode.STEP_EVERY_EPOCH, 1, 1, "0000111122"),
        (Mode.STEP_EVERY_EPOCH, 2, 1, "0000000011"),
        (Mode.STEP_EVERY_EPOCH, 1, 3, "0001112222"),
        (Mode.MANUAL_STEP, 1, 1, "0000000000"),
    ],
)
def test_a_scheduler_steps_as_its_mode_says(tmp_path, mode, frequency, aggregation, steps_before_each_batch):
    seen = []

    class Scheduled(NetTrial):
        def set_up(self):
            self.scheduler = lr_scheduler.ExponentialLR(self.optimizer, 0.9)
            assert self.context.wrap_lr_scheduler(self.scheduler, mode, frequency) is self.scheduler

        def train_batch(self, batch, epoch_idx, batch_idx):
            seen.append(str(self.scheduler.last_epoch))
            return super().train_batch(batch, epoch_idx, batch_idx)

    run_trial(Scheduled, tmp_path / "out", 10, optimizations={"aggregation_frequency": aggregation})
    assert "".join(seen) == steps_before_each_batch


def test_epochs_count_records_also_across_a_resume(tmp_path):
    seen = []

    class Counting(NetTrial):
        def train_batch(self, batch, epoch_idx, batch_idx):
            context = self.context
            assert (context.current_train_epoch(), context.current_train_batch()) == (epoch_idx, batch_idx)
            seen.append("(" * context.is_epoch_start() + f"{epoch_idx}" + ")" * context.is_epoch_end())
            return super().train_batch(batch, epoch_idx, batch_idx)

    for batches in (2, 3, 8):
        run_trial(Counting, tmp_path / "out", batches, records_per_epoch=15)
    assert "".join(seen) == "(000)(11)(222)"


def test_callbacks_hear_of_everything_in_order(tmp_path):
    heard = []

    class Listener(PyTorchCallback):
        pass

    def listen(name):
        def method(self, *arguments):
            heard.append(" ".join([name, *(str(each) for each in arguments if isinstance(each, int))]))
            return {}

        return method

    for name in vars(PyTorchCallback):
        if not name.startswith("_") and name != "state_dict":
            setattr(Listener, name, listen(name.removeprefix("on_")))

    class Heard(NetTrial):
        def build_callbacks(self):
            return {"listener": Listener()}

    ending = [
        "checkpoint_save_start",
        "checkpoint_end",
        "validation_start",
        "validation_epoch_start",
        "validation_epoch_end",
        "validation_end",
        "checkpoint_save_start",
        "checkpoint_end",
        "trial_shutdown",
    ]
    run_trial(Heard, tmp_path / "out", 2)
    assert heard == ["trial_startup 0", "training_start", "training_epoch_start 0", *ending]
    heard.clear()
    run_trial(Heard, tmp_path / "out", 8)
    assert heard == [
        *("trial_startup 2", "checkpoint_load_start", "load_state_dict", "training_start"),
        *("training_epoch_end 0", "training_epoch_start 1", "training_epoch_end 1", *ending),
    ]


def test_a_trial_that_asks_to_stop_ends_after_that_batch_with_a_validation(tmp_path):
    class Stopping(NetTrial):
        def train_batch(self, batch, epoch_idx, batch_idx):
            self.context.set_stop_requested(batch_idx == 2)
            return super().train_batch(batch, epoch_idx, batch_idx)

    run = run_trial(Stopping, tmp_path / "out", 50)
    assert (run.result.batches, run.result.stopped, list(run.metrics("validation"))) == (3, True, [3])


def test_first_weights_do_not_depend_on_whether_the_dataset_had_to_be_built(tmp_path):
    builds = []

    class OpensFirst(NetTrial):
        def make_model(self):
            cached = self.context.experimental.cache_train_dataset("noise", "v1")
            self.stream = cached(lambda: zip(torch.randn(24, 3).numpy(), Y.numpy(), strict=True))()
            builds.append(self.stream.ref.revision)
            return torch.nn.Linear(3, 1)

        def build_training_data_loader(self):
            return self.stream.to_torch_loader(self.context.get_per_slot_batch_size())

    built, reused = (run_trial(OpensFirst, tmp_path / name, 2) for name in ("built", "reused"))
    assert builds[0] == builds[1]
    assert_close(built.weights, reused.weights, rtol=0, atol=0)


@pytest.mark.parametrize("aggregation", [1, 2])
def test_a_script_drives_the_trial_itself(config, aggregation):
    context = PyTorchTrialContext.from_config(
        config | {"optimizations": {"aggregation_frequency": aggregation}}
    )
    trial = NetTrial(context)
    for batch_idx, batch in enumerate(trial.build_training_data_loader()):
        trial.train_batch(context.to_device(batch), 0, batch_idx)
    assert_close(trial.model.state_dict(), train_by_hand(4 // aggregation, 6 * aggregation)[0].state_dict())
    with pytest.raises(HarnessError, match=r"is_epoch_end\(\) has no answer"):
        context.is_epoch_end()


def scheduling(make, mode=Mode.STEP_EVERY_BATCH):
    return {"set_up": lambda self: self.context.wrap_lr_scheduler(make(self.optimizer), mode)}


def unwrapped():
    return torch.optim.SGD(new_net().parameters(), 0.1)


def zeroing_first(trial, batch):
    trial.model.zero_grad()
    return NetTrial.loss(trial, batch)


MISTAKES = {
    "the trial has no optimizer": {"set_up": lambda self: self.context.optimizers.clear()},
    "needs an instance of torch.nn.Module": {"make_model": lambda self: torch.nn.Linear},
    "needs a PyTorch optimizer": {"make_optimizer": lambda self: "adam"},
    "neither evaluate_batch nor": {"evaluate_batch": PyTorchTrial.evaluate_batch},
    "both evaluate_batch and": {"evaluate_full_dataset": lambda self, data_loader: {}},
    "train_batch returned None": {"train_batch": lambda self, **_: None},
    "evaluate_batch returned a Tensor": {"evaluate_batch": lambda self, batch: self.loss(batch)},
    "evaluation_reducer gave 'sum'": {"evaluation_reducer": lambda self: {"val_loss": "sum"}},
    "must return a dict of callbacks": {"build_callbacks": lambda self: [PyTorchCallback()]},
    "must be an instance of a class": {"build_callbacks": lambda self: {"a": PyTorchCallback}},
    "use_amp() instead": {"set_up": lambda self: self.context.configure_apex_amp(self.model, self.optimizer)},
    "needs a metric": scheduling(lr_scheduler.ReduceLROnPlateau),
    "step_mode is 'epoch'": scheduling(lr_scheduler.ConstantLR, "epoch"),
    "the scheduler's optimizer is not wrapped": scheduling(lambda _: lr_scheduler.ConstantLR(unwrapped())),
    "step_optimizer is not wrapped": {"set_up": lambda self: setattr(self, "optimizer", unwrapped())},
    "calls optimizer.step() itself": {"train_batch": lambda self, **_: self.optimizer.step()},
    "Leave out auto_zero_grads=False": {
        "train_batch": lambda self, **_: self.context.step_optimizer(self.optimizer, auto_zero_grads=False)
    },
    "and the trial's own zero_grad()": {"loss": zeroing_first},
    "use_amp scales the loss, but": {
        "set_up": lambda self: self.context.experimental.use_amp(),
        "train_batch": lambda self, **_: self.optimizer.step(),
    },
    "takes (batch, model), but must take (batch) or": {"evaluate_batch": lambda self, batch, model: {}},
    "has no state_dict": scheduling(lambda optimizer: object()),
    "gave no batch": {"build_validation_data_loader": lambda self: DataLoader([X[0]], 6, drop_last=True)},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(tmp_path, message):
    trial_class = type("Mistaken", (NetTrial,), MISTAKES[message])
    with pytest.raises(HarnessError, match=re.escape(message)):
        run_trial(trial_class, tmp_path / "out", 2, optimizations={"aggregation_frequency": 2})


def clipping_first(trial, batch, epoch_idx, batch_idx):
    trial.context.backward(trial.loss(batch))
    clip(trial.model.parameters())
    trial.context.step_optimizer(trial.optimizer)
    return {}


def stepping_too(trial, batch):
    trial.context.lr_schedulers[0].step()
    return NetTrial.loss(trial, batch)


def with_a_loose_head(trial):
    trial.head = torch.nn.Linear(1, 1)
    trial.optimizer.add_param_group({"params": trial.head.parameters()})


OMISSIONS = {
    "4 batches have changed no weight": {"make_optimizer": lambda self: unwrapped()},
    "trains self.head, which is not wrapped": {"set_up": with_a_loose_head},
    "self.second is not wrapped": {"set_up": lambda self: setattr(self, "second", unwrapped())},
    "there they are a sum over some batches": {"train_batch": clipping_first},
    "steps its ConstantLR itself": scheduling(lr_scheduler.ConstantLR) | {"loss": stepping_too},
}


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("message", OMISSIONS)
def test_what_would_train_something_else_gets_one_warning(tmp_path, warnings_logged, message):
    trial_class = type("Careless", (NetTrial,), OMISSIONS[message])
    run_trial(
        trial_class, tmp_path / "out", 8, optimizations={"aggregation_frequency": 2}, batches_per_step=4
    )
    assert [message in each for each in warnings_logged()] == [True]


def test_a_pretrained_model_trains_and_a_teacher_or_a_layer_switched_later_stays_in_eval_mode(
    tmp_path, warnings_logged
):
    class Distilling(NetTrial):
        def make_model(self):
            return torch.nn.Sequential(new_net().eval(), torch.nn.BatchNorm1d(1))

        def set_up(self):
            self.model[1].eval()
            self.teacher = self.context.wrap_model(new_net().eval())

    trial = run_trial(Distilling, tmp_path / "out", 1).trial
    assert [each.training for each in (*trial.model[0], trial.model[1], trial.teacher)] == [1, 1, 1, 0, 0]
    assert ["a Sequential was in eval mode" in each for each in warnings_logged()] == [True]


def test_a_cycle_may_take_the_trials_length_and_keeps_its_last_rate(tmp_path):
    rates = []

    class Cycling(NetTrial):
        def set_up(self):
            steps = self.context.get_total_batches(epoch_records=len(X)) - 2
            cycle = lr_scheduler.OneCycleLR(self.optimizer, 0.1, steps, anneal_strategy="linear")
            self.context.wrap_lr_scheduler(cycle, Mode.STEP_EVERY_BATCH)

        def train_batch(self, batch, epoch_idx, batch_idx):
            rates.append(self.optimizer.param_groups[0]["lr"])
            return super().train_batch(batch, epoch_idx, batch_idx)

        def evaluate_batch(self, named_otherwise):
            return super().evaluate_batch(named_otherwise)

    run_trial(Cycling, tmp_path / "out", None, searcher={"max_length": {"epochs": 3}})
    assert len(rates) == 12 and rates[8] > 0.01 and rates[9:] == pytest.approx([0.1 / 25 / 1e4] * 3)


def test_a_pytorch_whose_weights_only_is_unsafe_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "2.5.1+cu124")
    with pytest.raises(HarnessError, match=r"2\.5\.1\+cu124, but a PyTorch trial needs 2\.6 or later"):
        PyTorchTrialContext.framework.check(slots=1)


def test_the_manuals_trial_learns_its_line(tmp_path):
    page = Path(__file__).parents[2] / "docs/training/pytorch.md"
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    run = run_trial(names["WatchedTrial"], tmp_path / "out", 100, min_validation_period={"batches": 50})
    assert run.result.metrics["val_loss"] < 1e-3 and run.result.metrics["median_error"] < 0.05
    assert run.checkpoint["lr_schedulers_state_dict"][0]["last_epoch"] == 2
    assert mse_loss(run.trial.model(X[:, :2]), X[:, :2].sum(dim=1, keepdim=True)) < 1e-3
