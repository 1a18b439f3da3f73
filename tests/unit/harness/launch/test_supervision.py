import multiprocessing
from types import SimpleNamespace

import pytest

from harness.distributed.stopping import Preemption
from harness.errors import RankError
from harness.launch.messages import Failure, Upload
from harness.launch.supervision import is_news, supervise
from master_config.sections.masking import Secrets


class Rank:
    """Gives one message, or None for none, each time that it is asked."""

    host, returncode = "", None

    def __init__(self, rank, *messages):
        self.rank, self.messages = rank, list(messages)
        self.channel, other_end = multiprocessing.Pipe()
        other_end.close()

    def receive(self):
        return filter(None, [self.messages.pop(0)] if self.messages else [])

    def interrupt(self, *_):
        pass

    wait_until = kill_with_children = interrupt


@pytest.mark.parametrize("last", [Upload(False), Failure(0, "lost a peer", is_secondary=True)])
def test_another_ranks_failure_lets_the_chief_finish_its_upload(last):
    chief = Rank(0, Upload(True), None, None, last, "never read")
    with pytest.raises(RankError, match="rank 1 of 2 failed: mine"):
        supervise(
            [chief, Rank(1, Failure(1, "mine"))], SimpleNamespace(secrets=Secrets({})), Preemption(), print
        )
    assert chief.messages == ["never read"]


def test_a_line_is_shown_once_for_all_ranks_and_again_in_a_later_outage():
    shown_at = {}
    assert [is_news("waiting", shown_at, now) for now in (0, 1, 3600, 3601)] == [True, False, True, False]
