import pytest

from harness.distributed.hosts import Host, first_slots, parse_hosts
from harness.errors import HarnessError


def test_slots_fill_the_hosts_in_order():
    assert first_slots(parse_hosts("a:2, b.c:2,d"), 3) == [Host("a", 2), Host("b.c", 1)]
    with pytest.raises(HarnessError, match="offers 1"):
        first_slots(parse_hosts("a"), 2)


@pytest.mark.parametrize("text", ["", "a:0", "a:b", "a,,b", "a,a", "-oX=y", "a;b", "me@a"])
def test_a_bad_host_list_is_refused(text):
    with pytest.raises(HarnessError, match="--hosts"):
        parse_hosts(text)
