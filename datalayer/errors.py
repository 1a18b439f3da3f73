"""The errors that the library raises."""


class DataLayerError(Exception):
    """The base of every error that the library raises.

    try:
        ref = storage.fetch("mnist", "v1")
    except datalayer.DataLayerError as error:
        print(error)
    """


class UsageError(DataLayerError, ValueError, TypeError):
    """An argument has the wrong type or value."""


class RecordIndexError(DataLayerError, IndexError):
    """An index lies outside the dataset."""


class RecordError(DataLayerError):
    """A factory gave something that cannot be stored, or a DataRef something that breaks its spec."""


class DatasetNotFoundError(DataLayerError, LookupError):
    """The storage has no such dataset or revision. The message lists what it has."""


class DriftError(DataLayerError):
    """The factory has changed since its dataset was built, and `on_change` is "error"."""


class DamagedDataError(DataLayerError):
    """A stored file is missing, or is not what was written."""


class UnsupportedFormatError(DataLayerError):
    """A dataset was written by a newer release than this one."""


class StorageError(DataLayerError):
    """The storage could not be read or written."""


class UnreachableError(StorageError):
    """The storage's server did not answer, or kept failing, for as long as we retried."""


class CacheLimitError(DataLayerError):
    """The local cache's budget is too small for what was asked."""


class MissingDependencyError(DataLayerError, ImportError):
    """An optional package is needed, and is not installed."""

    def __init__(self, purpose: str, package: str = "", extra: str = "") -> None:
        # Unpickling calls this again with the finished message alone.
        super().__init__(explain_missing(purpose, package, extra) if package else purpose)


def explain_missing(purpose: str, package: str, extra: str) -> str:
    """The extra is named by path: on PyPI, this project's name may be somebody else's."""
    return (
        f"{purpose} needs {package}, which is not installed. Run `pip install {package}`, or install this "
        f"project's [{extra}] extra: `pip install '.[{extra}]'` in its checkout."
    )
