"""The error for nulls where a framework has no place for one. The data under a null would pass for zeros."""

from collections.abc import Collection

from datalayer.errors import UsageError
from datalayer.records.nesting import describe_path
from datalayer.records.spec import Schema


def refuse_nulls(schema: Schema, holder: str, held: Collection[int] | None = None) -> None:
    """Raise if one of the `held` fields, or any, has nulls. It goes by the spec, so it raises at once."""
    numbers = range(len(schema.fields)) if held is None else held
    paths = [schema.paths[number] for number in numbers if schema.fields[number].nullable]
    if not paths:
        return
    subject = f"{describe_path(paths[0])} has" if len(paths) == 1 else f"the fields {', '.join(paths)} have"
    call = f"ref.fill_nulls({dict.fromkeys(paths, 0) if paths[0] else 0})"
    other = ", or leave fields out with ref.select()" if len(paths) < len(schema.paths) else ""
    raise UsageError(
        f"{subject} nulls, which {holder} cannot hold. Choose what replaces them, as in {call}{other}."
    )
