"""Describing how a rank failed, and picking the failure that caused the others."""

import re
import signal
import traceback
from collections.abc import Sequence

from datalayer import DataLayerError
from datalayer.errors import StorageError
from harness.errors import ExperimentError, HarnessError, InvalidHP, RankError, UsageError
from harness.launch.messages import Failure
from master_config import ConfigError
from master_config.sections.masking import Secrets

# tf.data wraps an error of the library's reader, with its traceback, in an error of its own.
_READ_ERROR = re.compile(r"^datalayer\.errors\.\w+Error: (.+)$", re.MULTILINE)
# TensorFlow and a loader's workers put the traceback of the user's error into the text of their own.
_INVALID_HP = re.compile(r"^\s*(?:harness\.errors\.)?InvalidHP(?:: (.*))?$", re.MULTILINE)
_LOST_PEER = re.compile(r"Horovod has been shut down|Horovod initialization failed|gloo/transport")
# The first match decides. Only a RankError leads to a restart.
_KINDS = (
    (ExperimentError, ExperimentError),
    (UsageError | ConfigError, UsageError),
    (StorageError, RankError),
    (HarnessError | DataLayerError, HarnessError),
)


def describe_error(rank: int, error: BaseException) -> Failure:
    """Our own errors are a message. Any other keeps its traceback."""
    if (reason := _invalid_hp_reason(error)) is not None:
        return Failure(rank, reason or "the trial raised InvalidHP", InvalidHP)
    for causes, kind in _KINDS:
        if isinstance(error, causes):
            return Failure(rank, str(error), kind)
    if read_error := _READ_ERROR.search(str(error)):
        return Failure(rank, read_error[1])
    text = "".join(traceback.format_exception(error)).rstrip()
    return Failure(rank, text, is_secondary=bool(_LOST_PEER.search(str(error))))


def _invalid_hp_reason(error: BaseException) -> str | None:
    """None unless `error` is an `InvalidHP`, or a library's wrapper around one."""
    if quoted := _INVALID_HP.search(str(error)):
        return quoted[1] or ""
    if isinstance(error, InvalidHP):
        return str(error)
    return _invalid_hp_reason(error.__cause__) if error.__cause__ else None


def describe_exit(rank: int, returncode: int) -> Failure:
    """For a process that ended without reporting an error."""
    if returncode >= 0:
        return Failure(rank, f"the process exited with status {returncode} before the trial was over.")
    text = f"the process was ended by signal {-returncode} ({signal.strsignal(-returncode)})."
    if returncode == -signal.SIGKILL:
        text += " Unless someone sent it, the machine ran out of memory."
    return Failure(rank, text)


def first_cause(failures: Sequence[Failure]) -> Failure:
    """An `InvalidHP`, or the earliest failure that another rank did not cause, or else the earliest."""
    return min(failures, key=lambda failure: (failure.kind is not InvalidHP, failure.is_secondary))


def as_error(failure: Failure, slots: int, secrets: Secrets) -> HarnessError:
    text = secrets.masked_text(failure.text)
    if failure.kind is InvalidHP:
        return InvalidHP(text)
    if issubclass(failure.kind, UsageError):
        return failure.kind(f"on {failure.host}: {text}" if failure.host else text)
    who = "the trial" if slots == 1 else f"rank {failure.rank} of {slots}"
    who += f" on {failure.host}" if failure.host else ""
    separator = "\n" if "\n" in text else " "
    return failure.kind(f"{who} failed:{separator}{text}")
