import logging
import threading

from harness.base.heartbeat import heartbeat


def test_long_work_says_what_it_is(caplog, monkeypatch):
    said, heard = [], threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: (said.append(record.getMessage()), heard.set())
    monkeypatch.setattr(logging.getLogger("harness"), "handlers", [handler])
    with caplog.at_level(logging.INFO, "harness"), heartbeat("validating", period_s=0.01):
        assert heard.wait(60)
    assert said[0].startswith("Still validating")
