"""A Keras trial that trains on a mix of a split."""

import keras
import pytest

import datalayer
from harness import HarnessError
from harness.keras import TFKerasTrial
from tests.support.harness_runs import lines_in
from tests.support.keras_runs import run_here


def trial_on(weights=(3, 1), shares=(0.75, 0.25), source="ones"):
    class Trial(TFKerasTrial):
        def build_model(self):
            # It always says 0, so its loss is the mean of the labels that it is given.
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
            model.compile(keras.optimizers.SGD(0.0), loss="mae")
            return model

        def parts(self):
            return self.context.experimental.storage.fetch(source, "v1").split(shares)

        def build_training_data_loader(self):
            @self.context.experimental.cache_train_dataset("mix", "v1", shuffle=True)
            def mixed():
                nines = self.context.experimental.storage.fetch("nines", "v1")
                return datalayer.mix([self.parts()[0], nines], weights)

            return mixed().batch(6)

        def build_validation_data_loader(self):
            return self.context.experimental.cache_validation_dataset("rest", "v1")(
                lambda: self.parts()[1]
            )().batch(6)

    return Trial


@pytest.fixture
def run(config, tmp_path):
    storage = datalayer.open_storage(config["data_layer"]["host_storage_path"])
    for name, label, count in [("ones", 1.0, 24), ("twos", 2.0, 24), ("nines", 9.0, 3)]:
        storage.submit([([0.0], [label])] * count, name, "v1")

    def run(trial_class, epochs):
        searcher = {"metric": "val_loss", "max_length": {"epochs": epochs}}
        run_here(trial_class, config | {"searcher": searcher}, tmp_path / "out")
        return lines_in(tmp_path / "out")

    return run


def test_each_epoch_has_the_mixs_proportions_before_and_after_a_resume(run):
    run(trial_on(), 1)
    lines = run(trial_on(), 2)
    training = [(line["records"], line["metrics"]["loss"]) for line in lines if line["kind"] == "training"]
    assert training == [(24, pytest.approx(3.0)), (48, pytest.approx(3.0))]
    assert lines[-1]["metrics"]["val_loss"] == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"weights": (2, 1)}, r"weights was \[3, 1\] and is now \[2, 1\]"),
        ({"shares": (0.5, 0.5)}, r"shares was \[0.75, 0.25\] and is now \[0.5, 0.5\]"),
        ({"source": "twos"}, "'ones'.* is now .*'twos'"),
    ],
)
def test_a_resume_with_other_weights_shares_or_sources_is_refused(run, change, said, caplog):
    run(trial_on(), 1)
    with pytest.raises(HarnessError, match=f"but the trial now opens .*{said}"):
        run(trial_on(**change), 2)
    assert "start of epoch" not in caplog.text


def test_labels_with_nulls_are_refused_until_they_are_filled(run):
    def trial_that(change):
        class Trial(trial_on()):
            def build_training_data_loader(self):
                @self.context.experimental.cache_train_dataset("changed", "v1")
                def changed():
                    gaps = self.context.experimental.storage.cacheable("gaps", "v1")
                    return change(gaps(lambda: [([0.0], [1.0]), ([0.0], None)] * 3)())

                return changed().batch(6)

        return Trial

    with pytest.raises(datalayer.DataLayerError, match=r"field \[1\] has nulls.*fill_nulls"):
        run(trial_that(lambda ref: ref), 1)
    assert run(trial_that(lambda ref: ref.fill_nulls(7)), 1)[0]["metrics"]["loss"] == pytest.approx(4.0)
