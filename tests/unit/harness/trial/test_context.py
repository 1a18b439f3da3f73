import dataclasses

import pytest

import datalayer
from harness import HarnessError
from harness.keras import TFKerasTrialContext
from master_config import ConfigError


def values(dataset):
    return [int(value) for value in dataset.as_numpy_iterator()]


def test_a_context_from_a_dict_is_one_slot(config):
    context = TFKerasTrialContext.from_config(config | {"reproducibility": {"experiment_seed": 5}})
    ranks = context.distributed
    assert (ranks.get_rank(), ranks.get_local_rank(), ranks.get_size()) == (0, 0, 1)
    assert (context.get_global_batch_size(), context.get_per_slot_batch_size()) == (6, 6)
    assert (context.get_trial_seed(), context.get_trial_id(), context.get_experiment_id()) == (5, 1, 1)
    assert context.get_initial_batch() == 0
    assert context.get_hparams() == context.env.hparams == config["hyperparameters"]
    assert context.get_data_config() == context.get_experiment_config()["data"] == {"files": ["a"]}
    assert context.data_layer is context.experimental
    with pytest.raises(ConfigError, match="global_batch_size"):
        TFKerasTrialContext.from_config({"hyperparameters": {}})


def test_a_trial_cannot_change_its_settings(make_context):
    context = make_context()
    context.get_hparams()["size"] = 99
    context.get_data_config()["files"].append("b")
    assert (context.get_hparam("size"), context.get_data_config()) == (3, {"files": ["a"]})
    with pytest.raises(dataclasses.FrozenInstanceError):
        context.env.rank = 1


def test_an_unknown_hyperparameter_gets_the_nearest_name(make_context):
    with pytest.raises(HarnessError, match=r"Did you mean rate\?"):
        make_context().get_hparam("rates")


def test_the_global_batch_is_what_the_slots_can_share(make_context, warnings_logged):
    context = make_context(0, 4)
    assert (context.get_per_slot_batch_size(), context.get_global_batch_size()) == (1, 4)
    assert "does not divide" in warnings_logged()[0]
    with pytest.raises(HarnessError, match="without a record"):
        make_context(0, 7)


@pytest.mark.parametrize(
    "read",
    [lambda c: c.get_hparam("size"), lambda c: c.get_hparams()["size"], lambda c: c.env.hparams["size"]],
)
def test_only_the_hyperparameters_that_a_factory_reads_select_its_data(config, read):
    builds = []

    def load(**changes):
        config["hyperparameters"].update(changes)
        context = TFKerasTrialContext.from_config(config)

        @context.experimental.cache_train_dataset("numbers", "v1")
        def make_dataset():
            builds.append(changes)
            return range(read(context))

        return values(make_dataset())

    assert [load(), load(rate=0.5), load(size=2), load(size=3)] == [[0, 1, 2], [0, 1, 2], [0, 1], [0, 1, 2]]
    assert builds == [{}, {"size": 2}]


def test_a_factory_that_reads_the_batch_size_is_never_served_another(make_context, config, warnings_logged):
    def load(slots, getter):
        context = make_context(0, slots)
        decorator = context.experimental.cache_train_dataset(getter, "v1")
        return values(decorator(lambda: [getattr(context, getter)()])())

    assert [load(slots, "get_global_batch_size") for slots in (1, 2, 4)] == [[6], [6], [4]]
    assert [load(slots, "get_per_slot_batch_size") for slots in (1, 2)] == [[6], [3]]
    assert any("factory read the per-slot batch size" in warning for warning in warnings_logged())


@pytest.mark.parametrize("getter", ["get_rank", "get_local_rank", "get_size"])
def test_a_factory_that_reads_its_place_among_the_ranks_is_refused(make_context, getter):
    context = make_context(1, 2)
    read = getattr(context.distributed, getter)
    assert read() > 0 or getter == "get_local_rank"
    with pytest.raises(HarnessError, match=r"factory read the .*rank.*Return every record"):
        context.experimental.cache_train_dataset("ranks", "v1")(lambda: [read()])()


def test_a_factory_that_reads_the_trial_s_id_has_data_for_each(make_context):
    def load(trial_id):
        first = make_context()
        env = dataclasses.replace(first.env, trial=dataclasses.replace(first.env.trial, trial_id=trial_id))
        context = TFKerasTrialContext(env, first.collective)
        return values(
            context.experimental.cache_train_dataset("folds", "v1")(lambda: [context.get_trial_id()])()
        )

    assert [load(1), load(2)] == [[1], [2]]


