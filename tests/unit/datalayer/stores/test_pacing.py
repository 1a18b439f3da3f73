"""The number of requests in flight, against a model of a link."""

import pytest

from datalayer.stores.ranges.pacing import Pacing

SIZE = 110_000


def run(pacing, rounds, latency_s, most_per_s, allowed=10**6, queue_delays_first_byte=True):
    """The limit after each round, on a server that refuses the requests in flight beyond `allowed`."""
    limits = []
    for _ in range(rounds):
        in_flight, pacing.is_reached = pacing.limit, True
        total_s = max(latency_s, in_flight / most_per_s)
        for number in range(max(in_flight, 32)):
            if number % in_flight >= allowed:
                pacing.note_throttled()
            else:
                pacing.note_reply(total_s if queue_delays_first_byte else latency_s, total_s, SIZE)
        limits.append(pacing.limit)
    return limits


@pytest.mark.parametrize("queue_delays_first_byte", [False, True])
@pytest.mark.parametrize(("latency_s", "most_per_s"), [(0.001, 5000), (0.03, 3000), (0.2, 1500), (0.1, 400)])
def test_the_link_is_filled_and_not_flooded(latency_s, most_per_s, queue_delays_first_byte):
    limits = run(Pacing(1000), 60, latency_s, most_per_s, queue_delays_first_byte=queue_delays_first_byte)
    needed = latency_s * most_per_s
    assert needed <= min(limits[4:]) and max(limits) <= max(3 * needed, 200)


def test_a_server_that_has_become_slower_gets_more_requests_at_once():
    pacing = Pacing(512)
    run(pacing, 20, 0.01, 2000)
    assert run(pacing, 20, 0.15, 2000)[-1] == 512


def test_throttling_lowers_the_limit_until_it_ends():
    pacing = Pacing(512)
    run(pacing, 10, 0.03, 10**6)
    assert 8 <= max(run(pacing, 60, 0.03, 10**6, allowed=40)[10:]) <= 55
    assert run(pacing, 60, 0.03, 10**6)[-1] == 512


def test_only_a_few_late_requests_are_sent_again():
    pacing = Pacing(512)
    run(pacing, 10, 0.05, 10**6)
    assert pacing.late([0.06, 0.4, 0.4, 0.12], [SIZE, SIZE, 4 << 20, SIZE], 0) == [1]
    assert sum(len(pacing.late([9.0] * 500, [SIZE] * 500, 0.02)) for _ in range(10)) < 20
    assert pacing.late([9.0], [SIZE], 1.0) == [0]
