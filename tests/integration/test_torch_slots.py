"""PyTorch trials on several slots, hosts and Spark's executors train as a plain loop in one process does."""

import json
import shutil
import signal
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import psutil
import pytest
import torch

from tests.support.harness_runs import TRIALS, Run, is_running, wait_until
from tests.support.hosts import FIRST, SECOND, two_hosts
from tests.support.records import Integers
from tests.support.trials.torch_ranks import RECORDS, VALIDATION_RECORDS, clip, loss_of, make_model

BATCH = 6
TRIAL = "torch_ranks:Trial"


def assert_trained_as_a_plain_loop(output, batches, aggregation=1):
    seed = json.loads((output / "experiment.json").read_text())["trials"][0]["seed"]
    stream = Integers(RECORDS).stream(shuffle=True, seed=seed, epochs=None).batches(BATCH)
    model, optimizer = make_model()
    losses = []
    for batch in range(1, batches + 1):
        loss = loss_of(model, torch.tensor(next(stream)))
        (loss / aggregation).backward()
        if batch % aggregation == 0:
            clip(model.parameters())
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    lines = list(map(json.loads, (output / "trial-1" / "metrics.jsonl").read_text().splitlines()))
    training = {line["batches"]: line["metrics"]["loss"] for line in lines if line["kind"] == "training"}
    means = {end: np.mean(losses[start:end]) for start, end in pairwise([0, *training])}
    assert training == pytest.approx(means, rel=1e-4)
    ids = torch.arange(VALIDATION_RECORDS)
    expected = {"val_loss": loss_of(model, ids).item(), "id_sum": ids.sum().item()}
    assert (lines[-1]["batches"], lines[-1]["metrics"]) == (batches, pytest.approx(expected, rel=1e-4))


def test_a_trial_outlives_a_killed_rank_saves_on_sigterm_and_goes_on_with_more_slots(tmp_path):
    options = {"batch": BATCH, "length": {"batches": 40}}
    options |= {"data": {"cues": {"8": "SIGKILL", "9": "SIGTERM"}}, "max_restarts": 1}
    # The restart is from batch 7, whose gradients are still waiting for their step.
    options |= {"min_checkpoint_period": {"batches": 7}, "optimizations": {"aggregation_frequency": 4}}
    run = Run(tmp_path, TRIAL, 2, **options).finish(128 + signal.SIGTERM)
    assert "rank 1 of 2 failed: the process was ended by signal 9" in run.stderr
    assert "Resuming after batch 7" in run.stderr
    assert "Traceback" not in run.stderr and "gloo" not in run.stderr.lower()
    last = [run.noted(f"trained-{rank}")[-1]["batch"] for rank in (0, 1)]
    checkpoint = max((run.output / "trial-1" / "checkpoints").iterdir())
    assert last[0] == last[1] and checkpoint.name == f"batch-{last[0] + 1:09}"

    resumed = Run(tmp_path, TRIAL, 3, resume=True, **options).finish()
    assert [each["batch"] for each in resumed.noted("trained-2")] == list(range(last[0] + 1, 40))
    assert_trained_as_a_plain_loop(resumed.output, 40, aggregation=4)


def test_ranks_keep_their_own_draws_across_a_resume_and_share_the_chiefs_rate_and_a_stop(tmp_path):
    def run(name, **more):
        options = {"batch": BATCH, "length": {"batches": 500}, "min_validation_period": {"batches": 20}}
        return Run(tmp_path / name, "torch_ranks:Uneven", 2, **options, **more)

    unbroken, cues = run("unbroken").finish(), {"cues": {"3": "SIGTERM"}}
    run("resumed", data=cues).finish(128 + signal.SIGTERM)
    resumed = run("resumed", data=cues, resume=True).finish()

    drawn = [unbroken.noted(f"drawn-{rank}") for rank in (0, 1)]
    assert [resumed.noted(f"drawn-{rank}") for rank in (0, 1)] == drawn
    assert len({*drawn[0], *drawn[1]}) == 100
    assert resumed.lines("validation") == unbroken.lines("validation")
    # The request came after batch 49's exchange, so the next one carried it.
    rates = {line["batches"]: line["metrics"]["rate"] for line in unbroken.lines("training")}
    assert rates == pytest.approx({20: 0.05, 40: 0.025, 50: 0.0125})
    assert "differ" not in unbroken.stderr

    seen = {line["batches"]: line["metrics"]["seen"] for line in resumed.lines("training")}
    assert len(seen) == 4
    assert list(seen.values()) == [BATCH * (after - before) for before, after in pairwise([0, *seen])]


def test_one_machine_listens_on_loopback_only_whatever_interface_is_set_for_clusters(tmp_path):
    interfaces = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "cluster0")
    with Run(tmp_path, TRIAL, 2, batch=BATCH, length={"batches": 10**7}, env=interfaces) as run:
        run.wait_for_note("trained-0", 2)
        launcher = psutil.Process(run.process.pid)
        processes = [launcher, *launcher.children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert any(each.status == psutil.CONN_LISTEN for each in sockets)
        assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::1"}
        assert not any("libtorch" in each.path for each in launcher.memory_maps())
        run.process.send_signal(signal.SIGINT)
        run.finish(status=130)
    assert "Traceback" not in run.stderr
    wait_until(lambda: not any(is_running(process.pid) for process in processes), timeout_s=20)


def test_two_hosts_train_together(tmp_path):
    (tmp_path / "notes").mkdir()
    experiment = {
        "entrypoint": TRIAL,
        "hyperparameters": {"global_batch_size": BATCH},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": 12}},
        "data": {"notes": str(tmp_path / "notes")},
        "data_layer": {"type": "shared_fs", "host_storage_path": str(tmp_path / "storage")},
        "max_restarts": 0,
    }
    (tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
    with two_hosts(tmp_path) as hosts:
        output = hosts.private / "output"
        flags = ["--hosts", f"{SECOND}:1,{FIRST}:1", "--output", output]
        hosts.harness("run", tmp_path / "experiment.yaml", TRIALS, *flags)
    assert len((tmp_path / "notes" / "trained-1").read_text().splitlines()) == 12
    assert_trained_as_a_plain_loop(output, 12)


def test_two_of_sparks_executors_train_together(tmp_path, require):
    require(find_spec("pyspark") and shutil.which("java"), "install Java and the spark extra")
    spark = "--master local[2] --conf spark.ui.enabled=false --driver-java-options -XX:TieredStopAtLevel=1"
    options = {"env": {"PYSPARK_SUBMIT_ARGS": f"{spark} pyspark-shell"}, "flags": ["--spark"]}
    run = Run(tmp_path, TRIAL, 2, batch=BATCH, length={"batches": 12}, **options).finish()
    assert len(run.noted("trained-1")) == 12
    assert_trained_as_a_plain_loop(run.output, 12)
