"""What the commands share: their report, and the storage and the datasets that the command line names."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from datalayer.api.storage import Storage, open_storage
from datalayer.errors import UsageError
from datalayer.format.paths import DatasetKey, key_part
from datalayer.revisions.catalog import Catalog
from master_config import load_data_layer


class Report(NamedTuple):
    """`data` is plain, and is printed as JSON or as text."""

    data: Any
    succeeded: bool = True


def storage_of(options: Namespace) -> Storage:
    location, keywords = storage_arguments(options)
    return open_storage(location, **keywords)


def storage_arguments(options: Namespace, may_be_new: bool = False) -> tuple[str, dict[str, Any]]:
    """The location and the options for `open_storage`."""
    location, keywords = options.storage, {}
    if "://" not in location:
        path = Path(location).expanduser()
        if path.is_file() or (path.suffix.lower() in (".yaml", ".yml") and not path.exists()):
            section = load_data_layer(path)
            location, keywords = section.location, section.options()
        elif not (may_be_new or path.exists()):
            raise UsageError(f"There is no {path}. STORAGE must be a folder, a URL or an experiment file.")
    given = {"endpoint_url": options.endpoint_url, "cache_dir": options.cache_dir}
    return location, keywords | {name: value for name, value in given.items() if value}


def selected_keys(
    catalog: Catalog, options: Namespace, search: Callable[[str | None, str | None], list[DatasetKey]]
) -> list[DatasetKey]:
    """The datasets that the command line names. If it names some and none exists, this raises."""
    wanted = {
        role: key_part(role, value)
        for role in ("name", "version", "split")
        if (value := getattr(options, role)) is not None
    }
    found = search(wanted.get("name"), wanted.get("version"))
    keys = [key for key in found if key.split == wanted.get("split", key.split)]
    if wanted and not keys:
        described = ", ".join(f"{role} {value!r}" for role, value in wanted.items())
        raise catalog.not_found(f"dataset with {described}", wanted.get("name", ""))
    return keys
