"""Lightning's ways to save and resume, in one process."""

import pytest
import torch
from torch.utils.data import DataLoader

import datalayer
from tests.support.lightning_runs import Recorder, fit, trainer
from tests.support.records import Integers

pytestmark = pytest.mark.filterwarnings("ignore")


def loader(size=4, **options):
    return Integers(14).stream(shuffle=True, **options).to_torch_loader(size)


def epochs(count, limit=None):
    stream = Integers(14).stream(shuffle=True)
    return [batch.tolist() for _ in range(count) for batch in list(stream.batches(4))[:limit]]


def step_of(path):
    return int(path.stem.split("=")[1])


@pytest.mark.parametrize(
    ("options", "validates"),
    [
        ({"max_epochs": 3}, False),
        ({"max_epochs": 3}, True),
        ({"max_steps": 12}, False),
        ({"max_epochs": 3, "limit_train_batches": 3}, False),
    ],
)
def test_every_checkpoint_resumes_at_the_next_batch(tmp_path, options, validates):
    validation = loader() if validates else None
    expected = epochs(3, options.get("limit_train_batches"))
    assert fit(loader(), validation, save_in=tmp_path, **options) == expected
    paths = [path for path in tmp_path.glob("*.ckpt") if step_of(path) <= 8]
    assert len(paths) == 10
    found = {path.name: fit(loader(), validation, resume=path, **options) for path in paths}
    assert found == {path.name: expected[step_of(path) :] for path in paths}


@pytest.mark.parametrize("steps", [2, 4, 6])
def test_a_run_that_reached_max_steps_goes_on(tmp_path, steps):
    first = trainer(max_steps=steps)
    first.fit(Recorder(), loader())
    first.save_checkpoint(tmp_path / "last.ckpt")
    assert fit(loader(), resume=tmp_path / "last.ckpt", max_steps=12) == epochs(3)[steps:]


def test_a_finished_run_goes_on_with_the_next_epoch(tmp_path):
    first = trainer(max_epochs=2)
    first.fit(Recorder(), loader())
    first.save_checkpoint(tmp_path / "last.ckpt")
    assert fit(loader(), resume=tmp_path / "last.ckpt", max_epochs=3) == epochs(3)[8:]


@pytest.mark.parametrize("options", [{"max_steps": 9}, {"max_epochs": 3, "limit_train_batches": 3}])
def test_an_endless_loader_resumes_though_lightning_reads_ahead(tmp_path, options):
    expected = [batch.tolist() for batch in Integers(14).stream(shuffle=True, epochs=3).batches(4)][:9]
    assert fit(loader(epochs=None), save_in=tmp_path, **options) == expected
    for name in ("step=1", "step=5", *(["end-step=3", "end-step=6"] if "max_epochs" in options else [])):
        path = tmp_path / f"{name}.ckpt"
        assert fit(loader(epochs=None), resume=path, **options) == expected[step_of(path) :]


def old_loader():
    return DataLoader(Integers(14).stream(shuffle=True).to_torch(), 4)


@pytest.mark.parametrize("make_loader", [loader, old_loader])
def test_a_loader_that_is_made_anew_each_epoch_reshuffles(make_loader):
    model = Recorder(make_loader)
    assert fit(None, model=model, max_epochs=3, reload_dataloaders_every_n_epochs=1) == epochs(3)


def test_a_resume_with_other_steps_loses_nothing_or_is_refused(tmp_path):
    fit(loader(), save_in=tmp_path, max_epochs=1)
    rest = fit(loader(2), resume=tmp_path / "step=2.ckpt", max_epochs=2)
    assert [n for batch in rest for n in batch] == [n for batch in epochs(2)[2:] for n in batch]
    with pytest.raises(datalayer.DataLayerError, match="ranks times the batch size"):
        fit(loader(5), resume=tmp_path / "step=2.ckpt", max_epochs=2)


@pytest.mark.parametrize(("make_loader", "remedy"), [(loader, "max_steps"), (old_loader, "to_torch_loader")])
def test_the_rest_of_an_epoch_that_max_steps_ended_is_not_skipped(tmp_path, make_loader, remedy):
    fit(make_loader(), save_in=tmp_path, max_steps=6)
    assert fit(make_loader(), resume=tmp_path / "end-step=4.ckpt", max_epochs=2) == epochs(2)[4:]
    with pytest.raises(datalayer.DataLayerError, match=remedy):
        fit(make_loader(), resume=tmp_path / "end-step=6.ckpt", max_epochs=3)


def test_a_dataloader_over_to_torch_resumes_only_between_epochs(tmp_path):
    assert fit(old_loader(), save_in=tmp_path, max_epochs=3) == epochs(3)
    for name in ("step=4", "end-step=4"):
        assert fit(old_loader(), resume=tmp_path / f"{name}.ckpt", max_epochs=3) == epochs(3)[4:]
    with pytest.raises(datalayer.DataLayerError, match="to_torch_loader"):
        fit(old_loader(), resume=tmp_path / "step=6.ckpt", max_epochs=3)


def test_predictions_come_in_the_stream_s_order():
    batches = trainer().predict(Recorder(), Integers(14).stream().to_torch_loader(4))
    assert torch.cat(batches).tolist() == list(range(14))
