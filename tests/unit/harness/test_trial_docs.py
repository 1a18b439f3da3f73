import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "training" / "trials.md"


def test_the_manuals_trial_learns_its_line():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(example, names)
    assert names["history"].history["loss"][-1] < 1e-3
    assert sum(len(labels) for _, labels in names["trial"].build_validation_data_loader()) == 60


def test_the_keras_manuals_callback_and_signature_work(tmp_path):
    import keras
    import tensorflow as tf

    from harness.keras.callback_state import dump_state, load_state
    from harness.keras.export import export_model

    names = {"tf": tf}
    for example in re.findall(r"```python\n(.*?)```", PAGE.with_name("keras.md").read_text(), re.DOTALL):
        exec(example, names)
    before, after = names["LowestLoss"](), names["LowestLoss"]()
    before.on_test_end({"val_loss": 0.5})
    load_state(after, dump_state(before))
    assert after.lowest == 0.5

    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, kernel_initializer="identity")])
    export_model(model, tf.TensorSpec((8, 64)), names["serving_signatures"](None, model), tmp_path)
    exported = tf.saved_model.load(str(tmp_path))
    assert exported.signatures["classify"](pixels=tf.one_hot([7], 64))["digit"].numpy().tolist() == [7]
