"""Parallel waiting that Ctrl-C can cut short."""

import collections
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def all_in_parallel(work: Callable[[Item], bool], items: Iterable[Item], threads: int) -> bool:
    """Whether `work` succeeds for every item. No more are begun after one fails or raises.

    Not a ThreadPoolExecutor: Python waits for those threads at exit, through all their retries.
    """
    left = collections.deque(items)
    failures: list[BaseException | None] = []

    def run() -> None:
        while not failures:
            try:
                item = left.popleft()
            except IndexError:
                return
            try:
                if not work(item):
                    failures.append(None)
            except BaseException as error:
                failures.append(error)

    workers = [threading.Thread(target=run, daemon=True) for _ in range(min(threads, len(left)))]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:
        left.clear()
    for failure in filter(None, failures):
        raise failure
    return not failures
