"""Frameworks whose `preload` notes that it ran, in the file that `PRELOADS` names, and then misbehaves."""

import os
import threading
import time

from harness.trial.framework import Framework


class Quiet(Framework):
    def preload(self):
        with open(os.environ["PRELOADS"], "a") as file:
            print(os.getpid(), file=file)


class WithAThread(Quiet):
    def preload(self):
        super().preload()
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()


class WithADevice(Quiet):
    def preload(self):
        super().preload()
        os.open("/dev/zero", os.O_RDONLY)


class Broken(Quiet):
    def preload(self):
        super().preload()
        raise ImportError("no such library")


class Slow(Quiet):
    def preload(self):
        super().preload()
        time.sleep(600)
