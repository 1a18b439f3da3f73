"""The errors that the harness raises."""


class HarnessError(Exception):
    """A trial cannot start or go on. The message says why, and what to do.

    Example:
        try:
            context.get_hparam("learning_rate")
        except harness.HarnessError as error:
            print(error)
    """


class UsageError(HarnessError):
    """The command line or the experiment asks for something impossible: exit status 2."""


class ExperimentError(UsageError):
    """A mistake that every trial would meet, so that a search ends with the first."""
