"""The errors that the harness raises."""

import difflib
from collections.abc import Iterable


class HarnessError(Exception):
    """A trial cannot start or continue. The message says why, and what to do.

    Example:
        try:
            context.get_hparam("learning_rate")
        except harness.HarnessError as error:
            print(error)
    """


class UsageError(HarnessError):
    """The command line or the experiment asks for something impossible: exit status 2."""


class ExperimentError(UsageError):
    """A mistake that would fail every trial, so it ends a search at once."""


class RankError(HarnessError):
    """A rank failed in a way that a restart may get past."""


class InvalidHP(HarnessError):
    """Raise this in a trial whose hyperparameters make no sense. The trial ends, but has not failed.

    Example:
        if context.get_hparam("width") % context.get_hparam("heads"):
            raise harness.InvalidHP("the heads must divide the width")
    """


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no valid name is close."""
    return "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(typed, list(valid), n=1))
