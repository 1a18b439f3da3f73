"""Keys that were given to a storage, and that a pickle must not hold.

A pickle holds only a name, by which any process that was given the same keys finds them again.
The keys themselves are sent only to worker processes, by multiprocessing or by `dumps_for_worker`.
"""

import hashlib
import io
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

_pairs_by_name: dict[str, tuple[str, str]] = {}


class Credentials:
    """An access key and its secret key."""

    def __init__(self, name: str, pair: tuple[str, str] | None = None) -> None:
        self._name, self._pair = name, pair
        if pair is not None:
            _pairs_by_name[name] = pair

    @classmethod
    def of(
        cls, endpoint_url: str | None, access_key: str | None, secret_key: str | None
    ) -> "Credentials | None":
        if access_key is None or secret_key is None:
            return None
        # The secret key is left out, so that the name cannot be used to check guesses at it.
        user = f"{(endpoint_url or '').rstrip('/')} {access_key}"
        return cls(hashlib.sha256(user.encode()).hexdigest()[:16], (access_key, secret_key))

    @property
    def pair(self) -> tuple[str, str] | None:
        """None in an unpickled copy, as long as this process has not been given the keys."""
        return self._pair or _pairs_by_name.get(self._name)

    def __deepcopy__(self, memo: Any) -> "Credentials":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Credentials, (self._name,)

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        return Credentials, (self._name, self.pair)


ForkingPickler.register(Credentials, Credentials._reduce_for_worker)


def dumps_for_worker(value: Any) -> bytes:
    """As `cloudpickle.dumps`, with the secrets in it. Only for a pipe to a process of this machine."""
    message = io.BytesIO()
    _WorkerPickler(message).dump(value)
    return message.getvalue()


class _WorkerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Looked up by name, because an experiment's config has this method too.
        reduce = getattr(type(value), "_reduce_for_worker", None)
        return reduce(value) if reduce else super().reducer_override(value)
