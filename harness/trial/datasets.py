"""The decorators that cache a trial's datasets."""

import functools
from collections.abc import Callable
from typing import Any

import datalayer
from datalayer.reading.refs import BaseRef
from datalayer.revisions.drift.hosts import HostContext
from harness.errors import HarnessError
from harness.trial.env import EnvContext
from harness.trial.feed.source import TrialStream
from harness.trial.feed.transform import check_transform, transformed
from harness.trial.framework import Framework
from harness.trial.scope import TrialScope
from harness.trial.seeding import Seeds

Factory = Callable[..., Any]

_STREAM_OPTIONS = ("with_position", "group_by_length", "group_size")


class DataLayerContext(HostContext):
    """Found at `context.experimental` and at `context.data_layer`.

    A decorated function returns the framework's dataset of single records, such as a `tf.data.Dataset`.
    Its body runs only if nobody has built that dataset yet. The harness repeats and shards the dataset.
    """

    def __init__(self, env: EnvContext, framework: Framework, seeds: Seeds) -> None:
        self._env, self._framework, self._seeds = env, framework, seeds
        self.opened: list[TrialStream] = []

    def cache_train_dataset(
        self,
        name: str | None = None,
        version: str | None = None,
        shuffle: bool | datalayer.WindowedShuffle = False,
        skip_shuffle_at_epoch_end: bool = False,
        **options: Any,
    ) -> Callable[[Factory], Factory]:
        """Caches the training records.

        `options` are those of `Storage.cacheable`, a stream's `with_position`, `group_by_length` and
        `group_size`, and `transform`: a function from stream to stream, whose results are not cached.

        Example:
            @context.experimental.cache_train_dataset("mnist", "v1", shuffle=True)
            def make_dataset():
                return tf.data.Dataset.from_tensor_slices((images, labels))

            dataset = make_dataset().batch(context.get_per_slot_batch_size())
        """
        return self._decorator("train", name, version, shuffle, skip_shuffle_at_epoch_end, options)

    def cache_validation_dataset(
        self,
        name: str | None = None,
        version: str | None = None,
        shuffle: bool | datalayer.WindowedShuffle = False,
        **options: Any,
    ) -> Callable[[Factory], Factory]:
        """Caches the validation records, apart from training records of the same name and version.

        Example:
            @context.experimental.cache_validation_dataset("mnist", "v1")
            def make_dataset():
                return tf.data.Dataset.from_tensor_slices((held_out_images, held_out_labels))
        """
        return self._decorator("validation", name, version, shuffle, False, options)

    @functools.cached_property
    def storage(self) -> datalayer.Storage:
        """The experiment's storage, for a factory that returns a mix or a split of other datasets.

        Example:
            everything = context.experimental.storage.cacheable("mnist", "v1")(read_mnist)()
        """
        env = self._env
        storage = datalayer.open_storage(env.config.data_layer.location, **env.config.data_layer.options())
        getters = {
            "get_data_config": env.config.data_values(),
            "get_experiment_config": env.config.to_dict(),
            "get_trial_id": env.trial.trial_id,
        }
        outputs = [env.revisions_dir.parent] if env.revisions_dir else []
        outputs += [output.parent for output in outputs if output.parent.name == "runs"]
        on_change = env.config.data_layer.on_change
        folders, secrets = list(map(str, outputs)), env.config.secrets()
        return storage.within(
            TrialScope(env.settings, env.pins, on_change, getters, folders, secrets=secrets)
        )

    def _decorator(
        self,
        split: str,
        name: str | None,
        version: str | None,
        shuffle: bool | datalayer.WindowedShuffle,
        skip_shuffle_at_epoch_end: bool,
        options: dict[str, Any],
    ) -> Callable[[Factory], Factory]:
        name = _argument_or_alias("name", name, "dataset_id", options)
        version = _argument_or_alias("version", version, "dataset_version", options)
        window = self._env.config.data_layer.shuffle_window
        if shuffle is True and window is not None:
            shuffle = datalayer.WindowedShuffle(window)
        stream_options = {key: options.pop(key) for key in _STREAM_OPTIONS if key in options}
        transform = check_transform(options.pop("transform", None))
        cacheable = self.storage.cacheable(name, version, split=options.pop("split", split), **options)

        def open_stream(ref: BaseRef) -> TrialStream:
            stream = TrialStream(
                ref,
                split=split,
                slot=self._env.slot,
                shuffle=shuffle,
                seed=self._env.trial.seed,
                skip_shuffle_at_epoch_end=skip_shuffle_at_epoch_end,
                **stream_options,
            )
            return stream if transform is None else transformed(stream, transform)

        def decorate(factory: Factory) -> Factory:
            make_ref = cacheable(factory)

            @functools.wraps(factory)
            def make_dataset(*args: Any, **kwargs: Any) -> Any:
                with self._seeds.opening_cached_dataset():
                    stream = self._framework.run_eagerly(lambda: open_stream(make_ref(*args, **kwargs)))
                dataset = self._framework.as_dataset(stream)
                self._add(stream)
                return dataset

            return make_dataset

        return decorate

    def _add(self, stream: TrialStream) -> None:
        self.opened.append(stream)


def _argument_or_alias(keyword: str, value: Any, alias: str, options: dict[str, Any]) -> Any:
    aliased = options.pop(alias, None)
    if callable(value) or (value is None) == (aliased is None):
        raise HarnessError(
            f"a cache decorator needs the dataset's {keyword} once: by position, {keyword}= or {alias}=. "
            'For example: @context.experimental.cache_train_dataset("mnist", "v1")'
        )
    return aliased if value is None else value
