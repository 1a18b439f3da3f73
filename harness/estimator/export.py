"""Writes a trained Estimator as SavedModels."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from harness.errors import HarnessError

log = logging.getLogger("harness")

_DEFAULT = "serving_default"
_RESERVED_NAMES = ("", ".", "..", "assets", "variables", "saved_model.pb", "fingerprint.pb")


def check_receivers(receivers: Any) -> None:
    if not isinstance(receivers, Mapping) or not all(map(callable, receivers.values())):
        raise HarnessError(
            f"build_serving_input_receiver_fns returned {receivers!r}, but must return a dict of names and "
            'functions, such as {"images": tf.estimator.export.build_raw_serving_input_receiver_fn(...)}.'
        )
    for name in receivers:
        if not isinstance(name, str) or name in _RESERVED_NAMES or "/" in name:
            raise HarnessError(
                f"build_serving_input_receiver_fns has the name {name!r}, which cannot name a folder "
                "inside a SavedModel. Choose another."
            )


def export_estimator(
    estimator: Any, checkpoint: str, receivers: Mapping[str, Any], batch_spec: Any, folder: Path
) -> None:
    """The first receiver's model goes into `folder`, and each other one into a subfolder of its name."""
    for number, (name, receiver) in enumerate(receivers.items()):
        _export(estimator, checkpoint, name, receiver, folder / name if number else folder)
    if receivers:
        return
    try:
        _export(estimator, checkpoint, _DEFAULT, lambda: _receiver_for(batch_spec), folder)
    except Exception as error:
        # The trial did not ask for this export, and a model_fn need not handle PREDICT.
        log.warning(
            f"No model is exported, because predicting from the training features failed with {error!r}. "
            "Handle ModeKeys.PREDICT in the model_fn, or define build_serving_input_receiver_fns."
        )


def _export(estimator: Any, checkpoint: str, name: str, receiver: Any, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        written = estimator.export_saved_model(scratch, receiver, checkpoint_path=checkpoint)
        shutil.copytree(os.fsdecode(written), folder, dirs_exist_ok=True)
    path = folder / "saved_model.pb"
    model = SavedModel.FromString(path.read_bytes())
    signatures = model.meta_graphs[0].signature_def
    # A canned estimator has a default signature only for serialised tf.train.Example inputs.
    main = next(key for key in (_DEFAULT, "predict", *sorted(signatures)) if key in signatures)
    for alias in {_DEFAULT, name} - set(signatures):
        signatures[alias].CopyFrom(signatures[main])
    path.write_bytes(model.SerializeToString())


def _receiver_for(batch_spec: Any) -> Any:
    def placeholder(spec: Any) -> Any:
        shape = None if spec.shape.rank is None else [None, *spec.shape[1:]]
        if isinstance(spec, tf.SparseTensorSpec):
            return tf.compat.v1.sparse_placeholder(spec.dtype, shape)
        if isinstance(spec, tf.RaggedTensorSpec):
            return tf.compat.v1.ragged.placeholder(
                spec.dtype, spec.ragged_rank, spec.shape[spec.ragged_rank + 1 :]
            )
        return tf.compat.v1.placeholder(spec.dtype, shape)

    features = tf.nest.map_structure(
        placeholder, batch_spec[0] if isinstance(batch_spec, tuple) else batch_spec
    )
    if isinstance(features, Mapping):
        return tf.estimator.export.ServingInputReceiver(dict(features), dict(features))
    return tf.estimator.export.TensorServingInputReceiver(features, features)
