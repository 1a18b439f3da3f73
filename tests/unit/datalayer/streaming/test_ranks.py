import pytest
from hypothesis import given
from hypothesis import strategies as st

import datalayer
from datalayer.order.base import Span
from datalayer.streaming.read_plan import Steps
from tests.support.records import Integers, read

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = SBATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "1"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "5", "WORLD_SIZE": "6", "LOCAL_RANK": "1"}
LIGHTNING = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}


def launch(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        (SBATCH, 0, 1),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}, 0, 1),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}, 0, 1),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, 0, 1),
        (SRUN, 1, 3),
        (SRUN | {"SLURM_PROCID": "0"}, 0, 3),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, 0, 1),
        (SBATCH | {"SLURM_STEPID": "2"}, 0, 4),
        (SRUN | {"PMI_RANK": "1", "PMI_SIZE": "3"}, 1, 3),
        (SRUN | {"WORLD_SIZE": "3", "LOCAL_RANK": "1"}, 1, 3),
        (SRUN | TORCHRUN, 5, 6),
        (SRUN | TORCHRUN | {"RANK": "0", "WORLD_SIZE": "1"}, 0, 1),
        (SRUN | {"PMI_RANK": "1", "PMI_SIZE": "3", "RANK": "5", "WORLD_SIZE": "6"}, 5, 6),
        (SRUN | {"OMPI_COMM_WORLD_RANK": "4", "OMPI_COMM_WORLD_SIZE": "6"}, 4, 6),
        (SBATCH | TORCHRUN, 5, 6),
        (TORCHRUN | {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, 5, 6),
        ({"WORLD_SIZE": "1", "LOCAL_RANK": "0"}, 0, 1),
        ({"LOCAL_RANK": "-1", "MASTER_PORT": "1"}, 0, 1),
    ],
)
def test_auto_follows_the_innermost_launcher(monkeypatch, variables, rank, size):
    launch(monkeypatch, variables)
    assert read(Integers(12).stream(rank="auto")) == list(range(rank, 12, size))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": "2"}, "WORLD_SIZE=2"),
        ({"LOCAL_RANK": "0"}, "LOCAL_RANK=0"),
        ({"LOCAL_WORLD_SIZE": "4"}, "LOCAL_WORLD_SIZE=4"),
        ({"PMIX_RANK": "3"}, "PMIX_RANK=3"),
        (SBATCH | {"WORLD_SIZE": "4"}, "WORLD_SIZE=4"),
        (SRUN | {"WORLD_SIZE": "6", "LOCAL_RANK": "1"}, "WORLD_SIZE=6"),
        (SRUN | {"RANK": "0", "WORLD_SIZE": "1"}, "disagree"),
    ],
)
def test_several_processes_without_a_rank_are_refused(monkeypatch, variables, message):
    launch(monkeypatch, variables)
    with pytest.raises(datalayer.DataLayerError, match=message):
        Integers(5).stream(rank="auto")


def test_a_stream_may_be_made_but_not_read_while_a_process_group_is_to_come(monkeypatch):
    launch(monkeypatch, LIGHTNING)
    stream = Integers(5).stream(rank="auto")
    for use in (len, list):
        with pytest.raises(datalayer.DataLayerError, match="signs of several processes"):
            use(stream)
    monkeypatch.setenv("RANK", "1")
    assert read(stream) == [1, 3]


def test_a_peek_by_one_rank_leaves_it_in_the_others_epoch(monkeypatch):
    launch(monkeypatch, {"RANK": "0", "WORLD_SIZE": "2"})
    stream, expected = Integers(12).stream(True, rank="auto"), read(Integers(12).stream(True, epochs=3))[::2]
    next(iter(stream))
    next(stream.batches(2))
    assert read(stream) + next(stream.batches(6)).tolist() + read(stream) == expected


@given(st.integers(0, 40), st.integers(0, 60), st.integers(1, 5), st.integers(1, 7), st.booleans())
def test_steps_give_each_position_once_and_each_rank_as_many_batches(start, records, ranks, size, drop_last):
    def batches_from(position):
        plans = [
            Steps(Span(position, start + records, rank, ranks), size, drop_last) for rank in range(ranks)
        ]
        return plans[0], [[p.span.at(p.records(n)).tolist() for n in range(p.own_count)] for p in plans]

    steps, batches = batches_from(start)
    kept = records - records % (ranks * size) * drop_last
    assert sorted(n for own in batches for batch in own for n in batch) == list(range(start, start + kept))
    assert all(0 < len(batch) <= size for own in batches for batch in own)
    is_possible = drop_last or records % ranks == 0 or (size > 1 and records >= ranks)
    assert steps.is_equal == is_possible == (len(set(map(len, batches))) == 1)
    for step in range(steps.count):
        assert batches_from(steps.position(step))[1] == [own[step:] for own in batches]
