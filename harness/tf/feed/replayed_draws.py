"""Gives a pipeline that draws from `random` or `np.random` the same draws when its epoch is replayed."""

from harness.base.random_state import read_state, seed_from, set_state

# tf.data reads only a few batches ahead of training, but an epoch may be as short as one.
_EPOCHS_REMEMBERED = 128


class ReplayedDraws:
    """Without it, a generator that shuffles in Python would repeat some records and miss others.

    `shared_seed` is for a generator whose elements the ranks divide. Its order must be the same on all
    ranks, whatever else they have drawn, so each of its epochs is seeded anew.
    `stored` is what `at_start_of` gave for the epoch that is resumed.
    """

    def __init__(self, shared_seed: int | None, stored: str | None) -> None:
        self._shared_seed = shared_seed
        self._to_replay = stored
        self._state_before_replay: str | None = None
        self._at_starts: dict[int, str] = {}

    def begin_epoch(self, epoch: int) -> None:
        if self._shared_seed is not None:
            seed_from(f"{self._shared_seed}/epoch/{epoch}")
            return
        if self._to_replay is not None:
            self._state_before_replay = read_state()
            set_state(self._to_replay)
            self._to_replay = None
        self._at_starts[epoch] = read_state()
        self._at_starts.pop(epoch - _EPOCHS_REMEMBERED, None)

    def end_replay(self) -> None:
        """Training waits during a replay, so the trial's other code never sees the replayed state."""
        if self._state_before_replay is not None:
            set_state(self._state_before_replay)
            self._state_before_replay = None

    def at_start_of(self, epoch: int) -> str | None:
        return self._at_starts.get(epoch, self._to_replay)
