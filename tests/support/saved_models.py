"""Runs a SavedModel as a server would: in a fresh process, without our packages, in a session.

`tf.compat.v1.saved_model.loader` is the loader that TensorFlow's Java and C APIs mirror.
"""

import base64
import json
import os
import subprocess
import sys

_SERVER = """
import base64, json, sys

for name in ("datalayer", "harness", "master_config", "horovod", "jax", "pandas", "scipy", "sklearn"):
    sys.modules[name] = None  # Importing it now fails.
import tensorflow as tf

def answer(folder, signature, inputs, tag):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        found = tf.compat.v1.saved_model.loader.load(session, [tag], folder).signature_def
        assert signature in found, f"no signature {signature}, only {sorted(found)}"
        found = found[signature]
        assert set(inputs) == set(found.inputs), f"the inputs are {sorted(found.inputs)}"
        feeds = {found.inputs[name].name: value for name, value in inputs.items()}
        outputs = session.run({name: tensor.name for name, tensor in found.outputs.items()}, feeds)
        return {name: value.tolist() for name, value in outputs.items()}

calls = json.load(sys.stdin, object_hook=lambda d: base64.b64decode(d["b64"]) if set(d) == {"b64"} else d)
print(json.dumps([answer(*call) for call in calls], default=lambda raw: raw.decode(errors="replace")))
"""


def serve(*calls, tag="serve"):
    """Each call is `(folder, signature name, {input name: value})`, and gives `{output name: nested list}`.

    Values are arrays, or nested lists of numbers, `str` or `bytes`. Bytes come back as `str`.
    """
    requests = [[str(folder), signature, inputs, tag] for folder, signature, inputs in calls]
    done = subprocess.run(
        [sys.executable, "-I", "-c", _SERVER],
        input=json.dumps(requests, default=_encode),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _encode(value):
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value.tolist()
