"""The error for nulls where a framework has no place for one. The data under a null would pass for zeros."""

from collections.abc import Callable

from datalayer.errors import UsageError
from datalayer.records.spec import Field, Schema, describe_path


def refuse_nulls(schema: Schema, holder: str, is_held: Callable[[Field], bool] = lambda field: True) -> None:
    """Raise if a field that would become a `holder` has nulls. It goes by the spec, so it raises at once."""
    pairs = zip(schema.paths, schema.fields, strict=True)
    paths = [path for path, field in pairs if field.nullable and is_held(field)]
    if not paths:
        return
    subject = f"{describe_path(paths[0])} has" if len(paths) == 1 else f"the fields {', '.join(paths)} have"
    call = f"ref.fill_nulls({dict.fromkeys(paths, 0) if paths[0] else 0})"
    other = ", or leave fields out with ref.select()" if len(paths) < len(schema.paths) else ""
    raise UsageError(
        f"{subject} nulls, which {holder} cannot hold. Choose what replaces them, as in {call}{other}."
    )
