"""The release that is installed. The library and the harness ship together."""

import importlib.metadata


def installed_version() -> str:
    try:
        return importlib.metadata.version("datalayer")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
