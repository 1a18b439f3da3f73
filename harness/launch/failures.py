"""Describing how a rank failed, and picking the failure that caused the others."""

import re
import signal
import traceback
from collections.abc import Sequence

from datalayer import DataLayerError
from datalayer.errors import StorageError
from harness.errors import ExperimentError, HarnessError, UsageError
from harness.launch.messages import Failure
from master_config import ConfigError
from master_config.sections.masking import Secrets

# tf.data wraps an error of the library's reader, with its traceback, in an error of its own.
_READ_ERROR = re.compile(r"^datalayer\.errors\.\w+Error: (.+)$", re.MULTILINE)
_LOST_PEER = re.compile(r"Horovod has been shut down|Horovod initialization failed|gloo/transport")


class RankError(HarnessError):
    """A rank failed in a way that a restart may get past."""


def describe_error(rank: int, error: BaseException) -> Failure:
    """Our own errors are a message. Any other keeps its traceback."""
    if isinstance(error, ExperimentError):
        return Failure(rank, str(error), is_usage=True, would_recur=True, ends_search=True)
    if isinstance(error, HarnessError | DataLayerError | ConfigError):
        is_usage = isinstance(error, UsageError | ConfigError)
        return Failure(rank, str(error), is_usage=is_usage, would_recur=not isinstance(error, StorageError))
    if read_error := _READ_ERROR.search(str(error)):
        return Failure(rank, read_error[1])
    text = "".join(traceback.format_exception(error)).rstrip()
    return Failure(rank, text, is_echo=bool(_LOST_PEER.search(str(error))))


def describe_exit(rank: int, returncode: int) -> Failure:
    """For a process that ended without a word."""
    if returncode >= 0:
        return Failure(rank, f"the process exited with status {returncode} before the trial was over.")
    text = f"the process was ended by signal {-returncode} ({signal.strsignal(-returncode)})."
    if returncode == -signal.SIGKILL:
        text += " Unless someone sent it, the machine ran out of memory."
    return Failure(rank, text)


def first_cause(failures: Sequence[Failure]) -> Failure:
    """The earliest failure that is not an echo of another, or else the earliest."""
    return next((failure for failure in failures if not failure.is_echo), failures[0])


def as_error(failure: Failure, slots: int, secrets: Secrets) -> HarnessError:
    text = secrets.masked_text(failure.text)
    if failure.is_usage:
        kind = ExperimentError if failure.ends_search else UsageError
        return kind(f"on {failure.host}: {text}" if failure.host else text)
    who = "the trial" if slots == 1 else f"rank {failure.rank} of {slots}"
    who += f" on {failure.host}" if failure.host else ""
    separator = "\n" if "\n" in text else " "
    return (HarnessError if failure.would_recur else RankError)(f"{who} failed:{separator}{text}")
