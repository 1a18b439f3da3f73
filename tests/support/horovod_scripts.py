"""Runs a script on two ranks under the real `horovodrun`, with more code that takes notes."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.environments import tensorflow_only
from tests.support.requirements import require_horovod

MORE_KERAS = """
    import tensorflow as tf
    from harness import HarnessError

    def flat(model):
        return np.hstack([each.ravel() for each in model.get_weights()]).tolist()

    def refusal(attempt):
        try:
            attempt()
        except HarnessError as error:
            return str(error)

    rank = context.distributed.get_rank()
    notes = {"size": context.distributed.get_size(), "weights": flat(model)}
    odd = context.experimental.cache_train_dataset("odd", "v1", shuffle=True)(lambda: range(11))().batch(2)
    notes["passes"] = [[batch.tolist() for batch in odd.as_numpy_iterator()] for _ in range(2)]
    notes["batches"] = int(odd.cardinality())
    held_out = context.experimental.cache_validation_dataset("odd", "v1")(lambda: range(3))()
    notes["validation"] = [int(record) for record in held_out]
    own = context.experimental.cache_train_dataset("own", "v1")(lambda count: range(count))
    notes["other_records"] = refusal(lambda: own(5 + rank))

    keras.utils.set_random_seed(rank)
    late = context.wrap_model(keras.Sequential([keras.layers.Dense(3), keras.layers.Dense(1)]))
    late.compile(keras.optimizers.Adam(), loss="mse", jit_compile=True)
    late.fit(dataset, verbose=0)
    notes["built_late"] = flat(late)

    unwrapped = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    optimizer, weights = context.wrap_optimizer(keras.optimizers.SGD()), unwrapped.trainable_weights
    step = lambda: optimizer.apply_gradients([(tf.ones(each.shape) * rank, each) for each in weights])
    notes["unwrapped"] = refusal(step)
    context.wrap_model(unwrapped)
    step()
    notes["own_loop"] = flat(unwrapped)

    x = np.arange(16, dtype="float32").reshape(8, 2) / 16
    plain = tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(2)
    notes["same_records"] = [
        refusal(lambda: late.fit(x, y=x[:, :1], verbose=0)),
        refusal(lambda: late.fit(plain, verbose=0)),
        refusal(lambda: context.wrap_dataset((x, x))),
    ]
    seen = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: notes.update(loss=logs["loss"]))
    notes["loss_over_all"] = float(np.mean((late(x).numpy() - x[:, :1]) ** 2))
    late.fit(x[rank::2], x[rank::2, :1], verbose=0, callbacks=[seen])

    lookup = keras.layers.IntegerLookup(output_mode="multi_hot", vocabulary=[1, 2 + rank])
    words = context.wrap_model(keras.Sequential([lookup, keras.layers.Dense(1)]))
    words.compile("sgd", "mse")
    notes["vocabularies"] = refusal(lambda: words.fit(np.array([[rank]]), np.ones(1), verbose=0))
    whole = context.experimental.storage.fetch("odd", "v1").stream().to_tf_dataset()
    notes["whole"] = [int(record) for record in whole]
"""


def horovodrun(folder, example, more):
    """Each rank's `notes`."""
    require_horovod()
    report = "import json, pathlib\npathlib.Path(f'{context.env.rank}.json').write_text(json.dumps(notes))\n"
    (folder / "train.py").write_text(example + textwrap.dedent(more) + report)
    command = [Path(sys.executable).with_name("horovodrun"), "--gloo", "--disable-cache", "-np", "2"]
    with subprocess.Popen(
        [*command, sys.executable, "train.py"],
        cwd=folder,
        env=tensorflow_only(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=240)
        finally:
            process.terminate()
    assert process.returncode == 0, output
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