def test_a_storage_of_the_trial_s_own_follows_its_context_too(config, tmp_path):
    def load(size):
        config["hyperparameters"]["size"] = size
        context = TFKerasTrialContext.from_config(config)
        return len(
            datalayer.open_storage(tmp_path / "own").cacheable("d", 1)(
                lambda: range(context.get_hparam("size"))
            )()
        )

    assert [load(2), load(3)] == [2, 3]


class Reader:
    def __init__(self, context):
        self.context = context

    def count(self):
        return len(self.context.get_data_config()["files"])


def test_the_data_section_counts_when_a_helper_object_keeps_the_context(config):
    def load(files):
        context = TFKerasTrialContext.from_config(config | {"data": {"files": files}})
        return values(
            context.experimental.cache_train_dataset("n", "v1")(lambda: [Reader(context).count()])()
        )

    assert [load(["a"]), load(["a", "b"])] == [[1], [2]]


def test_a_factory_that_reads_the_seed_has_data_for_each(config):
    def load(seed):
        context = TFKerasTrialContext.from_config(config | {"reproducibility": {"experiment_seed": seed}})
        cache = context.experimental.cache_train_dataset("seeded", "v1")
        return values(cache(lambda: [context.get_trial_seed()])())

    assert [load(1), load(2)] == [[1], [2]]


def test_one_name_serves_both_splits_and_arguments_reach_the_factory(make_context):
    data = make_context().experimental
    training = data.cache_train_dataset(dataset_id="both", dataset_version="v1")(lambda count: range(count))
    validation = data.cache_validation_dataset("both", version="v1")(lambda count: range(5, 5 + count))
    assert [values(training(2)), values(validation(2)), values(training(1))] == [[0, 1], [5, 6], [0]]
    for arguments, keywords in [(["both"], {}), (["a", "v1"], {"dataset_id": "b"}), ([values], {})]:
        with pytest.raises(HarnessError, match="needs the dataset's"):
            data.cache_train_dataset(*arguments, **keywords)


def test_a_factory_may_return_imported_files_and_sees_them_change(make_context, tmp_path):
    def load():
        data = make_context().experimental

        @data.cache_train_dataset("numbers", "v1")
        def make_dataset():
            return data.storage.import_files(tmp_path / "*.jsonl", "numbers", "v1")

        return values(make_dataset())

    (tmp_path / "a.jsonl").write_text("1\n2\n")
    assert load() == load() == [1, 2]
    (tmp_path / "b.jsonl").write_text("3\n")
    assert load() == [1, 2, 3]


def test_in_a_script_each_pass_is_shuffled_anew(make_context):
    dataset = make_context().experimental.cache_train_dataset("n", "v1", shuffle=True)(lambda: range(100))()
    passes = [values(dataset) for _ in range(3)]
    assert len(dataset) == 100
    assert len(set(map(tuple, passes))) == 3
    assert all(sorted(each) == list(range(100)) for each in passes)


class Resizing:
    def __init__(self, context, image_size, learning_rate):
        self.context, self.image_size, self.learning_rate = context, image_size, learning_rate

    def load(self):
        @self.context.experimental.cache_train_dataset("sizes", "v1")
        def make_dataset():
            hparams = self.context.get_hparams()
            return [self.image_size, hparams["size"], len(self.context.get_data_config()["files"])]

        return values(make_dataset())


def test_what_a_factory_reads_from_its_trial_is_watched_as_the_config_says(config, caplog):
    def load(image_size, learning_rate, files="a", **data_layer):
        changed = {"data": {"files": list(files)}, "data_layer": config.get("data_layer", {}) | data_layer}
        return Resizing(TFKerasTrialContext.from_config(config | changed), image_size, learning_rate).load()

    assert load(28, 0.1) == load(28, 0.5) == [28, 3, 1] and "WARNING" not in caplog.text
    assert load(32, 0.1, "ab", on_change="warn") == [28, 3, 1]
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "self.image_size changed from 28 to 32" in warning and "get_data_config()['files']" in warning
    assert load(32, 0.1, "ab") == [32, 3, 2]


def test_shuffle_window_makes_a_trial_s_shuffle_windowed(config):
    section = config.get("data_layer", {}) | {"shuffle_window": "100KiB"}
    context = TFKerasTrialContext.from_config(config | {"data_layer": section})
    cached = context.experimental.cache_train_dataset("ids", "v1", shuffle=True, shard_size=80)
    found = values(cached(lambda: range(200))())
    ref = context.data_layer.opened[0].ref
    assert (
        found
        == list(ref.stream(shuffle=datalayer.WindowedShuffle("100KiB")))
        != list(ref.stream(shuffle=True))
    )
