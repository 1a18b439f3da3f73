"""The examples, run as a user runs them."""

import functools
import gzip
import http.server
import shutil
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support.environments import ROOT, tensorflow_only, with_modules
from tests.support.harness_runs import lines_in
from tests.support.requirements import require_horovod

EXAMPLES = ROOT / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
NEEDED = dict.fromkeys(["digits", "own_data"], ("scipy", "sklearn"))


def run_example(name, output, *overrides, status=0, resume=False, env=None):
    """The run's text, and its last line of metrics."""
    command = [sys.executable, "-m", "harness", "run", EXAMPLES / name / "const.yaml", "--output", output]
    command += [f"--set={override}" for override in overrides] + ["--resume"] * resume
    env = env or tensorflow_only(*NEEDED.get(name, ()))
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    if status:
        return done.stdout, None
    return done.stdout, lines_in(output)[-1]


def write_idx_files(folder, count, *, zipped):
    folder.mkdir()
    images = np.random.default_rng(0).integers(0, 256, (count, 28, 28), dtype=np.uint8)
    for prefix in ("train", "t10k"):
        for name, array in [("images-idx3", images), ("labels-idx1", images[:, 0, 0] % 10)]:
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            file = folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}"
            file.write_bytes(gzip.compress(content) if zipped else content)
    return folder


@pytest.fixture
def mirror(tmp_path):
    """The URL of a loopback server with 256 records a split."""
    folder = write_idx_files(tmp_path / "mirror", 256, zipped=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def test_an_edit_of_the_digits_factory_rebuilds_and_says_why(tmp_path):
    folder = shutil.copytree(EXAMPLES / "digits", tmp_path / "digits")

    def lines_after_edit(old, new):
        (folder / "model_def.py").write_text((folder / "model_def.py").read_text().replace(old, new))
        command = [sys.executable, "-m", "harness", "prepare", folder / "const.yaml"]
        done = subprocess.run(
            command, env=tensorflow_only(*NEEDED["digits"]), capture_output=True, text=True, check=True
        )
        return [line for line in (done.stdout + done.stderr).splitlines() if "uilding dataset" in line]

    assert len(lines_after_edit("", "")) == 2
    assert lines_after_edit("Dense(10)", "Dense(100)") == []
    train, validation = lines_after_edit("/ 16", "/ 160")
    assert train.endswith("split 'train': function read_digits changed.") and "Rebuilding" in validation


def test_digits_reaches_95_percent_and_a_second_run_reuses_the_cache(tmp_path):
    first_text, first = run_example("digits", tmp_path / "first", env=with_modules())
    second_text, second = run_example("digits", tmp_path / "second")
    assert first["metrics"]["val_accuracy"] >= 0.95
    assert second["metrics"]["val_loss"] == pytest.approx(first["metrics"]["val_loss"], rel=1e-4)
    assert first_text.count("Preparing the") == 2
    assert "Preparing the" not in second_text
    assert "reus" in second_text.lower()


def test_mnist_reaches_88_percent_on_fashion_mnist_with_two_slots(tmp_path, require):
    require(FASHION_MNIST.is_dir(), "install Debian's dataset-fashion-mnist")
    require_horovod()
    _, last = run_example(
        "mnist_keras", tmp_path / "run", f"data.path={FASHION_MNIST}", "resources.slots_per_trial=2"
    )
    assert last["metrics"]["val_accuracy"] >= 0.88


@pytest.mark.estimator_env
def test_the_mnist_estimator_reaches_83_percent_on_fashion_mnist(tmp_path, require):
    require(FASHION_MNIST.is_dir(), "install Debian's dataset-fashion-mnist")
    _, last = run_example(
        "mnist_estimator", tmp_path / "run", f"data.path={FASHION_MNIST}", "searcher.max_length.epochs=2"
    )
    assert last["metrics"]["accuracy"] >= 0.83
    assert (tmp_path / "run" / "trial-1" / "saved_model" / "saved_model.pb").exists()


def test_mnist_downloads_without_a_path_and_caches_each_source_apart(tmp_path, mirror, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    local = write_idx_files(tmp_path / "local", 128, zipped=False)
    one_epoch = "searcher.max_length.epochs=1"
    _, downloaded = run_example("mnist_keras", tmp_path / "a", f"data.url={mirror}", one_epoch)
    _, read = run_example("mnist_keras", tmp_path / "b", f"data.path={local}", one_epoch)
    assert (downloaded["records"], read["records"]) == (256, 128)


def test_mnist_names_a_truncated_file(tmp_path):
    folder = write_idx_files(tmp_path / "local", 4, zipped=False)
    file = folder / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    text, _ = run_example("mnist_keras", tmp_path / "run", f"data.path={folder}", status=1)
    assert f"{file.name} in {folder} is not a whole IDX file" in text


def test_a_split_of_the_user_s_own_ref_trains_alike_on_one_slot_two_slots_and_after_a_resume(tmp_path):
    require_horovod()
    _, alone = run_example("own_data", tmp_path / "alone")
    run_example(
        "own_data", tmp_path / "run", "resources.slots_per_trial=2", "searcher.max_length={batches: 70}"
    )
    _, resumed = run_example("own_data", tmp_path / "run", resume=True)
    assert alone["metrics"]["val_accuracy"] > 0.9
    assert resumed["metrics"]["val_loss"] == pytest.approx(alone["metrics"]["val_loss"], rel=1e-3)


def test_the_photo_trial_learns_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, EXAMPLES / "photos" / "write_photos.py"], check=True)
    text, last = run_example("photos", tmp_path / "run")
    assert last["records"] > 900 and last["metrics"]["val_accuracy"] >= 0.9
    assert "the training pipeline has" not in text
